"""Reading the reference runtime's JSONL traces, the lines of its event sink, and its SQLite stores."""

from __future__ import annotations

import os
import re
import shutil
from typing import TYPE_CHECKING, Any

from activegraph_cli.db import scratch
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import Pairs, dumps, extract, parse
from activegraph_cli.log import validate
from activegraph_cli.log.draft import parse_json
from activegraph_cli.log.model import LABEL_FIELDS
from activegraph_cli.recording.activegraph_graph import GraphEvents
from activegraph_cli.recording.foreign import ForeignRun, epoch_ms
from activegraph_cli.recording.source import Source

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from activegraph_cli.jsontext.decode import Read
    from activegraph_cli.session import Session

_SHARED_TYPES = {
    "goal.created",
    "pack.loaded",
    "finding.recorded",
    "behavior.started",
    "behavior.completed",
    *LABEL_FIELDS,
}
_COLUMNS = ("id", "type", "actor", "caused_by", "frame_id", "timestamp")
_CHUNK_BYTES = 1 << 20


def read_trace(session: Session, records: Iterable[tuple[int, Mapping[str, Any], str]]) -> Source:
    run = _TranslatedRun(session)
    for line, fields, payload in records:
        try:
            run.add(fields, payload)
        except InvalidError as error:
            raise error.on_line(line) from None
    return run.source


def read_sink(session: Session, records: Iterable[tuple[int, Mapping[str, Any], str]]) -> list[Source]:
    """Read the lines of a `JSONLEventSink`, each with its text. Several runs may share one, and be sent to it again."""
    runs: dict[str, _TranslatedRun] = {}
    for line, fields, text in records:
        try:
            if not (isinstance(fields.get("context"), Pairs) and isinstance(fields.get("event"), Pairs)):
                raise InvalidError("expecting an object with a context and an event")
            run_id, event = (
                validate.text(dict(fields["context"]).get("run_id"), "context.run_id"),
                dict(fields["event"]),
            )
            if run_id not in runs:
                runs[run_id] = _TranslatedRun(session, {"source_run": run_id})
                runs[run_id].source.tags = session.settings.redacted(dumps([f"reference:{run_id}"]))
            if not runs[run_id].has(event.get("id")):
                runs[run_id].add(event, extract([text], "$.event.payload")[0][0])
        except InvalidError as error:
            raise error.on_line(line) from None
    return [run.source for run in runs.values()]


def read_store(session: Session, read: Read, path: str | None) -> list[Source]:
    """Read each run of a store. A copy is opened, since opening the store itself could change it.

    In their stores a fork holds its own copy of what it inherits, so each run is read by itself.
    """
    with scratch.folder() as folder:
        with open(copy := os.path.join(folder, "store.db"), "wb") as file:
            file.writelines(iter(lambda: read(_CHUNK_BYTES), b""))
        if path and os.path.exists(path + "-wal"):
            shutil.copyfile(path + "-wal", copy + "-wal")
        store = sqlite.connect(copy)
        try:
            store.execute("PRAGMA trusted_schema = OFF")
            return _runs_in(session, store)
        except sqlite.Error as cause:
            raise InvalidError(f"this is not a whole store of the reference runtime: {cause}") from None
        finally:
            store.close()


def _runs_in(session: Session, store: sqlite.Connection) -> list[Source]:
    version = store.execute("SELECT value FROM meta WHERE key = 'schema_version'").fetchone()
    if version is None or str(version[0]) != "1":
        raise InvalidError(f"the store's schema_version is {version and version[0]}, and only 1 is known")
    has_archive = store.execute("SELECT 1 FROM sqlite_schema WHERE name = 'events_archive'").fetchone()
    tables = ("events_archive", "events") if has_archive else ("events",)
    events = " UNION ALL ".join(
        f"SELECT {', '.join(_COLUMNS)}, payload, seq FROM {t} WHERE run_id = ?1" for t in tables
    )
    sources = []
    for run_id, parent in store.execute("SELECT run_id, parent_run_id FROM runs ORDER BY rowid").fetchall():
        run = _TranslatedRun(session, {"source_run": str(run_id), "source_parent": parent})
        run.source.tags = session.settings.redacted(dumps([f"reference:{run_id}"]))
        for *values, payload, _ in store.execute(f"{events} ORDER BY seq", (run_id,)):
            try:
                run.add(dict(zip(_COLUMNS, values, strict=True)), parse_json(str(payload), "payload")[1])
            except InvalidError as error:
                raise error.at(f"run {quoted(run_id)}, event {quoted(values[0])}") from None
        sources.append(run.source)
    if not sources:
        raise InvalidError("the store holds no run")
    return sources


