"""Reading a file of cases: JSON objects, or a table with a header. Either may be gzipped."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zlib
from itertools import chain
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import Pairs, compact, dumps
from activegraph_cli.jsontext.decode import CHUNK_BYTES, EncodingError, text_chunks
from activegraph_cli.jsontext.stream import ValueStream
from activegraph_cli.log import validate

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.jsontext.decode import Read

_GZIP_MAGIC = b"\x1f\x8b"
_DELIMITERS = ",\t;|"
# An empty row, or a title: a spreadsheet pads its one cell to the table's width.
_ABOVE_HEADER = re.compile(r'[,\t;| ]*\n?|[,\t;]*("[^"]*"|[^,\t;"]*)[,\t;]+\n')
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


class _ReadAsFile(io.RawIOBase):
    """A `Read` as a file, which can be peeked at and unzipped."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def cases_in(read: Read, name: str, max_chars: int) -> Iterator[tuple[int, Pairs, str]]:
    """Each case's line number, its fields and its JSON text. `max_chars` bounds one case."""
    file: io.BufferedReader[_ReadAsFile] | gzip.GzipFile = io.BufferedReader(_ReadAsFile(read), CHUNK_BYTES)
    try:
        if file.peek(2).startswith(_GZIP_MAGIC):
            file = gzip.GzipFile(fileobj=file)
        # Whatever the encoding, the first character is among these bytes, after a BOM and NULs.
        start = file.peek(CHUNK_BYTES).lstrip(b"\xef\xbb\xbf\xff\xfe\0\x1e \t\r\n")[:1]
        if start in (b"{", b"[") or name.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES):
            yield from _objects(file.read, max_chars)
        else:
            yield from _rows(_lines(file.read, max_chars), max_chars)
    except (gzip.BadGzipFile, EOFError, zlib.error) as cause:
        raise InvalidError(f"it is damaged: {cause}") from None


def _objects(read: Read, max_chars: int) -> Iterator[tuple[int, Pairs, str]]:
    for line, value, text in chain.from_iterable(ValueStream(read, max_chars)):
        if not isinstance(value, Pairs):
            raise validate.refuse("a case", "a JSON object", value).on_line(line)
        yield line, value, compact(text)


def _lines(read: Read, max_chars: int) -> Iterator[str]:
    newlines, rest, count = io.IncrementalNewlineDecoder(None, translate=True), "", 0
    try:
        for chunk in text_chunks(read):
            *whole, rest = (rest + newlines.decode(chunk)).split("\n")
            count += len(whole)
            yield from (f"{line}\n" for line in whole)
            if len(rest) > max_chars:
                raise InvalidError(f"line {count + 1}: it is longer than {max_chars} characters")
    except EncodingError as fault:
        raise InvalidError(f"line {count + 1}: {fault}") from None
    yield rest.removesuffix("\x1a")


def _rows(lines: Iterator[str], max_chars: int) -> Iterator[tuple[int, Pairs, str]]:
    """A cell stays text, since 007 or 1,5 may be no number."""
    skipped, header = next(((n, line) for n, line in enumerate(lines) if not _ABOVE_HEADER.fullmatch(line)), (0, ""))
    csv.field_size_limit(max_chars)
    delimiter = max(_DELIMITERS, key=lambda mark: len(next(csv.reader([header], delimiter=mark), ())))
    if header.lower().startswith("sep=") and len(header.strip("\n")) == len("sep=;"):  # Excel's own hint
        delimiter, header, skipped = header[4], next(lines, ""), skipped + 1
    reader = csv.reader(chain([header], lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        names = [name.strip() for name in next(reader, ())]
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise InvalidError(f"two columns have the name {quoted(twice)}")
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == names:  # joined files repeat their header
                continue
            if any(cells[len(names) :]) or any(names[len(row) :]):
                raise InvalidError(f"it has {len(row)} cells, and the header in line {skipped + 1} has {len(names)}")
            if nameless := [n for n, cell in enumerate(cells) if n and cell and not names[n]]:  # the first is an index
                raise InvalidError(f"column {nameless[0] + 1} has a value, and no name in line {skipped + 1}")
            fields = Pairs((name, cell) for name, cell in zip(names, row, strict=False) if name)
            yield skipped + reader.line_num, fields, dumps(fields)
    except csv.Error as cause:
        raise InvalidError(f"line {skipped + reader.line_num}: not valid CSV: {cause}") from None
    except InvalidError as error:
        raise error if error.message.startswith("line ") else error.on_line(skipped + reader.line_num) from None
