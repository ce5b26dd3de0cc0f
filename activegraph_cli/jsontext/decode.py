"""Decoding input, which may be UTF-8, UTF-16 or UTF-32, with or without a BOM."""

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
_DETECTED_BYTES = 4


class EncodingError(ValueError):
    """Bytes that cannot be decoded.

    It is raised after the text before them is yielded, so that a reader knows the line.
    """


def text_chunks(read: Read) -> Iterator[str]:
    """Yield the input's text as it arrives. A BOM at the start is dropped, and a later one stays, as U+FEFF."""
    from json import detect_encoding  # it imports `re`, which a command that reads no input should not pay for

    data = b""
    while len(data) < _DETECTED_BYTES and (more := read(CHUNK_BYTES)):
        data += more
    # Unpadded, a UTF-16 input that is cut off after 1 or 3 bytes would pass for UTF-8.
    encoding = detect_encoding(data.ljust(_DETECTED_BYTES))
    decoder = codecs.getincrementaldecoder(encoding)()
    while True:
        try:
            yield decoder.decode(data, final=not data)
        except UnicodeDecodeError as fault:
            # Counted from the end, since `fault.object` may lack the BOM, or begin with bytes of an earlier chunk.
            bad_bytes = len(fault.object) - fault.start
            yield decoder.decode(data[: max(len(data) - bad_bytes, 0)])
            raise EncodingError(f"not valid UTF-{encoding.split('-')[1]}") from None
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
    return text


def reader_of(data: bytes | bytearray) -> Read:
    from io import BytesIO

    return BytesIO(data).read
