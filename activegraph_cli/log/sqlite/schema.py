"""The tables of format version 3, and creating a store that has them."""

from __future__ import annotations

import os

from activegraph_cli import __version__
from activegraph_cli.db import layout
from activegraph_cli.db.create import create_file, lay_out
from activegraph_cli.db.database import Database
from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import StorageError
from activegraph_cli.log.model import FIRST_UNLISTED_TID, TYPE_IDS, now_ms
from activegraph_cli.log.sqlite.fingerprint import FORMAT_VERSION, USERS_SCHEMA, fingerprint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_NOW_MS = "(CAST(unixepoch('subsec') * 1000 AS INTEGER))"


def _digest(column: str) -> str:
    return f"{column} BLOB CHECK ({column} IS NULL OR length({column}) = 32)"


BEHAVIORS_TABLE = f"""CREATE TABLE behaviors (
  bid INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  on_type TEXT NOT NULL,
  pattern TEXT NOT NULL DEFAULT '',
  where_expr TEXT NOT NULL DEFAULT '',
  absent TEXT NOT NULL DEFAULT '',
  argv TEXT NOT NULL CHECK (json_valid(argv) AND json_type(argv) = 'array'),
  enabled INTEGER NOT NULL DEFAULT 1 CHECK (enabled IN (0, 1)),
  created_ms INTEGER NOT NULL DEFAULT {_NOW_MS}
) STRICT"""

CATALOG = (
    f"""CREATE TABLE segments (
  seg_id INTEGER PRIMARY KEY,
  path TEXT NOT NULL,
  state TEXT NOT NULL DEFAULT 'active'
    CHECK (state IN ('active', 'draining', 'sealing', 'sealed', 'archived', 'quarantined', 'dropped')),
  created_ms INTEGER NOT NULL,
  sealed_ms INTEGER,
  size_bytes INTEGER,
  {_digest("file_sha3")},
  run_count INTEGER,
  event_count INTEGER
) STRICT""",
    f"""CREATE TABLE runs (
  rid INTEGER PRIMARY KEY AUTOINCREMENT,
  run_id TEXT NOT NULL UNIQUE,
  seg_id INTEGER NOT NULL REFERENCES segments (seg_id),
  parent_rid INTEGER REFERENCES runs (rid) ON DELETE RESTRICT,
  fork_seq INTEGER CHECK (fork_seq IS NULL OR fork_seq >= 0),
  goal TEXT NOT NULL DEFAULT '',
  status TEXT NOT NULL DEFAULT 'live' CHECK (status IN ('live', 'done', 'failed', 'forked', 'purged')),
  started_ms INTEGER NOT NULL DEFAULT {_NOW_MS},
  ended_ms INTEGER CHECK (ended_ms IS NULL OR ended_ms >= started_ms),
  env ANY NOT NULL DEFAULT '{{}}' CHECK (json_valid(env, 6)),
  tags ANY NOT NULL DEFAULT '[]' CHECK (json_valid(tags, 6)),
  {_digest("chain_seed")},
  CHECK ((parent_rid IS NULL) = (fork_seq IS NULL))
) STRICT""",
    "CREATE INDEX idx_runs_parent ON runs (parent_rid) WHERE parent_rid IS NOT NULL",
    "CREATE INDEX idx_runs_seg ON runs (seg_id, status)",
    "CREATE TABLE event_types (tid INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE) STRICT",
    "CREATE TABLE actors (aid INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE) STRICT",
    """CREATE TABLE seg_stats (
  seg_id INTEGER NOT NULL,
  dim TEXT NOT NULL,
  key TEXT NOT NULL,
  n INTEGER NOT NULL,
  cost_usd REAL,
  tokens INTEGER,
  dur_ms_sum INTEGER,
  PRIMARY KEY (seg_id, dim, key)
) STRICT, WITHOUT ROWID""",
    "CREATE TABLE config (key TEXT PRIMARY KEY, value ANY) STRICT, WITHOUT ROWID",
    BEHAVIORS_TABLE,
)

