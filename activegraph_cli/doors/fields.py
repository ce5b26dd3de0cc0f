"""Calling a command with named JSON values, as JSON-RPC, MCP and Python do."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from activegraph_cli import commands
from activegraph_cli.caller import Caller
from activegraph_cli.commands.declare import Exit
from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import Number, items, value_at
from activegraph_cli.jsontext.decode import reader_of
from activegraph_cli.log import validate

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from activegraph_cli.commands.declare import Command, Param
    from activegraph_cli.jsontext.decode import Read
    from activegraph_cli.session import Session

_MAX_WARNINGS = 25
_EXPECTED = {
    "string": "a string",
    "path": "a string",
    "names": "an array of strings",
    "integer": "a whole number",
    "number": "a number",
}


class FieldCaller(Caller):
    """A caller whose input is a field, and whose warnings are kept for the answer."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.input: Read | None = None
        self.output = bytearray()

    def write(self, data: bytes) -> None:
        self.output += data

    def warn(self, message: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(message)

    def read(self, size: int) -> bytes:
        return self.input(size) if self.input else b""


def offered(door: str) -> dict[str, Command]:
    return {command.name.replace("-", "_"): command for command in commands.every_command() if door in command.doors}


def call(command: Command, fields: Mapping[str, str], session: Session, door: str) -> dict[str, object] | Iterable[str]:
    """Call a command for a door. The session's caller must be a `FieldCaller`.

    `fields` holds compact JSON texts, and null counts as not given.
    """
    result = command.call(session, given_in(command, fields, session, door), door)
    if isinstance(result, Exit):
        assert isinstance(session.caller, FieldCaller)
        said = {"stderr": result.stderr} if result.stderr else {}
        return {"exit": result.status, "stdout": session.caller.output.decode(errors="surrogateescape"), **said}
    assert isinstance(result, dict) or hasattr(result, "__iter__"), "these doors offer only commands that give JSON"
    return result


def given_in(command: Command, fields: Mapping[str, str], session: Session, door: str) -> dict[str, object]:
    """The fields as `Command.call` takes them."""
    params, given = _by_field(command, door), {}
    for name, text in fields.items():
        if name == command.stdin:
            _feed(session, name, text)
        elif name not in params:
            known = ", ".join([*params, *filter(None, [command.stdin])])
            raise InvalidError(f"unknown param {quoted(name)}", hint=f"it takes {known or 'none'}")
        elif text != "null":
            given[params[name].name] = _given(params[name], text)
    return given


@cache
def _by_field(command: Command, door: str) -> dict[str, Param]:
    return {param.field: param for param in command.params_at(door)}


def _feed(session: Session, name: str, text: str) -> None:
    assert isinstance(session.caller, FieldCaller)
    if text[0] != "[":
        raise validate.refuse(name, "an array", value_at(text, 0)[0])
    # One a line, so that an error's line is the item's number.
    session.caller.input = reader_of("\n".join(items(text)).encode())


def _given(param: Param, text: str) -> object:
    if param.kind in ("object", "array"):
        return text
    if param.kind == "string" and text[0] == '"' and "\\" not in text and not param.repeats:
        return text[1:-1]
    value = value_at(text, 0)[0]
    if param.kind == "boolean":
        if not isinstance(value, bool):
            raise validate.refuse(param.field, "true or false", value)
        return value
    if param.repeats or param.kind == "names":
        texts = [_text(param, item) for item in (value if isinstance(value, list) else [value])]
        return texts if param.repeats else ",".join(texts)
    return _text(param, value)


def _text(param: Param, value: object) -> str:
    if param.kind == "integer" and isinstance(value, Number) and not value.lstrip("-").isdigit():
        # JSON Schema counts 5.0 as an integer, and a client in a language without integers sends it.
        return str(int(number)) if (number := float(value)).is_integer() and abs(number) < 2**53 else str(value)
    if validate.is_text(value) or (param.kind in ("integer", "number") and isinstance(value, str)):
        return str(value)
    raise validate.refuse(param.field, _EXPECTED[param.kind], value)
