"""Reading a provider's JSON, in which any member may be missing or of another type."""

from __future__ import annotations

import re
from typing import Any

from activegraph_cli.jsontext import JsonError, Number, Pairs, parse


class UnusableReply(Exception):
    """Why a reply with a good status holds no answer. It may quote the server."""


def parsed(content: bytes) -> Pairs | None:
    try:
        value = parse(content.decode("utf-8-sig", errors="replace"))
    except JsonError:
        return None
    # Google's compatible endpoint puts an error in an array.
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return value if isinstance(value, Pairs) else None


def member(value: object, *path: str) -> Any:
    for key in path:
        value = dict(value).get(key) if isinstance(value, Pairs) else None
    return value


def items_at(value: object, *path: str) -> list[object]:
    found = member(value, *path)
    return found if isinstance(found, list) else []


def string_at(value: object, *path: str) -> str | None:
    found = member(value, *path)
    # An answer can be cut off in the middle of a surrogate pair, and half of one cannot be printed or stored.
    return re.sub("[\ud800-\udfff]", "\ufffd", found) if type(found) is str else None


def count_at(value: object, *path: str) -> int | None:
    found = member(value, *path)
    return int(found) if isinstance(found, Number) and found.isdigit() and len(found) < 16 else None


def text_of(blocks: list[object]) -> str | None:
    """The text blocks, joined. The others hold such things as the model's reasoning."""
    texts = [string_at(block, "text") for block in blocks if member(block, "type") == "text"]
    return "".join(filter(None, texts)) if any(text is not None for text in texts) else None


def no_text(finish_reason: str | None, is_cut_off: bool) -> UnusableReply:
    if is_cut_off:
        return UnusableReply("the model reached its token limit before it wrote any text")
    return UnusableReply("the answer has no text" + (f" (it ended with {finish_reason})" if finish_reason else ""))


def complaint_in(content: bytes) -> str:
    """The server's own message, wherever its kind of server puts it."""
    reply = parsed(content)
    for path in (("error", "message"), ("error",), ("message",), ("detail",)):
        if words := string_at(reply, *path):
            return words
    text = content.decode(errors="replace").strip()
    if not text.startswith("<"):
        return text
    title = re.search(r"<title>([^<]*)</title>", text, re.IGNORECASE)
    return "an HTML page" + (f": {title[1]}" if title else "")
