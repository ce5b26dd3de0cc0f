"""Starting, forking and ending runs, and frames within them."""

from __future__ import annotations

import os
import sys

from activegraph_cli import __version__
from activegraph_cli.build_id import build_id
from activegraph_cli.db.driver import sqlite
from activegraph_cli.errors import BusyError, InvalidError, PurgedError, StorageError
from activegraph_cli.jsontext import Raw, dumps, fields_in, parse
from activegraph_cli.log.checksum import key_digests
from activegraph_cli.log.draft import Draft, check_size, parse_json
from activegraph_cli.log.model import APPROVAL_REQUIRED, CHAIN_START, not_live

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.session import Session
    from activegraph_cli.write.run_writer import RunWriter

MAX_LABEL_BYTES = 4096
ABANDONED = "nobody had touched it, so it was abandoned"


def _writer(session: Session, run: Run) -> RunWriter:
    from activegraph_cli.write.run_writer import RunWriter  # a fork writes no event, and need not load the append

    return RunWriter(session, run)


def _description(session: Session, goal: str, tags: str | None) -> tuple[str, str, str]:
    """A run's goal, tags and env."""
    check_size(goal, "goal", MAX_LABEL_BYTES)
    tags = "[]" if tags is None else parse_json(tags, "tags", list)[1]
    check_size(tags, "tags", MAX_LABEL_BYTES)
    goal, tags = parse(session.settings.redacted(dumps(goal))), session.settings.redacted(tags)
    system = os.uname()
    env = {
        "harness": __version__,
        "build": build_id(),
        "os": f"{system.sysname} {system.machine}",
        "sqlite": sqlite.sqlite_version,
        "python": sys.version.split()[0],
    }
    if keys := key_digests(tags):
        env["keys"] = keys
    return goal, tags, dumps(env)


def start(session: Session, goal: str, tags: str | None, run_id: str | None = None) -> Run:
    described = _description(session, goal, tags)
    started = Draft("run.started", dumps({"goal": goal}))
    return session.open_log(create=True).runs.start(
        *described, lambda run: _writer(session, run).write_runtime_event(started), run_id
    )


def start_for_script(session: Session, goal: str, tags: str | None) -> Run:
    """Start a run for `exec`. It is chained unless AG_CHAIN is 0, so that a resume can check every payload."""
    from activegraph_cli.log.append import Appender
    from activegraph_cli.log.spool import Spool

    log, described = session.open_log(create=True), _description(session, goal, tags)
    started = Spool(session.folder, [Draft("run.started", session.settings.redacted(dumps({"goal": goal})))])
    is_chained = session.environment.get("AG_CHAIN") != "0"
    return log.runs.start(
        *described, lambda run: Appender(log, run, session.folder, is_chained, session.warn).append(started)
    )


def start_as(session: Session, goal: str, tags: str, events: Spool) -> Run:
    """Start a run that has exactly these events, as an import does."""
    run = session.open_log(create=True).runs.start(
        *_description(session, goal, tags), lambda run: _writer(session, run).write_unjudged(events)
    )
    record_end(session, run)
    return run


def fork(session: Session, parent_id: str, seq: int, goal: str, tags: str | None, close_parent: bool) -> Run:
    described, log = _description(session, goal, tags), session.log
    try:
        parent = log.runs.get(parent_id)
        if seq > (head := log.events.head(parent)):
            raise InvalidError(f"seq must be from 0 to {head}, the last seq of {parent_id}, not {seq}")
        log.sync(parent)  # a fork must not outlive the events that it points at
        if seq:
            seed = log.events.at(parent, seq).chain
        else:
            seed = CHAIN_START if head and log.events.at(parent, head).chain else None
        child = log.runs.fork(parent, seq, *described, seed, close_parent)
    except PurgedError:
        raise InvalidError(f"run {parent_id} was purged, and cannot be forked") from None
    if log.events.last(parent, (APPROVAL_REQUIRED,)) > seq:  # going back is no way round an approval
        from activegraph_cli.write.rules import rules_of

        require_approvals(session, child, rules_of(session, parent).approvals)
    return child


def require_approvals(session: Session, run: Run, names: list[str]) -> None:
    """From now on, hold the run's tools that fit these patterns."""
    from activegraph_cli.write.rules import rules_of

    known = rules_of(session, run).approvals if names else []
    if new := [name for name in dict.fromkeys(names) if name not in known]:
        _writer(session, run).write_runtime_event(Draft(APPROVAL_REQUIRED, dumps({"names": new})))


def require_live(session: Session, run: Run) -> None:
    if (status := session.log.runs.status(run)) != "live":
        raise not_live(run, status)


def ending(status: str, reason: str = "") -> Draft:
    return Draft("run.ended", dumps({"status": status}), ctx=dumps({"reason": reason}) if reason else None)


def reason_for_end(log: Log, run: Run) -> str | None:
    seq = log.events.last(run, ("run.ended",))
    reason = fields_in(log.events.at(run, seq).ctx).get("reason") if seq > run.own.after else None
    return reason if type(reason) is str else None


def end(session: Session, run: Run, draft: Draft) -> bool:
    """End the run. Returns False inside a body, where the end takes effect only once the body has succeeded."""
    from activegraph_cli.log.spool import Spool

    try:
        return _writer(session, run).write_for_caller(Spool(session.folder, [draft])) is not None
    finally:
        record_end(session, run)


def record_end(session: Session, run: Run) -> None:
    """Copy a run's end from its log to the catalog. A failure is only a warning, since the log has the truth."""
    try:
        session.log.runs.record_end(run)
    except (BusyError, StorageError) as error:
        session.warn(f"the run has ended, and the catalog will say so later: {error}")


def open_frame(session: Session, run_id: str, parent: str | None) -> Receipt:
    ids = {"parent_frame": parent} if parent else {}
    return _writer(session, session.log.runs.get(run_id)).write_for_caller_now(
        Draft("frame.opened", dumps(ids), ids=ids)
    )


def close_frame(session: Session, run_id: str, frame: str, result: str | None) -> Receipt:
    result = "{}" if result is None else parse_json(result, "result")[1]
    check_size(result, "result", session.settings.max_payload, "AG_MAX_PAYLOAD sets the limit")
    draft = Draft("frame.closed", dumps({"frame": frame, "result": Raw(result)}), ids={"frame": frame})
    return _writer(session, session.log.runs.get(run_id)).write_for_caller_now(draft)
