"""The body of a behaviour that is a prompt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.packformat.template import fill, look_up, render

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.doors.pack.context import Context
    from activegraph_cli.packformat.model import Llm

_DEFAULT_LINES = [{"type": "finding.recorded", "payload": {"answer": "{{answer}}"}, "for_each": ""}]


def lines_of(llm: Llm, context: Context) -> Iterator[dict[str, Any]]:
    values = context.values_for_templates()
    values["answer"] = _answer(llm, context, values)
    for line in llm.emit or _DEFAULT_LINES:
        template = {key: part for key, part in line.items() if key != "for_each"}
        if not (path := str(line["for_each"])):
            yield fill(template, values)
        elif isinstance(items := look_up(path, values), list):
            yield from (fill(template, values | {"item": item, "index": n}) for n, item in enumerate(items, 1))
        else:
            raise InvalidError(f"for_each: {path} is not a list")


def _answer(llm: Llm, context: Context, values: dict[str, Any]) -> Any:
    options: dict[str, Any] = {"schema": llm.schema, "max_tokens": llm.max_tokens, "temperature": llm.temperature}
    options |= {"system": render(llm.system, values) or None, "model": render(llm.model, values)}
    if not llm.tools:
        return context.llm(render(llm.prompt, values), **options)
    return context.conversation(llm.tools, max_turns=llm.max_turns, **options).ask(render(llm.prompt, values))
