"""The inherited descriptors that a command names, as `<(…)` and `>(…)` have it do."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_PATH = r"/(?:dev|proc/self)/fd/"


def named_inputs(argv: list[str], environment: Mapping[str, str]) -> list[int]:
    """Those that it could read: paths in its arguments and variables, and redirections such as `<&3`.

    One under a name such as `--password-file` is left out, since it holds a credential.
    """
    variables = sorted(f"{name}={value}" for name, value in environment.items() if "/fd/" in value)
    text = " ".join([*argv, *variables])
    if not ("/fd/" in text or "<&" in text):
        return []
    from activegraph_cli.process.incoming import Incoming
    from activegraph_cli.steps.credentials import names_a_secret

    named = _named(rf"(?:(?<!\S)(--[\w-]+[= ]|\w+=)@?)?(?:{_PATH}|<&)", text)
    plain = (number for number, name in named.items() if not names_a_secret(name.lower().removesuffix("file")))
    return [number for number in plain if Incoming(number).is_passed_on(is_to_write=False)]


def named_outputs(argv: list[str]) -> list[int]:
    """The pipes that it could write to, by the paths in its arguments."""
    if "/fd/" not in (text := " ".join(argv)):
        return []
    from activegraph_cli.process.incoming import Incoming

    pipes = (pipe for pipe in map(Incoming, _named(f"(){_PATH}", text)) if pipe.is_pipe())
    return [pipe.descriptor for pipe in pipes if pipe.is_passed_on(is_to_write=True)]


def _named(before: str, text: str) -> dict[int, str]:
    """The numbers above 2 that follow a pattern, in the text's order, each with the name in the pattern's group."""
    import re

    found = re.findall(rf"{before}([0-9]{{1,4}})\b", text)
    return {int(number): name.strip("-= ") for name, number in found if int(number) > 2}
