"""Bytes as people save them, turned into text: UTF-8, UTF-16 or UTF-32, with or without a BOM."""

from __future__ import annotations

import codecs

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import check_length

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeAlias

    # Returns up to that many bytes as soon as there are any, and b"" at the end.
    Read: TypeAlias = Callable[[int], bytes]

CHUNK_BYTES = 1 << 18


class EncodingError(ValueError):
    """Raised after the text before the fault has been yielded, so that a reader knows the line."""


def _encoding_of(start: bytes) -> str:
    # JSON begins with an ASCII character, so zero bytes give the encoding away even without a BOM.
    if start.startswith(b"\0\0"):
        return "utf-32-be"
    if start[2:4] == b"\0\0":
        return "utf-32-le"
    if start.startswith((b"\xfe\xff", b"\0")):
        return "utf-16-be"
    if start.startswith(b"\xff\xfe") or start[1:2] == b"\0":
        return "utf-16-le"
    return "utf-8"


def text_chunks(read: Read) -> Iterator[str]:
    """The input's text as it arrives. A BOM is left in, as U+FEFF."""
    data = b""
    while len(data) < 4 and (more := read(CHUNK_BYTES)):
        data += more
    encoding = _encoding_of(data)
    decoder = codecs.getincrementaldecoder(encoding)()
    while True:
        try:
            yield decoder.decode(data, final=not data)
        except UnicodeDecodeError as fault:
            yield fault.object[: fault.start].decode(encoding)
            raise EncodingError(f"not valid {encoding.upper().removesuffix('-LE').removesuffix('-BE')}") from None
        if not data:
            return
        data = read(CHUNK_BYTES)


def read_text(read: Read, max_chars: int) -> str:
    """The whole input, or an error as soon as it passes the limit."""
    text = ""
    try:
        for chunk in text_chunks(read):
            text += chunk
            check_length(text, max_chars)
    except EncodingError as fault:
        line = text.count("\n") + 1
        raise InvalidError(f"line {line}: {fault}") from None
    return text.removeprefix("\ufeff")


def reader_of(data: bytes | bytearray) -> Read:
    from io import BytesIO

    return BytesIO(data).read
