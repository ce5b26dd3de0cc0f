"""The surroundings of a call that are part of its request: its folder, and the variables that its command names."""

from __future__ import annotations

import os
from binascii import crc32

from activegraph_cli.redaction import in_text
from activegraph_cli.redaction.names import may_be_key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from activegraph_cli.session import Session

# The shell sets these by itself.
_OF_THE_SHELL = frozenset(("PWD", "OLDPWD", "SHLVL", "_", "LINES", "COLUMNS"))
# Without a start to compare with, these are taken to be the machine's, and not the script's.
_OF_THE_MACHINE = _OF_THE_SHELL | {"HOME", "PATH", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "LANG", "HOSTNAME"}
_SEPARATORS = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) in "_$")}


class Start:
    """The folder in which a script started, and a checksum of each variable that it was given."""

    def __init__(self, folder: str, variables: Iterable[int]) -> None:
        self._folder = folder
        self._variables = variables

    @staticmethod
    def described(folder: str, environment: Mapping[str, str]) -> dict[str, object]:
        """The arguments for one, as JSON can hold them."""
        return {"folder": _printable(folder), "variables": sorted(map(_checksum, environment.items()))}

    def folder_of(self, working_folder: str) -> dict[str, object]:
        """The field `folder`, unless it is the one in which the script started."""
        folder = _printable(working_folder)
        if folder == self._folder:
            return {}
        is_near = os.path.commonpath((folder, self._folder)) != "/" or self._folder == "/"
        return {"folder": os.path.relpath(folder, self._folder) if is_near else folder}

    def has(self, name: str, value: str) -> bool:
        return _checksum((name, value)) in map(int, self._variables)


def variables_named(argv: list[str], session: Session, start: Start | None) -> dict[str, object]:
    """The field `env`, if a command names any variable that the script has set. No credential is among them."""
    environment = session.environment
    found, gateway = {}, environment.get("AG_GATEWAY")
    for name in sorted(set(_names_in(" ".join(argv), needs_dollar=start is None))):
        if (value := environment.get(name)) is None or name.startswith("AG_") or (gateway and gateway in value):
            continue
        if f'"{name}":"{value}"' in environment.get("AG_PROXIED", ""):  # `exec --http` sets it anew at each attempt
            continue
        is_given = (name in _OF_THE_SHELL or start.has(name, value)) if start else name in _OF_THE_MACHINE
        if not is_given and (recorded := as_recorded(name, session)) is not None:
            found[name] = recorded
    return {"env": found} if found else {}


def as_recorded(name: str, session: Session) -> str | None:
    """A variable's value without any credential, or None if it is one."""
    from activegraph_cli.steps import credentials  # which imports `re`

    if credentials.names_a_secret(name):
        return None
    # A known secret goes first, so that it is in no digest, and a recording still matches under another key.
    # A known secret goes first, so that it is in no digest, and a recording still matches under another key.
    settings, text = session.settings, _printable(session.environment[name])
    if may_be_key(name, value := in_text(text, settings.listed_secrets)):
        return credentials.digest_of(value)
    return credentials.without_parameters(in_text(text, settings.secrets_of_requests), is_data=True)


def _names_in(text: str, needs_dollar: bool) -> Iterator[str]:
    for word in text.replace("${", "$").translate(_SEPARATORS).split():
        first, *after_dollars = word.split("$")
        yield from after_dollars if needs_dollar else (first, *after_dollars)


def _checksum(variable: tuple[str, str]) -> int:
    return crc32("=".join(variable).encode(errors="surrogateescape"))


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
