"""Reading a file that a user names, or standard input for `-`."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.caller import Caller
    from activegraph_cli.jsontext.decode import Read


class Input:
    """An open input, whose `with` gives the function that reads it."""

    def __init__(self, caller: Caller, name: str) -> None:
        self._caller = caller
        try:
            self._file = None if name == "-" else open(caller.absolute(name), "rb", buffering=0)  # noqa: SIM115
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as cause:
            raise InvalidError(f"cannot open {name}: {cause.strerror}") from None

    def __enter__(self) -> Read:
        return self._file.read if self._file else self._caller.read

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()
