"""The descriptors beyond the standard ones that are meant for a command, as those of `<(…)` and `>(…)` are."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# After an option or a variable, if there is one: a descriptor's path, or a redirection such as `<&3`.
_NAMED = r"(?:(?<!\S)(--[\w-]+[= ]|\w+=)@?)?(?:/(?:dev|proc/self)/fd/|[<>]&)([0-9]{1,4})\b"
# Those that a shell leaves to its user.
_REDIRECTABLE = range(3, 10)


def descriptors_for(argv: list[str], environment: Mapping[str, str]) -> tuple[list[int], list[int]]:
    """The inputs, and the pipes to write to, that a command names or that were redirected for it alone.

    An input under a name such as `--password-file` is left out, since it holds a credential.
    """
    variables = sorted(f"{name}={value}" for name, value in environment.items() if "/fd/" in value)
    text = " ".join([*argv, *variables])
    inherited = list(filter(_is_inherited, _REDIRECTABLE))
    if not (inherited or "/fd/" in text):
        return [], []
    import re

    from activegraph_cli.process.incoming import Incoming
    from activegraph_cli.steps.credentials import names_a_secret

    names = {int(number): name for name, number in re.findall(_NAMED, text) if int(number) > 2}
    options = {int(number): name for name, number in re.findall(r"--([\w-]+)-fd[= ]([0-9])\b", text)}
    for number in inherited:
        if not Incoming(number).is_parents_input():
            names.setdefault(number, options.get(number, ""))
    inputs, outputs = [], []
    for number, name in names.items():
        opened, subject = Incoming(number), name.lower().strip("-= ").removesuffix("file")
        if opened.is_pipe() and opened.is_passed_on(is_to_write=True):
            outputs.append(number)
        elif opened.is_passed_on(is_to_write=False) and not names_a_secret(subject):
            inputs.append(number)
    return inputs, outputs


def _is_inherited(descriptor: int) -> bool:
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False
