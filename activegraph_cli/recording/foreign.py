"""A run that is put together from another tool's file, event by event."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.log import validate
from activegraph_cli.recording.lines import Lines
from activegraph_cli.recording.source import Source

if TYPE_CHECKING:
    from activegraph_cli.session import Session

_MAX_GOAL_CHARS = 1000


class ForeignRun:
    """Gives each event its seq and its hashes, and adds it to `source`."""

    def __init__(self, session: Session, origin: dict[str, object] | None = None) -> None:
        self.source = Source(session, origin)
        self._lines = Lines()
        self._hashes: dict[int | None, bytes | None] = {}

    def start(self, goal: str, ts_ms: int) -> None:
        self.source.goal = goal[:_MAX_GOAL_CHARS].replace("\0", "").encode(errors="replace").decode()
        self.put("run.started", "runtime", None, ts_ms, None, dumps({"goal": self.source.goal}))

    def put(
        self,
        type: str,
        actor: str,
        cause: int | None,
        ts_ms: int,
        ctx: str | None,
        payload: str,
        idem: str | None = None,
    ) -> int:
        event = self._lines.usual(type, actor, cause, ts_ms, idem, ctx, payload)
        if type.endswith(".responded") and event.hash:
            event = event._replace(req_hash=self._hashes.get(cause))
        if event.hash:
            self._hashes[event.seq] = event.hash
        self._lines.note(event)
        self.source.add(event, dict(parse(payload)))
        return event.seq


def epoch_ms(timestamp: object) -> int:
    try:
        moment = datetime.fromisoformat(str(timestamp)) if timestamp else datetime.fromtimestamp(0, UTC)
    except ValueError:
        raise validate.refuse("timestamp", "a time in ISO 8601", timestamp) from None
    return max(0, round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))
