"""Packing a call's payload: its long strings and lists become values, so that what calls repeat is stored once.

A conversation is a list that grows, and so each turn stores only its new messages. How a payload is packed depends on
nothing but the payload. A key of the caller's that looks like a reference gets one more dollar sign.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import DamagedError, InvalidError
from activegraph_cli.jsontext import JsonError, Pairs, Raw, dumps, parse, quote
from activegraph_cli.log.model import has_references
from activegraph_cli.log.values import MAX_NODE_CHARS, chunks_of

if TYPE_CHECKING:
    from activegraph_cli.log.values import Values

    # The path to a list within a payload, and the name of the stored list whose items go before its own.
    Earlier = tuple[tuple[str, ...], str]

# Packing and comparing take a few frames for each level, and a step runs under its script's recursion limit.
MAX_DEPTH = 128
_MIN_STRING_CHARS = 300
_MIN_LIST_CHARS = 1000
# Others read these fields from the event itself.
_NEVER_PACKED = ("name", "model", "api", "key", "error")
_LOOKS_LIKE_REFERENCE = re.compile(r'([{,]")(\$+(?:chunks|json|list)":)')
_ESCAPED_KEY = re.compile(r'([{,]")\$(\$+(?:chunks|json|list)":)')
_REFERENCE = re.compile(r'\{"\$chunks":\[[0-9a-f",]*\],"size":\d+\}|\{"\$json":\[[0-9a-f",]*\]\}|\{"\$list":"\w+"\}')
_SURROGATES = re.compile("[\ud800-\udfff]")


def escaped(payload: str) -> str:
    """A payload in the packed form, with nothing taken out of it. `payload` is text that `dumps` made."""
    text = _printable(payload)
    return _LOOKS_LIKE_REFERENCE.sub(r"\1$\2", text) if '"$' in text else text


def packed(
    payload: str, values: Values, fields: dict[str, object] | None = None, earlier: Earlier | None = None
) -> str:
    """The payload to store. What it refers to has been added to `values`.

    `fields` may be what `dumps` made the payload from, which spares parsing it.
    """
    needs_escapes = '"$' in payload and _LOOKS_LIKE_REFERENCE.search(payload)
    members = _parsed(payload) if fields is None or needs_escapes else Pairs(fields.items())
    if earlier:
        members = _continued(members, *earlier)
    texts = [
        f"{quote(key)}:{dumps(value) if key in _NEVER_PACKED else _packed(value, values, 2)}" for key, value in members
    ]
    return _printable("{" + ",".join(texts) + "}")


class _Continuation:
    """A list that has these `items` after those of the stored list with this `name`."""

    def __init__(self, name: str, items: list[object]) -> None:
        self.name = name
        self.items = items


class _AroundContinuation(Pairs):
    """An object that holds such a list, at any depth."""

    __slots__ = ()


def _continued(value: Any, path: tuple[str, ...], name: str) -> Any:
    if not path:
        return _Continuation(name, value)
    return _AroundContinuation(
        (key, _continued(member, path[1:], name) if key == path[0] else member) for key, member in value
    )


def packed_item(text: str, values: Values) -> str:
    """The same for one item of a list, which is an object."""
    return _printable(_packed(_parsed(text), values, 1))


def _parsed(text: str) -> Any:
    try:
        return parse(escaped(text))
    except JsonError:
        raise _too_deep() from None


def _too_deep() -> InvalidError:
    return InvalidError(f"a call's JSON may be nested {MAX_DEPTH} levels deep")


def unpacked(payload: str, values: Values) -> str:
    """A packed payload, whole."""
    text = _Unpacking(values).whole(payload, 0) if has_references(payload) else payload
    return _ESCAPED_KEY.sub(r"\1\2", text) if '"$$' in text else text


def referred_to(reference: Pairs, values: Values) -> object:
    """The string or the parsed JSON that a `$chunks` or a `$json` stands for."""
    try:
        text = b"".join(values.read(chunks_of(reference))).decode(errors="surrogatepass")
        return parse(text) if reference[0][0] == "$json" else text
    except (UnicodeDecodeError, JsonError):
        raise DamagedError("a recorded call refers to a value that is no text, or no JSON") from None


def _packed(value: object, values: Values, depth: int) -> str:
    if type(value) is str:
        if len(value) < _MIN_STRING_CHARS:
            return quote(value)
        names = '","'.join(values.add_bytes(data := value.encode(errors="surrogatepass")))
        return f'{{"$chunks":["{names}"],"size":{len(data)}}}'
    if type(value) is Raw:
        return _packed(_parsed(value), values, depth)
    if type(value) is _Continuation:
        texts = [_printable(_packed(item, values, depth + 1)) for item in value.items]
        return f'{{"$list":"{values.add_list(texts, value.name)}"}}'
    if not isinstance(value, (dict, list, tuple)):
        return dumps(value)
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(value, (dict, Pairs)):
        members = value.items() if isinstance(value, dict) else value
        text = "{" + ",".join([f"{quote(key)}:{_packed(member, values, depth + 1)}" for key, member in members]) + "}"
    else:
        text = "[" + ",".join(texts := [_packed(item, values, depth + 1) for item in value]) + "]"
        if len(text) >= _MIN_LIST_CHARS and texts[0][0] == "{":
            return f'{{"$list":"{values.add_list(list(map(_printable, texts)))}"}}'
    if len(text) > MAX_NODE_CHARS:
        whole = _Unpacking(values).whole(text, 0) if type(value) is _AroundContinuation else dumps(value)
        return dumps({"$json": values.add_bytes(_printable(whole).encode())})
    return text


def _printable(text: str) -> str:
    """JSON text in which half of a surrogate pair is escaped, since UTF-8 cannot hold one."""
    return text if text.isascii() else _SURROGATES.sub(lambda half: f"\\u{ord(half[0]):04x}", text)


class _Unpacking:
    """The unpacking of one payload, which is bounded in depth and size."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._size = 0

    def whole(self, text: str, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise DamagedError(f"a recorded call is nested more than {MAX_DEPTH} levels deep")
        return _REFERENCE.sub(lambda found: self._text_of(parse(found[0]), depth), text)

    def _text_of(self, reference: Pairs, depth: int) -> str:
        if reference[0][0] != "$list":
            return self._counted(_printable(dumps(referred_to(reference, self._values))))
        name, nodes = str(reference[0][1]), []
        while name:
            name, texts = self._values.node(name)
            nodes.append(self._counted(",".join(texts)))
        return f"[{self.whole(','.join(reversed(nodes)), depth + 1)}]"

    def _counted(self, text: str) -> str:
        self._size += len(text)
        self._values.require_room(self._size // 2)  # quotes and references are counted too
        return text
