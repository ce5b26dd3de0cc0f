"""A conversation and its tools. They are kept in the form of OpenAI's chat completions, and turned into Anthropic's."""

from __future__ import annotations

import re
from typing import Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import JsonError, Pairs, dumps, parse
from activegraph_cli.llm.reply import items_at, member, string_at, text_of

_ROLES = ("system", "developer", "user", "assistant", "tool")
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)
_ONLY_FOR_ANTHROPIC = ("thinking_blocks", "is_error")
_NO_PARAMETERS = Pairs([("type", "object"), ("properties", Pairs())])


def listed(values: list[object], name: str) -> list[object]:
    """The items of a file, which has them in an array, in an array under `name`, or one after another."""
    only = values[0] if len(values) == 1 else None
    found = only if isinstance(only, list) else member(only, name)
    return found if isinstance(found, list) else values


def checked_messages(messages: list[object]) -> list[Pairs]:
    for n, message in enumerate(messages, 1):
        if string_at(message, "role") not in _ROLES:
            raise InvalidError(f"message {n} must be an object whose role is one of {', '.join(_ROLES)}")
    return [message for message in messages if isinstance(message, Pairs)]


def checked_tools(tools: list[object]) -> list[Pairs]:
    """Each tool in OpenAI's form. It may be given so, or bare, or with the `input_schema` of Anthropic or MCP."""
    found = []
    for n, tool in enumerate(tools, 1):
        function: Any = member(tool, "function") or tool
        if not string_at(function, "name"):
            raise InvalidError(f"tool {n} must be an object with a name, or with a function that has one")
        fields = {"parameters" if key in ("input_schema", "inputSchema") else key: value for key, value in function}
        kept = Pairs((key, fields[key]) for key in ("name", "description", "parameters", "strict") if key in fields)
        found.append(Pairs([("type", "function"), ("function", kept)]))
    return found


def tool_call(call_id: str | None, name: str | None, arguments: str) -> dict[str, object]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_calls_in(message: object) -> list[dict[str, object]]:
    """Those of an assistant's message. Some compatible servers give the arguments as an object, and not as its text."""
    calls = []
    for call in items_at(message, "tool_calls"):
        given = member(call, "function", "arguments")
        arguments = dumps(given) if isinstance(given, Pairs) else string_at(call, "function", "arguments")
        calls.append(tool_call(string_at(call, "id"), string_at(call, "function", "name"), arguments or "{}"))
        if signature := member(call, "extra_content"):  # Gemini refuses the next turn without it
            calls[-1]["extra_content"] = signature
    return calls


def messages_for_openai(messages: list[Pairs]) -> list[Pairs]:
    return [Pairs(pair for pair in message if pair[0] not in _ONLY_FOR_ANTHROPIC) for message in messages]


def tools_for_anthropic(tools: list[Pairs]) -> list[object]:
    return [
        {"input_schema": _NO_PARAMETERS}
        | {"input_schema" if key == "parameters" else key: value for key, value in member(tool, "function")}
        for tool in tools
    ]


def messages_for_anthropic(messages: list[Pairs]) -> tuple[list[str], list[object]]:
    """The system prompts, and the other messages. The results of one turn's tools go into one message."""
    instructions, turns, results = list[str](), list[object](), list[object]()
    for message in messages:
        role, content = string_at(message, "role"), member(message, "content")
        if role in ("system", "developer"):
            instructions.append(content if type(content) is str else text_of(items_at(message, "content")) or "")
        elif role == "tool":
            turns += [] if results else [{"role": "user", "content": results}]
            call_id = member(message, "tool_call_id")
            failed = {"is_error": True} if member(message, "is_error") is True else {}
            results.append(
                {"type": "tool_result", "tool_use_id": call_id, "content": _content(content) or "", **failed}
            )
        else:
            results, uses = [], [_tool_use(call) for call in items_at(message, "tool_calls")]
            thoughts = items_at(message, "thinking_blocks")
            if uses and not isinstance(content, list):
                content = [Pairs([("type", "text"), ("text", content)])] if content else []
            turns.append({"role": role, "content": _content([*thoughts, *content, *uses] if uses else content)})
    return instructions, turns


def _content(content: object) -> object:
    return list(map(_block, content)) if isinstance(content, list) else content


def _block(part: object) -> object:
    if not (url := string_at(part, "image_url", "url")):
        return part
    inline = _DATA_URL.fullmatch(url)
    source = {"type": "base64", "media_type": inline[1], "data": inline[2]} if inline else {"type": "url", "url": url}
    return {"type": "image", "source": source}


def _tool_use(call: object) -> dict[str, object]:
    name, given = (member(call, "function", key) for key in ("name", "arguments"))
    try:
        given = parse(given or "{}") if given is None or type(given) is str else given
    except JsonError:
        raise InvalidError(f"the arguments of the tool call {dumps(member(call, 'id'))} are not JSON") from None
    return {"type": "tool_use", "id": member(call, "id"), "name": name, "input": given}
