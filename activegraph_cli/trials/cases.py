"""A set of cases: their ids, and whether another set has the same ones."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Number, Pairs, dumps
from activegraph_cli.jsontext.paths import fingerprint
from activegraph_cli.log import validate
from activegraph_cli.log.draft import fields_of, max_input_chars
from activegraph_cli.trials.case_files import cases_in

if TYPE_CHECKING:
    from activegraph_cli.session import Session

MAX_CASES, MAX_CHARS = 100_000, 256 << 20
_SKETCH_SIZE = 16
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uid|uuid|guid)|qid)|.*[a-z](Id|ID)")
# A few cases that two sets have by chance bias a trial little. More than this share is a copy.
_MAX_SHARED = 0.1
# If this many cases look alike on average, they differ by their ids, as seeds do.
_ALIKE_IF_SEEDED = 10


def id_of(fields: dict[str, object], name: str = "id") -> str:
    """A case's id as text. 1 and "1" are one id, since a shell script will not keep them apart."""
    if isinstance(found := fields.get(name), Number) or (found and validate.is_text(found)):
        return "".join(str(found))
    raise validate.refuse(name, "a string or a number", found)


class Cases:
    """One set of cases. `id_field` names the field that holds their ids, and is found if it is not given.

    `lines` holds them by id, each with an `id`. `digest` identifies the set, whatever its order. `sketch` is a small
    sample of the cases' hashes, by which a later set that shares many of them is recognised.
    """

    def __init__(self, session: Session, path: str, id_field: str | None = None) -> None:
        self.lines: dict[str, str] = {}
        self._marks: list[bytes] = []
        # The hash of each case without its id.
        self._contents: dict[str, bytes] = {}
        try:
            found = _read(session, path)
            self._id_field = id_field or _id_field_of([fields for _, fields, _ in found])
            for line, fields, text in found:
                try:
                    self._add(fields, text)
                except InvalidError as error:
                    raise error.on_line(line) from None
        except InvalidError as error:
            raise error if error.message.startswith("cannot open") else error.at(path) from None
        if repeats := len(found) - len(self.lines):
            session.warn(f"{path}: {repeats} of its cases repeat an earlier one, and are left out")
        if self._id_field and len(set(self._contents.values())) <= max(len(self.lines) // _ALIKE_IF_SEEDED, 1):
            self._contents = {}
        self._marks.sort()
        self.digest = sha3(b"".join(self._marks)).hex()
        sampled = (*self._marks[:_SKETCH_SIZE], *sorted(set(self._contents.values()))[:_SKETCH_SIZE])
        self.sketch = [mark[-5:].hex() for mark in sampled]

    def _add(self, fields: Pairs, text: str) -> None:
        name = self._id_field
        content = fingerprint(Pairs(pair for pair in fields if pair[0] not in ("id", name)))
        case_id = id_of(fields_of(fields, (name,), ""), name) if name else content.hex()[:16]
        if case_id in self.lines:
            if name:
                raise InvalidError(f"the id {quoted(case_id)} is there twice")
            return
        if name != "id":
            fields = Pairs([("id", dict(fields).get(name, case_id)), *(pair for pair in fields if pair[0] != "id")])
        self.lines[case_id] = text if name == "id" else dumps(fields)
        self._marks.append(fingerprint(fields))
        self._contents[case_id] = content

    def overlaps(self, sketch: list[str]) -> bool:
        return not {mark[-5:].hex() for mark in (*self._marks, *self._contents.values())}.isdisjoint(sketch)

    def require_apart(self, session: Session, holdout: Cases) -> None:
        """Refuse a held-out set that has these cases' ids, or the same cases under other ids."""
        own = {content: case_id for case_id, content in self._contents.items()}
        twins = [(case_id, own[content]) for case_id, content in holdout._contents.items() if content in own]
        if holdout._id_field and (shared := next((name for name in holdout.lines if name in self.lines), None)):
            hint = (
                "if each file numbers its cases for itself, let --id name a field that tells them apart"
                if holdout._id_field == "id"
                else f"the ids are taken from {holdout._id_field}, unless --id is given"
            )
            raise InvalidError(
                f"the held-out set must share no id with the cases, and both have {quoted(shared)}", hint=hint
            )
        if twins:
            told = f"{len(twins)} of the {len(holdout.lines)} held-out cases are among the cases too"
            example = f"{quoted(twins[0][0])} is {quoted(twins[0][1])} under another id"
            told += f": {example}" if holdout._id_field else f", such as {quoted(holdout.lines[twins[0][0]])}"
            if len(twins) > _MAX_SHARED * len(holdout.lines) or twins[0][0] == twins[0][1]:
                raise InvalidError(
                    told, hint="hold out other cases; if an id is a seed, put it in a field of its own too"
                )
            session.warn(f"{told}; a gain on them is no evidence")


def _read(session: Session, path: str) -> list[tuple[int, Pairs, str]]:
    found, chars = list[tuple[int, Pairs, str]](), 0
    with session.reading(path) as read:
        for case in cases_in(read, path, max_input_chars(session.settings)):
            if len(found) == MAX_CASES or (chars := chars + len(case[2])) > MAX_CHARS:
                raise InvalidError(f"line {case[0]}: a set has at most {MAX_CASES} cases and {MAX_CHARS >> 20} MiB")
            found.append(case)
    if len(found) == 1 and "id" not in (wrapper := dict(found[0][1])):  # as in {"data":[…]}
        lists = [v for v in wrapper.values() if type(v) is list and v and all(isinstance(case, Pairs) for case in v)]
        found = [(found[0][0], case, dumps(case)) for case in lists[0]] if len(lists) == 1 else found
    if not found:
        raise InvalidError(
            "it has no cases", hint='give lines such as {"id":"c1","question":"…"}, or CSV with a header'
        )
    return found


def _id_field_of(cases: list[Pairs]) -> str:
    """`id`, or else the first field with such a name that tells all cases apart. It is empty if there is none."""
    if any(name == "id" for case in cases for name, _ in case):
        return "id"
    for name in filter(_ID_NAME.fullmatch, dict(cases[0])):
        values = [dict(case).get(name) for case in cases]
        if all(value and isinstance(value, str) for value in values) and len(set(values)) == len(values):
            return str(name)
    return ""
