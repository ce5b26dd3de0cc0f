"""Reading a trial's cases from a file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Number, Pairs, compact
from activegraph_cli.jsontext.paths import fingerprint
from activegraph_cli.jsontext.stream import ValueStream
from activegraph_cli.log import validate
from activegraph_cli.log.draft import fields_of, max_input_chars

if TYPE_CHECKING:
    from activegraph_cli.session import Session

MAX_CASES, MAX_CHARS = 100_000, 256 << 20
_SKETCH_SIZE = 16


def id_of(fields: dict[str, object]) -> str:
    """A case's id as text. 1 and "1" are one id, since a shell script will not keep them apart."""
    if isinstance(found := fields.get("id"), Number) or (found and validate.is_text(found)):
        return "".join(str(found))
    raise validate.refuse("id", "a string or a number", found)


class Cases:
    """One set of cases.

    `lines` holds them by id. `digest` identifies the set, whatever its order. `sketch` is a small sample of the cases'
    hashes, by which a later set that shares many of them is recognised.
    """

    def __init__(self, session: Session, path: str) -> None:
        self.lines: dict[str, str] = {}
        self._marks: list[bytes] = []
        self._chars = 0
        try:
            with session.reading(path) as read:
                for page in ValueStream(read, max_input_chars(session.settings)):
                    for line, value, text in page:
                        self._add(line, value, text)
            if not self.lines:
                raise InvalidError("it has no cases", hint='give lines such as {"id":"c1","question":"…"}')
        except InvalidError as error:
            raise error if error.message.startswith("cannot open") else error.at(path) from None
        self._marks.sort()
        self.digest = sha3(b"".join(self._marks)).hex()
        self.sketch = [mark[-5:].hex() for mark in self._marks[:_SKETCH_SIZE]]

    def _add(self, line: int, value: object, text: str) -> None:
        try:
            if not isinstance(value, Pairs):
                raise validate.refuse("a case", "a JSON object with an id", value)
            if (case_id := id_of(fields_of(value, ("id",), ""))) in self.lines:
                raise InvalidError(f"the id {quoted(case_id)} is there twice")
            self._chars += len(text)
            if len(self.lines) == MAX_CASES or self._chars > MAX_CHARS:
                raise InvalidError(f"a set has at most {MAX_CASES} cases and {MAX_CHARS >> 20} MiB")
        except InvalidError as error:
            raise error.on_line(line) from None
        self.lines[case_id] = compact(text)
        self._marks.append(fingerprint(value))

    def overlaps(self, sketch: list[str]) -> bool:
        return not {mark[-5:].hex() for mark in self._marks}.isdisjoint(sketch)
