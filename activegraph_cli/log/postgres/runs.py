"""The list of runs. A run's row has its status and last seq, and changes in the transaction that adds its events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import Error, NotFoundError, PurgedError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Raw, evaluate, parse
from activegraph_cli.log.erased_key import ERASED_KEY, ErasedKey
from activegraph_cli.log.model import END, NOTES_KEY, Run, new_run_ids, now_ms
from activegraph_cli.log.postgres.snapshots import PostgresSnapshots
from activegraph_cli.log.postgres.writer import CHANNEL
from activegraph_cli.log.run_record import RunRecord, forks_in_the_way

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator

    from activegraph_cli.log.postgres.locks import Locks
    from activegraph_cli.log.postgres.server import Server

_FAMILY = """
WITH RECURSIVE family AS (
  SELECT * FROM ag_runs WHERE run_id = %s UNION ALL SELECT r.* FROM family f JOIN ag_runs r ON {}
) SELECT rid, run_id, 0, coalesce(fork_seq, 0), status, last_seq FROM family ORDER BY rid {}"""
_ANCESTORS, _DESCENDANTS = _FAMILY.format("r.rid = f.parent_rid", "DESC"), _FAMILY.format("r.parent_rid = f.rid", "")
_ALONE = _FAMILY.format("false", "")
_PAGE = """
SELECT r.rid, r.last_seq, (SELECT ts_ms FROM ag_events e WHERE e.rid = r.rid AND e.seq = r.last_seq),
  r.run_id, p.run_id, r.fork_seq, r.goal, r.tags, r.env, r.status, r.started_ms, r.ended_ms,
  r.chain_seed
