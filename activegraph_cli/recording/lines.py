"""A recording's event lines. What can be derived is left out, so that a new event changes no other line."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Number, Pairs, dumps, parse, quote
from activegraph_cli.log import validate
from activegraph_cli.log.digest import Stored
from activegraph_cli.log.model import CHAIN_START, LABEL_FIELDS, RESPONSES

if TYPE_CHECKING:
    from collections.abc import Mapping

_FIELDS = {"type", "actor", "cause_back", "payload", "ctx", "idem", "ts_ms", "label", "req_hash", "chain"}


class Lines:
    """Converts one run's events to a recording's lines, or back. It must be given them in order."""

    def __init__(self) -> None:
        self._seq = 0
        self._chain: bytes | None = None
        self._last_hashed: tuple[int, bytes | None] = (0, None)

    def text_of(self, event: Stored) -> str:
        usual = self.usual(event.type, event.actor, event.caused_by, event.ts_ms, event.idem, event.ctx, event.payload)
        cause = f',"cause_back":{event.seq - event.caused_by}' if event.caused_by else ""
        rest = f',"ctx":{event.ctx}' if event.ctx else ""
        rest += f',"idem":{quote(event.idem)}' if event.idem else ""
        if usual != event:
            rest += self._unusual(event, usual)
        self.note(event)
        head = f'{{"type":{quote(event.type)},"actor":{quote(event.actor)}{cause}'
        return f'{head},"payload":{event.payload}{rest},"ts_ms":{event.ts_ms}}}'

    def event_of(self, fields: Mapping[str, Any], payload: str, ctx: str | None) -> Stored:
        """The event of the next line. `payload` and `ctx` are the compact texts of those fields."""
        if not _FIELDS.issuperset(fields):
            raise InvalidError(f"an event has no field {quoted(min(fields.keys() - _FIELDS))}")
        if not isinstance(fields.get("payload"), Pairs) or not isinstance(fields.get("ctx", Pairs()), Pairs):
            raise InvalidError("an event has a payload, and may have a ctx, which are JSON objects")
        back = _whole(fields, "cause_back", 1, self._seq) if "cause_back" in fields else None
        event = self.usual(
            validate.event_type(fields.get("type")),
            validate.actor(fields.get("actor")),
            back and self._seq + 1 - back,
            _whole(fields, "ts_ms", 0, 1 << 62),
            validate.text(fields["idem"], "idem") if "idem" in fields else None,
            ctx,
            payload,
            fields["payload"],
        )
        if "label" in fields:
            label = fields["label"] and validate.text(fields["label"], "label")
            event = event._replace(model=label) if event.type.startswith("llm.") else event._replace(tool=label)
        if "req_hash" in fields:
            event = event._replace(req_hash=_digest(fields, "req_hash"))
        if "chain" in fields:
            event = event._replace(
                chain=chained(CHAIN_START, event) if fields["chain"] is True else _digest(fields, "chain")
            )
        self.note(event)
        return event

    def usual(
        self,
        type: str,
        actor: str,
        cause: int | None,
        ts_ms: int,
        idem: str | None,
        ctx: str | None,
        payload: str,
        parsed: Pairs | None = None,
    ) -> Stored:
        """The next event, with its seq, label, hashes and chain derived from these fields and the events before it."""
        model = tool = digest = req_hash = None
        if type in LABEL_FIELDS:
            digest, label = sha3(payload.encode()), dict(parsed or parse(payload)).get(LABEL_FIELDS[type])
            if validate.is_text(label):
                model, tool = (str(label), None) if type.startswith("llm.") else (None, str(label))
            if type in RESPONSES and cause == self._last_hashed[0]:
                req_hash = self._last_hashed[1]
        event = Stored(
            self._seq + 1, type, actor, cause, ts_ms, idem, model, tool, digest, req_hash, None, ctx, payload
        )
        return event._replace(chain=chained(self._chain, event)) if self._chain else event

    def note(self, event: Stored) -> None:
        self._seq, self._chain = event.seq, event.chain
        if event.hash:
            self._last_hashed = (event.seq, event.hash)

    def _unusual(self, event: Stored, usual: Stored) -> str:
        fields: dict[str, object] = {}
        if (event.model, event.tool) != (usual.model, usual.tool):
            fields["label"] = event.tool if event.model is None else event.model
        if event.req_hash != usual.req_hash:
            fields["req_hash"] = event.req_hash
        if event.chain != usual.chain:
            fields["chain"] = event.chain == chained(CHAIN_START, event) or event.chain
        return f",{dumps(fields)[1:-1]}" if fields else ""


def chained(previous: bytes, event: Stored) -> bytes:
    return sha3(previous + (event.hash or sha3(event.payload.encode())))


def _whole(fields: Mapping[str, Any], name: str, low: int, high: int) -> int:
    value = fields.get(name)
    if isinstance(value, Number) and value.isdigit() and len(value) < 20 and low <= int(value) <= high:
        return int(value)
    raise validate.refuse(name, f"a whole number from {low} to {high}", value)


def _digest(fields: Mapping[str, Any], name: str) -> bytes | None:
    return None if fields[name] is None else validate.digest(fields[name], name)
