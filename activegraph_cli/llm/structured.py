"""A model's answer as JSON that keeps to a schema."""

from __future__ import annotations

import re

from activegraph_cli.errors import Error
from activegraph_cli.jsontext import compact
from activegraph_cli.jsontext.schema import Schema

_FENCE = "```"
# Some chat templates put the opening <think> into the prompt, so that the answer has only the closing one.
_REASONING = re.compile(
    r"""\s*+(?: <(think|thinking|thought|reasoning)>.*?</\1> | \[THINK\].*?\[/THINK\] | (?![\[{"`]).*?</think> )""",
    re.DOTALL | re.VERBOSE | re.IGNORECASE,
)


def structured(answer_text: str, schema: str) -> str:
    """Check an answer against a schema, and return it as compact JSON text, with its numbers as they were spelled."""
    text = _unfenced(without_reasoning(answer_text).strip())
    if fault := Schema(schema).fault(text):
        raise Error(f"the answer does not fit the schema: {fault}")
    return compact(text)


def without_reasoning(text: str) -> str:
    """An answer less the reasoning that some models write before it."""
    found = _REASONING.match(text)
    return text[found.end() :].lstrip() if found else text


def _unfenced(text: str) -> str:
    if not (text.startswith(_FENCE) and text.endswith(_FENCE)):
        return text
    inner = text.strip("`").strip()
    return inner[4:].lstrip() if inner[:4].lower() == "json" else inner
