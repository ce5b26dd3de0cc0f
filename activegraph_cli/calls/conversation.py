"""Reading the messages and the tools of `llm`, from a file or from JSON text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import parse
from activegraph_cli.jsontext.stream import ValueStream
from activegraph_cli.llm.message import checked_messages, checked_tools, listed
from activegraph_cli.log.packing import MAX_DEPTH

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.jsontext import Pairs
    from activegraph_cli.session import Session

# All of it is held in memory, and this is more than either provider takes in one request.
_MAX_CHARS = 64 << 20


def read_messages(session: Session, file: str | None, text: str | None) -> list[Pairs]:
    return _read(session, file, text, "messages", checked_messages)


def read_tools(session: Session, file: str | None, text: str | None) -> list[Pairs]:
    return _read(session, file, text, "tools", checked_tools)


def _read(
    session: Session, file: str | None, text: str | None, name: str, checked: Callable[[list[object]], list[Pairs]]
) -> list[Pairs]:
    try:
        values = _values_in(session, file) if file is not None else [parse(text or "[]")]
        return checked(listed(values, name))
    except InvalidError as error:
        raise error if error.message.startswith("cannot open") else error.at(file or name) from None


def _values_in(session: Session, file: str) -> list[object]:
    most, values, size = min(_MAX_CHARS, session.settings.max_value), list[object](), 0
    with session.reading(file) as read:
        for page in ValueStream(read, most, MAX_DEPTH - 2):
            values += [value for _, value, _ in page]
            if (size := size + sum(len(text) for _, _, text in page)) > most:
                raise InvalidError(f"longer than {most} characters")
    return values
