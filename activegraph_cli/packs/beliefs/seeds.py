"""Reading a file of beliefs: a list in text or Markdown, a table, or JSON."""

import csv
import io
import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from activegraph_cli import InvalidError, NotFoundError

from .belief import shown
from .perception import MAX_CHARS, tidy
from .workspace import Record

_TEXT = ("text", "belief", "content", "statement", "fact", "memory")
_COLUMNS = dict.fromkeys(_TEXT, "text") | {
    name: name for name in ("confidence", "axiom", "tags", "user", "session", "source", "at")
}
# Such a column is the time, unless there is an `at`.
_COLUMNS |= dict.fromkeys(("date", "time", "when", "timestamp", "created", "created_at"), "date")
_TRUTH = dict.fromkeys(("true", "yes", "y", "x", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_BULLET = re.compile(r"^([ \t]*)[•\u2013](?=\s)", re.M)
_CHECKBOX = re.compile(r"^\[[ xX]\]\s+")
_MAX_BYTES = 16 << 20
_TITLE_ROWS = 20
Rows = Iterator[tuple[str, Any]]


def read(name: str) -> list[Record]:
    """Each belief as the fields of a percept. One bad row refuses the whole file."""
    text, suffix = text_of(name, _MAX_BYTES), Path(name).suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{|\[\s*[\[\]{"])', text):
        rows = _json(text)
    elif delimiter := _delimiter(text, suffix in (".csv", ".tsv")):
        rows = _table(text, delimiter)
    elif suffix in (".yaml", ".yml"):
        raise InvalidError(f"{name}: YAML is not read", hint="save it as JSON, CSV or a plain list")
    elif suffix in (".csv", ".tsv"):
        raise InvalidError(f"{name} has no header with a column named {', '.join(_TEXT[:-1])} or {_TEXT[-1]}")
    else:
        rows = _list(text, suffix in (".md", ".markdown"))
    beliefs, place = [], ""
    try:
        for place, row in rows:  # noqa: B007
            beliefs.append(_fields(row))
    except (json.JSONDecodeError, csv.Error, RecursionError) as cause:
        raise InvalidError(f"{name}: {cause}") from None
    except ValueError as cause:
        raise InvalidError(f"{name}, {place}: {cause}") from None
    if not beliefs:
        raise InvalidError(f"{name} holds no beliefs")
    return beliefs


def text_of(name: str, most: int) -> str:
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            if len(data := file.read(most + 1)) > most:
                raise InvalidError(f"{'standard input' if name == '-' else name} is over {most} bytes")
        text = data.decode(json.detect_encoding(data))
    except OSError as cause:
        kind = NotFoundError if isinstance(cause, FileNotFoundError) else InvalidError
        raise kind(f"cannot read {name}: {cause.strerror}") from None
    except UnicodeDecodeError as cause:
        line = cause.object[: cause.start].count(b"\n") + 1
        raise InvalidError(f"{name}, line {line}: this is not UTF-8", hint="save it as UTF-8 text or CSV") from None
    return re.sub(r"\r+\n|\r", "\n", text).rstrip("\x1a")


def _list(text: str, is_markdown: bool) -> Rows:
    """A bullet is one belief, however it is wrapped. Outside a list, a line is, unless the next one goes on with it."""
    from markdown_it import MarkdownIt

    # In plain text, an indent does not make code, nor a `<` HTML.
    parser = MarkdownIt().enable("table").disable([] if is_markdown else ["code", "html_block", "reference"])
    in_items = 0
    for before, token in pairwise([None, *parser.parse(_BULLET.sub(r"\1-", text))]):
        assert token
        in_items += (token.type == "list_item_open") - (token.type == "list_item_close")
        if not (before and before.type == "paragraph_open" and token.map):
            continue
        parts = (
            "\n" if part.type.endswith("break") else part.content * (part.type != "html_inline")
            for part in token.children or ()
        )
        said = _CHECKBOX.sub("", "".join(parts) if is_markdown else token.content)
        wrap = r"\n" if in_items else r"(?<![.!?])\n(?=\s*[a-z])" if is_markdown else "(?!)"
        for n, line in enumerate(re.sub(wrap, " ", said).split("\n"), token.map[0] + 1):
            if line.strip() and not line.lstrip().startswith("#"):
                yield f"line {n}", line


def _json(text: str) -> Rows:
    """One value or many, each a belief, a list of beliefs, or an object that wraps such a list."""
    decoder, blank, place, number = json.JSONDecoder(), re.compile(r"\s*"), 0, 0
    while (place := blank.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        value, place = decoder.raw_decode(text, place)
        if isinstance(value, dict) and "text" not in map(_column, value):
            lists = [part for part in value.values() if isinstance(part, list)]
            value = lists[0] if len(lists) == 1 else value
        for item in value if isinstance(value, list) else [value]:
            yield f"item {(number := number + 1)}", item


def _column(name: str) -> str | None:
    return _COLUMNS.get(tidy(name).strip('"').lower())


def _delimiter(text: str, is_table: bool) -> str | None:
    """The one under which a line near the top is a header. Without a table's suffix, that takes two known columns."""
    for line in text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]:
        columns = {delimiter: [*filter(None, map(_column, line.split(delimiter)))] for delimiter in ",;\t|"}
        best = max(columns, key=lambda delimiter: len(columns[delimiter]))
        if "text" in columns[best] and (is_table or len(columns[best]) > 1):
            return best if best in line else "\0"
    return None


def _table(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    header = next((row for row in reader if "text" in map(_column, row)), [])
    for row in reader:
        # A rule or a fence of Markdown, or the header again where two files were joined.
        if row != header and any(cell.strip(" -:`\xa0") for cell in row):
            if any(cell.strip() for cell in row[len(header) :]):
                raise csv.Error(f"line {reader.line_num} has more cells than the header: put its text in quotes")
            yield f"line {reader.line_num}", dict(zip(header, row, strict=False))


def _fields(row: Any) -> Record:
    given = row if isinstance(row, dict) else {"text": row}
    fields = {
        column: value.strip() if isinstance(value, str) else value
        for name, value in given.items()
        if (column := _column(name)) and value is not None and str(value).strip()
    }
    if not isinstance(fields.get("text"), str) or not 0 < len(tidy(fields["text"])) <= MAX_CHARS:
        raise ValueError(f"a belief needs a `text` of 1 to {MAX_CHARS} characters")
    if (date := fields.pop("date", None)) and "at" not in fields:
        try:
            fields["at"] = shown(moment(date))
        except ValueError as cause:
            print(f"A date is ignored, since {cause}", file=sys.stderr)
    readers = {"text": tidy, "confidence": confidence, "axiom": _truth, "tags": _tags, "at": moment}
    return {name: readers.get(name, str)(value) for name, value in fields.items()}


def confidence(value: object) -> float:
    found = re.fullmatch(r"\+?(\d*[.,]?\d+(?:[eE][-+]?\d+)?)\s*(%?)", str(value))
    share = float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else -1
    if not 0 <= share <= 1:
        raise ValueError(f"a confidence is from 0 to 1, or a percentage, not {value!r}")
    return round(share, 6)


def moment(value: object) -> float:
    """Seconds since 1970, from those or from a date, which is in UTC unless it says otherwise."""
    try:
        if re.fullmatch(r"\d{9,10}(\.\d+)?", str(value)):
            seconds = float(str(value))
        else:
            time = _date(str(value))
            seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError, Warning):
        seconds = -1
    if not 0 <= seconds <= 1e11:
        raise ValueError(f"a time is one day from 1970 on, written as 2027-01-31T09:00Z or 31 Jan 2027, not {value!r}")
    return int(seconds) if seconds.is_integer() else seconds


def _date(text: str) -> datetime:
    """Refuses one that could be read in two ways, as 01/02/2027, or that leaves out a part of the day."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    from dateutil import parser

    with warnings.catch_warnings(action="error"):  # or a zone that it does not know would be dropped
        one = parser.parse(text, default=datetime(2000, 1, 1))
        other = parser.parse(text, default=datetime(2004, 3, 3), dayfirst=not re.match(r"\d{4}", text))
    if one != other:
        raise ValueError(text)
    return one


def _truth(value: object) -> bool:
    if (truth := _TRUTH.get(str(value).lower())) is None:
        raise ValueError(f"axiom is yes or no, not {value!r}")
    return truth


def _tags(value: object) -> list[str]:
    parts = value if isinstance(value, list) else re.split("[,;|]", str(value))
    return [tag for part in parts if (tag := str(part).strip())]