class _TranslatedRun(ForeignRun):
    """One run that is being translated: a `run.started`, and then one event for each of theirs.

    An event's ctx keeps its old id, and any name that had to change.
    """

    def __init__(self, session: Session, origin: dict[str, object] | None = None) -> None:
        super().__init__(session, origin)
        self._graph = GraphEvents()
        self._seqs: dict[object, int] = {}

    def has(self, event_id: object) -> bool:
        return str(event_id) in self._seqs

    def add(self, fields: Mapping[str, Any], payload: str | None) -> None:
        event_id, their_type = validate.text(fields.get("id"), "id"), validate.text(fields.get("type"), "type")
        if not payload or payload[0] != "{":
            raise InvalidError("payload must be a JSON object")
        payload = self.source.redacted(payload)
        theirs, ts_ms = dict(parse(payload)), epoch_ms(fields.get("timestamp"))
        if not self._seqs:
            self._start(their_type, theirs, ts_ms)
        type, payload = self._graph.translated(their_type, payload) or (_type_for(their_type), payload)
        if type.startswith("tool.") and "name" not in theirs and "tool" in theirs:
            payload = f'{{"name":{dumps(theirs["tool"])},{payload[1:]}'
        actor = _fitted(str(fields.get("actor") or "runtime"), "a-z0-9_:.-", 64)
        ctx = {"id": event_id, "frame_id": fields.get("frame_id"), "type": their_type if their_type != type else None}
        ctx |= {"actor": fields.get("actor") if fields.get("actor") != actor else None} | _figures(type, theirs)
        ctx_text = (
            dumps({name: value for name, value in ctx.items() if value is not None}).encode(errors="replace").decode()
        )
        cause = self._seqs.get(str(fields.get("caused_by")))
        self._seqs[event_id] = self.put(type, actor, cause, ts_ms, self.source.redacted(ctx_text), payload)

    def _start(self, their_type: str, theirs: Mapping[str, Any], ts_ms: int) -> None:
        if their_type == "runtime.snapshot":
            raise InvalidError(
                "this run was compacted, and its first events are not here", hint="import its SQLite store"
            )
        goal = theirs.get("goal") if their_type == "goal.created" else None
        self.start(str(goal) if validate.is_text(goal) else "", ts_ms)


def _type_for(theirs: str) -> str:
    return theirs if theirs in _SHARED_TYPES else "x." + _fitted(theirs.removeprefix("x."), "a-z0-9_.", 63)


def _fitted(name: str, allowed: str, longest: int) -> str:
    fitted = re.sub(f"[^{allowed}]", "_", name.lower())
    return (fitted if re.match("[a-z]", fitted) else f"n{fitted}")[:longest]


def _figures(type: str, theirs: Mapping[str, Any]) -> dict[str, Any]:
    def figure(name: str) -> float | None:
        value = theirs.get(name)
        try:
            return float(value) if isinstance(value, str) and 0 <= float(value) < 1e12 else None
        except ValueError:
            return None

    if type not in ("llm.responded", "tool.responded"):
        return {}
    tokens = [count for count in map(figure, ("input_tokens", "output_tokens")) if count is not None]
    latency_s = figure("latency_seconds")
    return {
        "estimated_cost_usd": figure("cost_usd"),
        "usage": Pairs([("total_tokens", round(sum(tokens)))]) if tokens else None,
        "dur_ms": None if latency_s is None else round(1000 * latency_s),
    }
