"""Batch lines, read and checked into drafts."""

from __future__ import annotations

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import Number, Pairs, extract
from activegraph_cli.jsontext.stream import ValueStream
from activegraph_cli.log import validate
from activegraph_cli.log.batch_names import NameBook
from activegraph_cli.log.draft import max_input_chars, new_draft, refuse_repeats, set_ctx
from activegraph_cli.log.model import END, OBJECT_FIELDS
from activegraph_cli.redaction import may_hold_any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from activegraph_cli.jsontext.decode import Read
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.settings import Settings

_FIELDS = ("type", "payload", "actor", "caused_by", "ctx", "idem", "as")
# What `events` prints beside those, so that its output can be piped back in. They are made anew.
_PRINTED_FIELDS = ("seq", "hash")
_MAX_UNKNOWN_FIELDS = 10
_TIME_IS_OURS = "an event gets the time at which it is stored, and only `import` keeps one"


def envelope_of(value: object) -> dict[str, Any]:
    """The fields of a line, which has at least a payload."""
    if not isinstance(value, Pairs):
        raise InvalidError('expecting an object such as {"type":"x.note","payload":{}}')
    if len(fields := dict(value)) < len(value):
        refuse_repeats(value, _FIELDS, "")
    if not isinstance(fields.get("payload"), Pairs):
        raise validate.refuse("payload", "a JSON object", fields.get("payload"))
    return fields


class BatchReader:
    """A reader that turns batch lines into drafts.

    `skip_receipts` is for a body's output, into which its own commands print unless they are redirected.
    """

    def __init__(
        self, read: Read, settings: Settings, folder: str, warn: Callable[[str], None], skip_receipts: bool = False
    ) -> None:
        self._skip_receipts = skip_receipts
        self.default_actor: str | None = None
        self.values = ValueStream(read, max_input_chars(settings))
        self._settings = settings
        self._warn = warn
        self._names = NameBook(folder)
        self._known_fields = {*_FIELDS, *_PRINTED_FIELDS}
        self._warnings_left = _MAX_UNKNOWN_FIELDS

    def __iter__(self) -> Iterator[Draft]:
        return (draft for page in self.pages() for draft in page)

    def pages(self) -> Iterator[list[Draft]]:
        """Yield drafts a page at a time. Those before a bad line are yielded before its error is raised."""
        for page in self.values:
            texts = [text for _, _, text in page]
            drafts, parts = [], extract(texts, "$.payload", "$.ctx")
            # One search of a page costs a fraction of one for each line.
            is_clean = not may_hold_any("\n".join(texts), self._settings.secrets)
            for (line, value, text), (payload, ctx) in zip(page, parts, strict=True):
                try:
                    if payload or not (self._skip_receipts and text.startswith('{"run":"')):
                        drafts.append(self._draft(line, value, payload, ctx, is_clean))
                except InvalidError as error:
                    yield drafts
                    raise error.on_line(line) from None
            yield drafts

    def _draft(self, line: int, value: object, payload_text: str, ctx_text: str, is_clean: bool) -> Draft:
        fields = envelope_of(value)
        if not self._known_fields.issuperset(fields):
            self._mention_unknown(line, fields)
        payload, ctx = fields["payload"], fields.get("ctx")
        actor = fields.get("actor", self.default_actor)
        draft = new_draft(
            self._settings, fields.get("type"), payload, payload_text, actor, fields.get("idem"), is_clean
        )
        draft.line = line
        if isinstance(ctx, Pairs):
            set_ctx(self._settings, draft, ctx, ctx_text, is_clean)
        elif ctx is not None:
            raise validate.refuse("ctx", "a JSON object", ctx)
        if (cause := fields.get("caused_by")) is not None:
            draft.caused_by = self._cause(cause)
        if "$" in payload_text or "\\u0024" in payload_text:
            self._link_names(draft, payload)
        if (name := fields.get("as")) is not None:
            self._define(draft, validate.key(name, "as"))
        return draft

    def _mention_unknown(self, line: int, fields: dict[str, object]) -> None:
        for name in fields:
            if "\0" in name:  # SQLite would take "payload\u0000" for the payload
                raise InvalidError(f"the field name {quoted(name)} holds a NUL")
            if name not in self._known_fields and self._warnings_left:
                self._warnings_left -= 1
                self._known_fields.add(name)
                why = _TIME_IS_OURS if name == "ts_ms" else f"a line may have {', '.join(_FIELDS)}"
                self._warn(f"line {line}: the field {quoted(name)} is ignored; {why}")

    def _cause(self, cause: object) -> int | str | None:
        if type(cause) is str and cause.startswith("$"):
            self._defined(cause, "caused_by")
            return cause
        if isinstance(cause, str) and cause.isascii() and cause.isdigit() and len(cause) < 19:
            return int(cause) or None
        if isinstance(cause, Number) and float(cause).is_integer() and 0 <= float(cause) < END:
            return int(float(cause)) or None
        raise validate.refuse("caused_by", 'an earlier seq or a "$name"', cause)

    def _link_names(self, draft: Draft, payload: Pairs) -> None:
        if draft.type == "object.created":
            return
        graph_fields = OBJECT_FIELDS.get(draft.type)
        for field, value in payload:
            if field not in (graph_fields or ("id", "src", "dst")) or type(value) is not str or value[:1] != "$":
                continue
            # Outside graph events these fields are the user's own, and "$5" may well be a price.
            if graph_fields is None and self._names.get(value) is None:
                continue
            line, names_object = self._defined(value, f"payload.{field}")
            if not names_object:
                raise InvalidError(f"payload.{field}: {value} is line {line}, which is not about an object")
            draft.ids = (draft.ids or {}) | {field: value}

    def _defined(self, reference: str, field: str) -> tuple[int, str | None]:
        if found := self._names.get(reference):
            return found
        raise InvalidError(f'{field}: no earlier line has "as":{quoted(reference[1:])}')

    def _define(self, draft: Draft, name: str) -> None:
        draft.name = f"${name}"
        if found := self._names.get(draft.name):
            raise InvalidError(f"as: line {found[0]} already has the name {quoted(name)}")
        self._names.put(draft.name, draft.line, "object" if draft.type.startswith("object.") else None)
