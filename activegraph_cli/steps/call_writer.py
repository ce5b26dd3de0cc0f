"""A call's two events: their payloads as they are stored, without secrets and packed, and the writing of them."""

from __future__ import annotations

import time

from activegraph_cli.errors import BusyError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import marks
from activegraph_cli.log.calls import TOOL, Request, label_of
from activegraph_cli.log.model import APPROVAL_REQUIRED, has_references
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.calls import Kind
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.write.run_writer import RunWriter
    from activegraph_cli.write.scope import Around


def is_stored_whole(session: Session, run: Run, kind: Kind) -> bool:
    """Whether a request is left unpacked, as a tool's is where policies, gates and approvers may read its event."""
    return kind.family == TOOL and bool(session.log.events.last(run, ("pack.enabled", APPROVAL_REQUIRED)))


class CallWriter:
    """Writes one call's request and response, each in one transaction with the values that it needs.

    `as_given` is the request's text with its secrets still in it, and is never stored.
    """

    def __init__(
        self, session: Session, run: Run, around: Around, kind: Kind, label: str, secrets: Mapping[str, str]
    ) -> None:
        self.as_given = ""
        self.request_seq = 0
        self._began = session.caller.began()
        self._session = session
        self._run = run
        self._around = around
        self._kind = kind
        self._label = label
        self._secrets = secrets
        self._values = session.values(run) if kind.is_packed else None
        self._request_hash: bytes | None = None
        self._opened: RunWriter | None = None

    def prepare_request(self, fields: dict[str, object]) -> Request:
        """The request as it would be stored. Nothing is written yet."""
        fields = self._kind.request(self._label, fields)
        self.as_given = dumps(fields)
        text = self._redacted(self.as_given)
        is_changed = text != self.as_given
        if is_changed:
            self._label = label_of(text)
        if not self._values:
            return Request(text)
        from activegraph_cli.log.draft import check_size
        from activegraph_cli.log.packing import escaped, packed

        stored = packed(text, self._values, None if is_changed else fields)
        if has_references(stored) and is_stored_whole(self._session, self._run, self._kind):
            stored, hint = escaped(text), "on a run with packs or --approve, AG_MAX_PAYLOAD sets the limit"
            check_size(stored, f"the request of {self._label}", self._session.settings.max_payload, hint)
        return Request(stored, self._values)

    def write_request(self, request: Request, found: dict[str, object], idem: str | None, durable: bool) -> int:
        """Write the request with these marks, unless the run's rules refuse or hold it. Returns its seq."""
        scope = Scope(self._session)
        if call := scope.call_on(self._run):
            found[marks.IN_CALL] = call
        if scope.is_in_gate:
            found[marks.IN_GATE] = True
        if lead_ms := int(1000 * (time.monotonic() - self._began)):
            found[marks.LEAD_MS] = lead_ms
        receipt = self._write(self._kind.request_type, request.text, dumps(found), idem, durable)
        if receipt.seq is None or receipt.seq != receipt.last_seq:  # its idem key is taken
            raise BusyError(f"another process has just started this call to {self._label}", hint="try again")
        self.request_seq, self._request_hash = receipt.seq, receipt.hash
        return receipt.seq

    def write_response(self, fields: dict[str, object], ctx: str) -> str:
        """Write a response with these fields. Returns its payload whole, with any secrets still in it."""
        fields = {self._kind.label_field: self._label, **fields}
        if "error" in fields:
            from activegraph_cli.redaction import in_message

            fields["error"] = in_message(str(fields["error"]), self._secrets)
        whole = dumps(fields)
        if not whole.isascii():  # UTF-8 cannot hold half a surrogate pair
            whole = whole.encode(errors="backslashreplace" if self._values else "replace").decode()
        text = self._redacted(whole)
        if self._values:
            from activegraph_cli.log.packing import packed

            text = packed(text, self._values, fields if text == whole else None)
        self.write_stored_response(text, ctx)
        return whole

    def write_stored_response(self, payload: str, ctx: str | None) -> None:
        """Write a response whose payload is in its stored form already."""
        self._write(self._kind.response_type, payload, ctx, None, durable=True)

    def put_value(self, pieces: Iterable[bytes]) -> dict[str, object]:
        return self._session.values(self._run).put(pieces, self._run_writer.write_values)

    def _redacted(self, text: str) -> str:
        if not self._secrets:
            return text
        from activegraph_cli.redaction import in_json

        return in_json(text, self._secrets)

    def _write(self, type: str, payload: str, ctx: str | None, idem: str | None, durable: bool) -> Receipt:
        from activegraph_cli.log.draft import Draft

        draft = Draft(type, payload, "runtime", self.request_seq or None, ctx, idem, self._label)
        draft.req_hash = self._request_hash
        values = list(self._values.lacking(payload)) if self._values and has_references(payload) else []
        return self._run_writer.write_call_event(draft, values, durable)

    @property
    def _run_writer(self) -> RunWriter:
        """One writer for both events, since the `exec` that a new one would look for may be over by the second."""
        if self._opened is None:
            from activegraph_cli.write.run_writer import RunWriter  # a call that is served need not load the append

            self._opened = RunWriter(self._session, self._run, self._around)
        return self._opened
