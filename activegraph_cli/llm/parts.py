"""A message of any of the providers' APIs, in one form: a role and parts, as OpenTelemetry names them."""

from __future__ import annotations

from typing import NamedTuple

from activegraph_cli.jsontext import Pairs, dumps
from activegraph_cli.llm.reply import items_at, member, string_at

TEXT, REASONING, TOOL_CALL, TOOL_RESULT = "text", "reasoning", "tool_call", "tool_call_response"
_ROLES = {"function": "tool", "human": "user", "ai": "assistant", "model": "assistant"}
_MAX_NESTING = 8


class Part(NamedTuple):
    """A part of a message. Its `text` is a tool call's arguments, and is empty for a type such as an image."""

    type: str
    text: str = ""
    name: str = ""
    id: str = ""
    is_error: bool = False

    def __str__(self) -> str:
        if self.type == TOOL_CALL:
            return f"{self.name}({self.text})"
        if self.type == REASONING:
            return f"[reasoning] {self.text}".rstrip()
        return self.text if self.type in (TEXT, TOOL_RESULT) else f"[{self.type}]"


class Message(NamedTuple):
    """A message, which as a string is the text that a person reads."""

    role: str
    parts: tuple[Part, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, self.parts))

    def of_type(self, type: str) -> list[Part]:
        return [part for part in self.parts if part.type == type]


def as_text(value: object) -> str:
    """A string as it is, null as nothing, and anything else as JSON."""
    return "" if value is None else string_at(value) or "" if type(value) is str else dumps(value)


def message_in(item: object, role: str = "user") -> Message:
    """Read a chat message, one of Anthropic's, an item of the Responses API, or a whole response of that API."""
    if not isinstance(item, Pairs):
        return Message(role, tuple(_parts(item)))
    if member(item, "role") is None:
        parts = _parts(items_at(item, "output") if member(item, "object") == "response" else item)
        return Message("tool" if _are_results(parts) else "assistant", tuple(parts))
    role = string_at(item, "role") or role
    role, parts = _ROLES.get(role, role), _parts(member(item, "content"))
    if role == "tool" and not _are_results(parts):
        call_id = member(item, "tool_call_id") or next(iter(items_at(item, "tool_call_ids")), None)
        parts = [Part(TOOL_RESULT, _joined(parts), as_text(member(item, "name")), as_text(call_id))]
    thought = [Part(REASONING, text)] if (text := string_at(item, "reasoning_content")) else []
    calls = filter(None, [*items_at(item, "tool_calls"), member(item, "function_call")])
    parts = [*thought, *parts, *_parts(member(item, "refusal")), *map(_tool_call, calls)]
    return Message("tool" if _are_results(parts) else role, tuple(parts))


def _are_results(parts: list[Part]) -> bool:
    return bool(parts) and all(part.type == TOOL_RESULT for part in parts)


def _joined(parts: list[Part]) -> str:
    return "\n".join(map(str, parts))


def _parts(content: object, depth: int = 0) -> list[Part]:
    if content is None or content == "":
        return []
    if (
        isinstance(content, list)
        and depth < _MAX_NESTING
        and all(isinstance(i, Pairs) or type(i) is str for i in content)
    ):
        return [part for block in content for part in _parts(block, depth + 1)]
    kind = string_at(content, "type")
    if not kind or depth >= _MAX_NESTING:
        return [Part(TEXT, as_text(content))]
    if kind == "message":
        return _parts(member(content, "content"), depth + 1)
    if kind in ("thinking", "reasoning"):
        said = _first(content, "thinking", "summary", "text")
        return [Part(REASONING, _joined(_parts(said, depth + 1)))]
    if kind.endswith(("tool_use", "_call")):
        return [_tool_call(content)]
    if kind.endswith(("tool_result", "_call_output")):
        text = _joined(_parts(_first(content, "content", "output"), depth + 1))
        call_id = as_text(_first(content, "tool_use_id", "call_id"))
        return [Part(TOOL_RESULT, text, "", call_id, member(content, "is_error") is True)]
    if kind.endswith("text") or kind == "refusal":
        return _parts(as_text(_first(content, "text", "refusal")))
    return [Part(kind.removeprefix("input_").removesuffix("_url"))]


def _tool_call(call: object) -> Part:
    function = _first(call, "function", "custom") or call
    name, arguments = _first(function, "name", "type"), _first(function, "arguments", "input", "args", "action")
    return Part(TOOL_CALL, as_text(arguments), as_text(name), as_text(_first(call, "call_id", "id")))


def _first(value: object, *names: str) -> object:
    return next((found for name in names if (found := member(value, name)) is not None), None)
