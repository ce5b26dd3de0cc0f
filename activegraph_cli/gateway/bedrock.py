"""The tokens that a reply of Amazon Bedrock has used."""

from __future__ import annotations

import re
from base64 import b64decode
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.llm.question import Tokens

if TYPE_CHECKING:
    from collections.abc import Mapping

_CHUNK = re.compile(rb'"bytes": ?"([^"]+)"')


def tokens_of_bedrock(headers: Mapping[str, str], content: bytes) -> Tokens:
    """`invoke` counts them in its headers, `converse` in its JSON, and the stream of either in its last event."""
    if chunks := _CHUNK.findall(content):
        with suppress(ValueError):
            content += b64decode(chunks[-1])

    def count(header: str, field: str) -> int | None:
        found = [*re.findall(rf'"{field}Token(?:s|Count)": ?([0-9]{{1,12}})'.encode(), content)[-1:]]
        given = headers.get(f"x-amzn-bedrock-{header}-token-count", "")
        return int(given) if given.isdecimal() else next(map(int, found), None)

    used, made = count("input", "input"), count("output", "output")
    cached = count("cache-read-input", "cacheReadInput") or 0
    written = count("cache-write-input", "cacheWriteInput") or 0
    return Tokens(None if used is None else used + cached + written, made, cached=cached, written=written)