FROM ag_runs r LEFT JOIN ag_runs p ON p.rid = r.parent_rid
WHERE r.rid BETWEEN %s AND %s AND r.status = coalesce(%s, r.status) {} ORDER BY r.rid {} LIMIT 200"""
_INSERT = """
INSERT INTO ag_runs (
  run_id, parent_rid, fork_seq, goal, tags, env, status, started_ms, ended_ms, chain_seed, last_seq, chain, tag_hashes
) VALUES (%s, (SELECT rid FROM ag_runs WHERE run_id = %s), %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
ON CONFLICT (run_id) DO NOTHING RETURNING rid"""
_CLOSE = f"""
WITH closed AS (UPDATE ag_runs SET status = %s, ended_ms = %s WHERE rid = %s AND status = 'live')
SELECT pg_notify('{CHANNEL}', '')"""
# The row's lock keeps an erasure from passing between the test and the insert.
_SET_NOTES = """
INSERT INTO ag_config SELECT %s, %s FROM ag_runs WHERE rid = %s AND status <> 'purged' FOR SHARE
ON CONFLICT (key) DO UPDATE SET value = excluded.value"""
_ERASE = f"""
WITH marked AS (
  UPDATE ag_runs SET status = 'purged', goal = '', tags = '[]', tag_hashes = '{{}}', env = '{{}}', chain_seed = NULL,
    chain = NULL, ended_ms = coalesce(ended_ms, %s) WHERE rid = ANY(%s)
), counted AS (UPDATE ag_config SET value = (value::bigint + 1)::text WHERE key = 'erasures')
SELECT pg_notify('{CHANNEL}', '')"""
_LIVE_WITH_NOTE = """
SELECT run_id FROM ag_runs JOIN ag_config ON key = %s || rid WHERE status = 'live' AND strpos(value, %s) > 0
ORDER BY rid DESC"""
_ROWS = "SELECT * FROM unnest(%s::text[], %s::text[])"
_MAX_LINEAGES = 64


class PostgresRuns:
    """The `Runs` of a shared log."""

    def __init__(self, server: Server, locks: Locks) -> None:
        self._server = server
        self._lineages: dict[tuple[str, bool], list[tuple[int, str, int, int]]] = {}
        # Forks and snapshots share it, and an erasure takes it alone, so that none of those slips in.
        self._family_key = locks.key("families")
        self.snapshots = PostgresSnapshots(server, self._family_key)

    def get(self, run_id: str, alone: bool = False) -> Run:
        if not (lineage := self._lineages.get((run_id, alone))):
            family = self._family(_ALONE if alone else _ANCESTORS, run_id)
            if family[0][4] == "purged":
                raise PurgedError(f"run {run_id} was purged")
            lineage = [member[:4] for member in family]
            if not self._server.is_in_transaction:
                self._lineages = {} if len(self._lineages) >= _MAX_LINEAGES else self._lineages
                self._lineages[run_id, alone] = lineage
        return Run(lineage)

    def forget_lineages(self) -> None:
        """Only an erasure changes what `get` answers for a run that it has found."""
        self._lineages.clear()

    def status(self, run: Run) -> str:
        return self._server.value("SELECT status FROM ag_runs WHERE rid = %s", run.rid) or "purged"

    def labels(self, run: Run) -> tuple[str, str]:
        goal, tags = self._server.one("SELECT goal, tags FROM ag_runs WHERE rid = %s", run.rid)
        return goal, Raw(tags)

    def notes(self, rid: int) -> str | None:
        text: str | None = self._server.value("SELECT value FROM ag_config WHERE key = %s", f"{NOTES_KEY}{rid}")
        return text

    def set_notes(self, rid: int, text: str) -> None:
        self._server.run(_SET_NOTES, f"{NOTES_KEY}{rid}", text, rid)

    def live_with_note(self, text: str) -> list[str]:
        return [run_id for (run_id,) in self._server.rows(_LIVE_WITH_NOTE, NOTES_KEY, text)]

    def summaries(self, status: str | None, tag: str | None, newest_first: bool = False) -> Iterator[dict[str, Any]]:
        return map(_summary, self._listed(status, tag, newest_first))

    def require_key_intact(self, tag: str, digest: str) -> None:
        """Do nothing, since the server's pages are left to its own checksums."""

    def erased_key(self, digest: str) -> ErasedKey | None:
        row = self._server.one("SELECT key, value FROM ag_config WHERE key = %s", ERASED_KEY + digest)
        return ErasedKey.of_row(*row) if row else None

    def erased_keys(self) -> list[ErasedKey]:
        rows = self._server.rows("SELECT key, value FROM ag_config WHERE starts_with(key, %s)", ERASED_KEY)
        return [ErasedKey.of_row(*row) for row in rows]

    def remember_keys(self, keys: Collection[ErasedKey]) -> None:
        if keys:
            self._server.run(f"INSERT INTO ag_config {_ROWS} ON CONFLICT DO NOTHING", *_columns(keys))

    def forget_keys(self, keys: Collection[ErasedKey]) -> None:
        if keys:
            self._server.run(f"DELETE FROM ag_config WHERE (key, value) IN ({_ROWS})", *_columns(keys))

    def summary(self, run: Run) -> dict[str, Any]:
        return _summary(self._server.one(_PAGE.format("", ""), run.rid, run.rid, None))

    def entries(self) -> Iterator[RunRecord]:
        return (RunRecord(*row[3:]) for row in self._listed(None, None, False))

    def start(
        self, goal: str, tags: str, env: str, write_first_event: Callable[[Run], object], run_id: str | None = None
    ) -> Run:
        with self._server.transaction():
            run = self._insert_new(RunRecord("", None, None, goal, tags, env, "live", now_ms(), None, None), run_id)
            write_first_event(run)
        return run

    def fork(
        self, parent: Run, seq: int, goal: str, tags: str, env: str, chain_seed: bytes | None, close_parent: bool
    ) -> Run:
        with self._server.transaction():
            self._server.run("SELECT pg_advisory_xact_lock_shared(%s)", self._family_key)
            if self.status(parent) == "purged":
                raise PurgedError(f"run {parent.id} was purged")
            if close_parent:
                self.close(parent, "forked", now_ms())
            return self._insert_new(
                RunRecord("", parent.id, seq, goal, tags, env, "live", now_ms(), None, chain_seed), None
            )

    def adopt(self, entry: RunRecord) -> None:
        self._insert(entry)

    def close(self, run: Run, status: str, ended_ms: int) -> None:
        self._server.run(_CLOSE, status, ended_ms, run.rid)

    def record_end(self, run: Run) -> None:
        """Do nothing, since the append of `run.ended` has updated the run's row."""

    def erase(self, run_id: str, with_forks: bool, dry_run: bool, keys: Collection[ErasedKey] = ()) -> dict[str, int]:
        """Erase a run, and its forks if asked, and remember these keys. Returns how many events each run had."""
        self.forget_lineages()
        with self._server.transaction():
            self._server.run("SELECT pg_advisory_xact_lock(%s)", self._family_key)
            family = self._family(_DESCENDANTS, run_id)
            if not with_forks:
                forks_in_the_way(run_id, [member[1] for member in family[1:] if member[4] != "purged"])
            chosen = {member[0]: member[1] for member in family[: None if with_forks else 1]}
            if not dry_run:  # this waits for the writers, so the next statement sees all their rows
                self._server.run(_ERASE, now_ms(), list(chosen))
                self.remember_keys(keys)
                self.snapshots.erase(chosen)
                self._server.run("DELETE FROM ag_config WHERE key = ANY(%s)", [f"{NOTES_KEY}{rid}" for rid in chosen])
            source = (
                "SELECT rid FROM ag_events WHERE rid = %s"
                if dry_run
                else "DELETE FROM ag_events WHERE rid = %s RETURNING rid"
            )
            sql = f"WITH gone AS ({source}) SELECT count(*) FROM gone"
            return {name: self._server.value(sql, rid) for rid, name in chosen.items()}

    def _family(self, sql: str, run_id: str) -> list[tuple[int, str, int, int, str, int]]:
        if family := self._server.rows(sql, run_id):
            return family
        raise NotFoundError(f"no run {run_id} at {self._server.place}", hint="`active-graph runs` lists the runs")

    def _listed(self, status: str | None, tag: str | None, newest_first: bool) -> Iterator[tuple[Any, ...]]:
        low, high, tagged = 0, END, () if tag is None else ([sha3(tag.encode())],)
        sql = _PAGE.format("AND r.tag_hashes @> %s" * len(tagged), "DESC" * newest_first)
        while page := self._server.rows(sql, low, high, status, *tagged):
            low, high = (low, page[-1][0] - 1) if newest_first else (page[-1][0] + 1, high)
            yield from page

    def _insert_new(self, entry: RunRecord, wanted_id: str | None) -> Run:
        for run_id in new_run_ids(wanted_id):
            if self._insert(entry._replace(id=run_id)):
                return self.get(run_id)
        raise Error("no run id is free in this second; is the clock stuck?")

    def _insert(self, entry: RunRecord) -> bool:
        # A tag is found by the text that SQLite makes of it.
        texts = parse(evaluate("SELECT json_group_array(hex(CAST(value AS TEXT))) FROM json_each(?)", entry.tags)[0])
        hashes = [sha3(bytes.fromhex(text)) for text in texts]
        return bool(self._server.one(_INSERT, *entry, entry.fork_seq or 0, entry.chain_seed, hashes))


def _columns(keys: Collection[ErasedKey]) -> tuple[list[str], list[str]]:
    return [key.row[0] for key in keys], [key.row[1] for key in keys]


def _summary(row: tuple[Any, ...]) -> dict[str, Any]:
    entry = RunRecord(*row[3:])
    return entry.summary(None if entry.status == "purged" else row[1], row[2])
