"""The upkeep that applies to a log on PostgreSQL."""

from __future__ import annotations

from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from activegraph_cli.db import scratch
from activegraph_cli.errors import UNREADABLE, DamagedError, Error, InvalidError, require_extra
from activegraph_cli.log.model import CHAIN_START
from activegraph_cli.log.verify import FAULTS, first_fault, writer_of
from activegraph_cli.resume.run_names import free_keys_of
from activegraph_cli.snapshots.kept import snapshot_problems
from activegraph_cli.steps.notes import notes_of
from activegraph_cli.upkeep import retention
from activegraph_cli.upkeep.projection_audit import projection_problems

if TYPE_CHECKING:
    from activegraph_cli.log.erased_key import ErasedKey
    from activegraph_cli.log.postgres.backend import PostgresLog
    from activegraph_cli.session import Session


def _log(session: Session) -> PostgresLog:
    log = session.log  # first, since it says what to install
    from activegraph_cli.log.postgres.backend import PostgresLog

    assert isinstance(log, PostgresLog)
    return log


def purge_shared(session: Session, run_id: str, with_forks: bool, dry_run: bool) -> dict[str, object]:
    counts = _log(session).runs.erase(run_id, with_forks, dry_run)
    if dry_run:
        plan = [{"run": name, "segment": None, "events": count, "mode": "physical"} for name, count in counts.items()]
        return {"run": run_id, "dry_run": True, "mode": "physical", "plan": plan}
    free_keys_of(session.log, counts)
    session.begin(session.environment, session.caller, session.folder)  # which drops this host's projection
    result: dict[str, object] = {
        "run": run_id,
        "purged_events": sum(counts.values()),
        "purged_blobs": 0,
        "mode": "physical",
    }
    hint = "the server keeps deleted rows until VACUUM FULL, and in its WAL and backups"
    return result | ({"runs": list(counts)} if with_forks else {}) | {"bytes_remain": True, "hint": hint}


def maintain_shared(session: Session, policy: retention.RetentionRules | None, dry_run: bool) -> dict[str, object]:
    result: dict[str, object] = {"sealed": [], "dropped": [], "rolled_over": False, "failed_runs": []}
    if policy:
        log = _log(session)
        plan, erased = retention.plan(log, policy), list[str]()
        keys: dict[str, list[ErasedKey]] = {run_id: [] for run_id in plan.erased}
        for key in plan.keys:
            keys[key.run_id].append(key)
        for run_id in reversed(plan.erased):
            with suppress(InvalidError):  # it has been forked since
                erased += [run_id] if dry_run else log.runs.erase(run_id, False, False, keys[run_id])
        session.begin(session.environment, session.caller, session.folder)  # which drops this host's projection
        result |= {"erased": erased[::-1], "kept": plan.kept}
    if not dry_run:
        scratch.remove_abandoned(session.folder)
    return result | ({"dry_run": True} if dry_run else {})


def verify_runs(session: Session, require_chain: bool) -> dict[str, object]:
    log, problems, runs, events = session.log, list[dict[str, object]](), 0, 0
    for entry in log.runs.entries():
        if entry.status != "purged":
            run, after = log.runs.get(entry.id, alone=True), entry.fork_seq or 0
            runs, events = runs + 1, events + log.events.head(run) - after
            seeds = (
                (log.events.at(writer_of(log, entry.id, after), after).chain if after else None) or CHAIN_START,
                entry.chain_seed or CHAIN_START,
            )
            try:
                notes_of(log, run)
            except (DamagedError, *UNREADABLE):
                problems.append({"run": run.id, "kind": "catalog", "message": f"the notes of run {run.id} are damaged"})
            problems += snapshot_problems(log, run)
            chain = "required" if require_chain else "optional"
            if fault := first_fault(log, run, session.caller.progress, chain, after, seeds):
                message = f"run {run.id}: seq {fault[0]} {FAULTS[fault[1]]}"
                problems.append({"run": run.id, "seq": fault[0], "kind": fault[1], "message": message})
    problems += projection_problems(session)
    result: dict[str, object] = {
        "ok": not problems,
        "segments": 0,
        "runs": runs,
        "events": events,
        "problems": problems,
    }
    if problems:
        raise Error(str(problems[0]["message"]), result=result)
    return result


def with_server(session: Session, report: dict[str, Any]) -> dict[str, Any]:
    """Add the server's state to `doctor`'s report.

    The log is not opened, since that would create the tables and this host's files.
    """
    found, has_store = None, False
    try:
        require_extra("postgres", "psycopg")
        from activegraph_cli.log.postgres import schema
        from activegraph_cli.log.postgres.server import Server

        with closing(Server(session.settings.url, session.settings)) as server:
            found = {"place": server.place, "version": server.value("SHOW server_version")}
            problems = [] if server.value("SHOW fsync") == "on" else ["the server has fsync off, and may lose events"]
            if has_store := schema.exists(server):
                schema.open_config(server)
            else:
                schema.require_creatable(server)
    except Error as error:
        problems = [error.message]
    problems = report["problems"] + problems
    return report | {"ok": not problems, "store": has_store, "postgres": found, "problems": problems}
