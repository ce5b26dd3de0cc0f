"""The body of a behaviour that is a prompt. Tools are offered in the prompt itself, so any model can use them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import Error, InvalidError, UnauthorizedError
from activegraph_cli.packformat.template import as_text, fill, look_up, render

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.doors.pack.context import Context
    from activegraph_cli.packformat.model import Llm, Pack

_DEFAULT_LINES = [{"type": "finding.recorded", "payload": {"answer": "{{answer}}"}, "for_each": ""}]


def lines_of(pack: Pack, llm: Llm, context: Context) -> Iterator[dict[str, Any]]:
    values = context.values_for_templates()
    values["answer"] = _answer(pack, llm, context, values)
    for line in llm.emit or _DEFAULT_LINES:
        template = {key: part for key, part in line.items() if key != "for_each"}
        if not (path := str(line["for_each"])):
            yield fill(template, values)
        elif isinstance(items := look_up(path, values), list):
            yield from (fill(template, values | {"item": item, "index": n}) for n, item in enumerate(items, 1))
        else:
            raise InvalidError(f"for_each: {path} is not a list")


def _answer(pack: Pack, llm: Llm, context: Context, values: dict[str, Any]) -> Any:
    def ask(prompt: str, schema: dict[str, Any] | str | None) -> Any:
        system, model = render(llm.system, values) or None, render(llm.model, values)
        return context.llm(
            prompt, system=system, schema=schema, model=model, max_tokens=llm.max_tokens, temperature=llm.temperature
        )

    prompt = render(llm.prompt, values)
    if not llm.tools:
        return ask(prompt, llm.schema)
    prompt += _offer(pack, llm)
    for _ in range(llm.max_turns):
        turn = ask(prompt, _turn_schema(llm))
        if turn.get("tool") is None:
            if turn.get("answer") is None:
                raise InvalidError("the model gave neither a tool nor an answer")
            return turn["answer"]
        prompt += f"\n\nYou: {as_text(turn)}\nResult: {_result(context, turn['tool'], turn.get('input') or '')}"
    raise Error(f"the model had not answered after {llm.max_turns} turns (max_turns)")


def _offer(pack: Pack, llm: Llm) -> str:
    tools = [
        f"- {name}: {tool.description}" + (f" Its input is JSON that fits {tool.input}" if tool.input else "")
        for name, tool in pack.tools.items()
        if name in llm.tools
    ]
    how = 'Reply {"tool":NAME,"input":TEXT} to use one and see its result, or {"answer":...} once you are done.'
    return "\n".join(["\n\nYou have these tools:", *tools, how])


def _turn_schema(llm: Llm) -> dict[str, Any]:
    answer = json.loads(llm.schema) if llm.schema else {"type": "string"}
    # A reference is resolved from the root, so the definitions move there.
    shared = {key: answer.pop(key) for key in ("$schema", "$defs", "definitions") if key in answer}
    parts = {"tool": {"type": "string", "enum": llm.tools}, "input": {"type": "string"}, "answer": answer}
    optional = {name: {"anyOf": [schema, {"type": "null"}]} for name, schema in parts.items()}
    return shared | {"type": "object", "properties": optional, "additionalProperties": False}


def _result(context: Context, tool: str, input: str) -> str:
    """Use a tool, and return what to tell the model.

    It is told of a failure or a refusal, and may try another way. Any other error ends the firing.
    """
    try:
        return context.tool(tool, input).strip()
    except Error as error:
        if type(error) not in (Error, InvalidError, UnauthorizedError):
            raise
        return f"error: {error}"
