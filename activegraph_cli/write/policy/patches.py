"""Patches as the log has them: a `patch.proposed` that holds batch lines, and at most one event that settles it."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Pairs, Raw, dumps, evaluate, items, member_texts, parse
from activegraph_cli.log import marks, validate
from activegraph_cli.log.draft import Draft, draft_from_text, parse_json, set_marked_ctx
from activegraph_cli.log.model import APPLIED, PATCH_TYPES, PROMOTED, PROPOSED, STEP_KEY_PREFIX
from activegraph_cli.settings import LARGEST

if TYPE_CHECKING:
    from activegraph_cli.log.dry_run import Placed
    from activegraph_cli.log.interface import Events
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.settings import Settings

# A line of a recording may be twice as long as this, so any patch can be exported and imported.
_PAYLOADS_PER_PATCH = 4


@dataclass
class Patch:
    """A change that was held for approval: its proposal, that event's fields as JSON text, and what settled it."""

    proposal: Event
    fields: dict[str, str]
    settlement: Event | None = None

    def text(self, name: str) -> str:
        return str(parse(self.fields.get(name, '""')))

    @property
    def id(self) -> str:
        return self.text("patch")

    @property
    def status(self) -> str:
        return "pending" if self.settlement is None else self.settlement.type.removeprefix("patch.")

    @property
    def is_call(self) -> bool:
        """Whether it holds a call. Approving it writes none of its events, and lets the call be made once."""
        return "call" in self.fields

    @property
    def outcome(self) -> dict[str, str]:
        return member_texts(self.settlement.payload) if self.settlement else {}

    @property
    def was_settled_by_script(self) -> bool:
        return bool(self.settlement and marks.Marks(self.settlement.type, self.settlement.ctx).is_true(marks.STEP))

    def is_for_call(self, request: str) -> bool:
        """Whether a request is the one that it holds, apart from what the masks match that it shows its approver."""
        if self.text("call") == sha3(request.encode()).hex():
            return True
        if "masks" not in self.fields:
            return False
        from activegraph_cli.jsontext.masks import Masks, checked

        try:
            masks = Masks(checked(str(mask)) for mask in parse(self.fields["masks"]))
            proposed = member_texts(items(self.fields["events"])[0])["payload"]
        except (ValueError, LookupError, TypeError):  # an imported patch may hold anything
            return False
        return masks.in_value(parse(proposed)) == masks.in_value(parse(request))

    def drafts(self, settings: Settings) -> list[Draft]:
        try:
            return drafts_in(self.fields, settings)
        except InvalidError as error:
            raise error.at(f"patch {self.id}") from None


def patches_of(events: Events, run: Run) -> dict[str, Patch]:
    found: dict[str, Patch] = {}
    for event in events.read(run, types=PATCH_TYPES):
        patch = Patch(event, member_texts(event.payload))
        if event.type == PROPOSED:
            found[patch.id] = patch
        elif patch.id in found:
            found[patch.id].settlement = event
    return found


def next_id(events: Events, run: Run) -> str:
    seq = events.last(run, (PROPOSED,))
    number = member_texts(events.at(run, seq).payload).get("patch", "")[2:-1] if seq else ""
    return f"p{int(number) + 1 if number.isdecimal() else 1}"


def applied_count(settlement: Event) -> int:
    """How many of the patch's own events follow the event that settled it."""
    count = member_texts(settlement.payload).get("events", "")
    return int(count) if settlement.type == APPLIED and count.isdecimal() else 0


class HeldLines:
    """The batch lines that a proposal stores, built from a dry run of the write.

    Ids and seqs from the dry run are replaced by `$names`, since the real ones are given only at approval.
    """

    def __init__(self, head: int, settings: Settings) -> None:
        self.lines: list[dict[str, object]] = []
        self.cause: int | None = None
        self._head = head
        self._line_of: dict[int | str, dict[str, object]] = {}
        self._max_bytes = self._room = _PAYLOADS_PER_PATCH * settings.max_payload

    def add(self, placed: Placed) -> None:
        draft = placed.draft
        payload, named = draft.payload, []
        for field, object_id in (draft.ids or {}).items():
            if object_id in self._line_of and draft.type != "object.created":
                name = f"${self._line_of[object_id]['as']}"
                payload = evaluate("SELECT json_set(?, ?, ?)", payload, f"$.{field}", name)[0]
                named.append(field)
        line: dict[str, object] = {"type": draft.type, "payload": Raw(payload), "actor": draft.actor}
        if placed.caused_by in self._line_of:
            cause = placed.caused_by or 0
            line["caused_by"] = "$" + str(self._line_of[cause].setdefault("as", f"event{cause - self._head}"))
        elif placed.caused_by and placed.caused_by <= self._head:
            self.cause = self.cause or placed.caused_by
        is_users_key = draft.idem and not draft.idem.startswith(STEP_KEY_PREFIX)
        more = {"named": named, "ctx": draft.ctx and Raw(draft.ctx), "idem": is_users_key and draft.idem}
        line |= {key: value for key, value in (more | {"request_hash": placed.req_hash}).items() if value}
        self._line_of[placed.seq] = line
        self.lines.append(line)
        if placed.minted:
            self._line_of[placed.minted] = line
            line["as"] = f"new{len(self.lines)}"
        self._room -= len(dumps(line).encode())
        if self._room < 0:
            hint = "split the batch, or raise AG_MAX_PAYLOAD"
            raise InvalidError(f"it needs approval, and a held batch has at most {self._max_bytes} bytes", hint=hint)


def drafts_in(proposal: dict[str, str], settings: Settings) -> list[Draft]:
    """The drafts that a proposal holds. They are validated again, since the patch may have been imported."""
    lines = items(listed) if (listed := proposal.get("events", ""))[:1] == "[" else []
    drafts: list[Draft] = []
    names: set[object] = set()
    # The author's settings accepted these events, and the stricter ones of a reader must not refuse them.
    settings = copy(settings)
    settings.allow_explicit_id, settings.max_payload = True, LARGEST
    for n, line in enumerate(lines, 1):
        if not isinstance(value := parse(line), Pairs):
            raise validate.refuse("an event", "a JSON object", value)
        fields, raw = dict(value), member_texts(line)
        type, actor = str(fields.get("type")), str(fields.get("actor"))
        checked_as = "x.promotion" if type in (PROMOTED, "pack.enabled") else type  # a promotion has these two
        draft = draft_from_text(settings, checked_as, raw.get("payload", ""), actor)
        if "ctx" in raw:
            set_marked_ctx(settings, draft, *parse_json(raw["ctx"], "ctx"))
        draft.type = type
        if "idem" in fields:
            draft.idem = validate.text(fields["idem"], "idem")
        if "request_hash" in fields:
            draft.req_hash = validate.digest(fields["request_hash"], "request_hash")
        if isinstance(named := fields.get("named"), list):
            payload = dict(parse(draft.payload))
            draft.ids = (draft.ids or {}) | {str(field): str(payload.get(field)) for field in named}
            draft.line = n
        draft.caused_by = str(fields["caused_by"]) if "caused_by" in fields else None
        used = [value for value in (draft.ids or {}).values() if draft.line and value[:1] == "$"]
        if unknown := {*used, *filter(None, [draft.caused_by])} - names:
            raise InvalidError(f"no earlier event has the name {unknown.pop()}")
        if "as" in fields:
            draft.name = f"${fields['as']}"
            names.add(draft.name)
        drafts.append(draft)
    return drafts