SEGMENT = (
    f"""CREATE TABLE run_events (
  rid INTEGER NOT NULL,
  seq INTEGER NOT NULL CHECK (seq >= 1),
  tid INTEGER NOT NULL,
  aid INTEGER NOT NULL,
  caused_by INTEGER CHECK (caused_by IS NULL OR (caused_by >= 1 AND caused_by < seq)),
  payload ANY CHECK (payload IS NULL OR json_valid(payload, 6)),
  {_digest("body_ref")},
  ctx ANY CHECK (ctx IS NULL OR json_valid(ctx, 6)),
  {_digest("hash")},
  {_digest("chain")},
  idem TEXT,
  tool_name TEXT,
  model TEXT,
  {_digest("req_hash")},
  obj_kind TEXT,
  obj_n INTEGER CHECK (obj_n IS NULL OR obj_n >= 1),
  ts_ms INTEGER NOT NULL DEFAULT {_NOW_MS},
  cost_usd REAL GENERATED ALWAYS AS (ctx ->> '$.estimated_cost_usd') VIRTUAL,
  tokens_total INTEGER GENERATED ALWAYS AS (ctx ->> '$.usage.total_tokens') VIRTUAL,
  dur_ms INTEGER GENERATED ALWAYS AS (ctx ->> '$.dur_ms') VIRTUAL,
  PRIMARY KEY (rid, seq),
  CHECK ((payload IS NULL) <> (body_ref IS NULL))
) STRICT, WITHOUT ROWID""",
    """CREATE TABLE blobs (
  hash BLOB PRIMARY KEY CHECK (length(hash) = 32),
  sz INTEGER NOT NULL,
  body BLOB NOT NULL
) STRICT, WITHOUT ROWID""",
    "CREATE INDEX idx_re_type ON run_events (rid, tid)",
    "CREATE INDEX idx_re_caused ON run_events (rid, caused_by) WHERE caused_by IS NOT NULL",
    "CREATE INDEX idx_re_objn ON run_events (rid, obj_kind, obj_n) WHERE obj_n IS NOT NULL",
    "CREATE UNIQUE INDEX idx_re_idem ON run_events (rid, idem) WHERE idem IS NOT NULL",
    "CREATE INDEX idx_re_hash ON run_events (hash, tid) WHERE tid IN (7,9)",
    "CREATE INDEX idx_re_reqhash ON run_events (req_hash, tid) WHERE tid IN (7,9)",
    "CREATE INDEX idx_re_model ON run_events (model, tid) WHERE tid IN (6,7)",
    "CREATE INDEX idx_re_tool ON run_events (tool_name, tid) WHERE tid IN (8,9)",
)


def statements_of(database: Database) -> list[str]:
    return [sql for (sql,) in database.rows(f"SELECT sql {USERS_SCHEMA} ORDER BY type <> 'table', rowid")]


def list_segment(catalog: Database, folder: str, seg_id: int) -> None:
    row = (seg_id, layout.recorded_path(folder, seg_id), now_ms())
    catalog.run("INSERT INTO segments (seg_id, path, created_ms) VALUES (?, ?, ?)", *row)


def holds_events(path: str) -> bool:
    if layout.inode(path) is None:
        return False
    with Database(path) as segment:
        return bool(segment.one("SELECT 1 FROM run_events LIMIT 1"))


def fill_catalog(catalog: Database, folder: str, segment_fingerprint: str) -> None:
    catalog.run_many(
        "INSERT INTO event_types (name, tid) VALUES (?, ?)",
        [item for item in TYPE_IDS.items() if item[1] < FIRST_UNLISTED_TID],
    )
    catalog.run("INSERT INTO actors VALUES (1, 'runtime'), (2, 'user'), (3, 'llm')")
    list_segment(catalog, folder, 1)
    config = {
        "ag_version": __version__,
        "created_ms": now_ms(),
        "file_hash_algo": "sha256",
        "catalog_schema_sha3": fingerprint(catalog),
        "segment_schema_sha3": segment_fingerprint,
    }
    catalog.run_many("INSERT INTO config VALUES (?, ?)", config.items())


def create_store(folder: str, busy_timeout_s: float, warn: Callable[[str], None]) -> None:
    """Create a store, even from many processes at once. The catalog comes last, since it makes a folder a store."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    layout.admit(folder, warn)
    with FileLock(folder, 0, busy_timeout_s):
        if layout.holds_store(folder):
            return
        refuse_orphaned_segments(folder)
        made = create_file(os.path.join(folder, layout.segment_name(1)), SEGMENT, FORMAT_VERSION, fingerprint)
        catalog_path = os.path.join(folder, layout.CATALOG)
        create_file(catalog_path, CATALOG, FORMAT_VERSION, lambda new: fill_catalog(new, folder, made))
        layout.sync(os.path.dirname(folder))


def refuse_orphaned_segments(folder: str) -> None:
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        # The store is looked for last, since another process may just have made it.
        if layout.segment_number(name) and holds_events(os.path.join(folder, name)) and not layout.holds_store(folder):
            raise StorageError(
                f"cannot open {os.path.join(folder, layout.CATALOG)}: it is missing, and {name} holds events",
                hint="put the catalog back, or choose another folder",
            )


def empty_store() -> tuple[Database, Database]:
    """A catalog and a segment in memory, which answer for a store that does not exist."""
    catalog, segment = Database("catalog", "mode=memory"), Database("segment", "mode=memory")
    lay_out(catalog, CATALOG, FORMAT_VERSION)
    lay_out(segment, SEGMENT, FORMAT_VERSION)
    fill_catalog(catalog, "", "")
    return catalog, segment
