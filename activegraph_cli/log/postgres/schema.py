"""The tables, which go into the first schema of the connection's search path. JSON is text: jsonb would reorder it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.errors import SchemaError, UnauthorizedError

if TYPE_CHECKING:
    from activegraph_cli.log.postgres.server import Server

FORMAT = "1"
IS_RESPONSE = "type IN ('llm.responded', 'tool.responded')"
# This spelling makes a query use the index by type, where the planner might prefer to filter the primary key.
TYPED_SEQ = "(seq + 0)"
_TABLES = f"""
CREATE TABLE ag_runs (
  rid bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  run_id text NOT NULL UNIQUE,
  parent_rid bigint REFERENCES ag_runs,
  fork_seq bigint,
  goal text NOT NULL,
  tags text NOT NULL,
  tag_hashes bytea[] NOT NULL,
  env text NOT NULL,
  status text NOT NULL,
  started_ms bigint NOT NULL,
  ended_ms bigint,
  chain_seed bytea,
  last_seq bigint NOT NULL,
  chain bytea
) WITH (fillfactor = 50);
CREATE INDEX ag_runs_by_parent ON ag_runs (parent_rid) WHERE parent_rid IS NOT NULL;
CREATE INDEX ag_runs_by_tag ON ag_runs USING gin (tag_hashes);
CREATE TABLE ag_events (
  rid bigint NOT NULL,
  seq bigint NOT NULL,
  ts_ms bigint NOT NULL,
  caused_by bigint,
  type text COLLATE "C" NOT NULL,
  actor text NOT NULL,
  payload text NOT NULL,
  ctx text,
  idem text COLLATE "C",
  model text,
  tool text,
  hash bytea,
  req_hash bytea,
  chain bytea,
  body_hash bytea,
  obj_kind text COLLATE "C",
  obj_n bigint,
  cost_usd double precision,
  tokens bigint,
  dur_ms bigint,
  PRIMARY KEY (rid, seq)
);
CREATE INDEX ag_events_by_type ON ag_events (rid, type, {TYPED_SEQ});
CREATE INDEX ag_events_by_id ON ag_events (rid, obj_kind, obj_n, {TYPED_SEQ}) WHERE obj_n IS NOT NULL;
CREATE UNIQUE INDEX ag_events_by_key ON ag_events (rid, idem) WHERE idem IS NOT NULL;
CREATE INDEX ag_responses_by_cause ON ag_events (rid, caused_by, {TYPED_SEQ}) WHERE {IS_RESPONSE};
CREATE INDEX ag_responses_by_request ON ag_events (req_hash, rid, {TYPED_SEQ}) WHERE {IS_RESPONSE};
CREATE INDEX ag_responses_by_hash ON ag_events (hash, rid, {TYPED_SEQ}) WHERE {IS_RESPONSE};
CREATE TABLE ag_behaviors (
  name text COLLATE "C" PRIMARY KEY,
  on_type text NOT NULL,
  pattern text NOT NULL,
  where_expr text NOT NULL,
  absent text NOT NULL,
  argv text NOT NULL,
  enabled integer NOT NULL
);
CREATE TABLE ag_config (key text PRIMARY KEY, value text NOT NULL)"""
_EXISTS = "SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = current_schema() AND tablename = 'ag_config'"


def exists(server: Server) -> bool:
    return bool(server.one(_EXISTS))


def open_config(server: Server) -> dict[str, str]:
    """Read the store's config, after creating the tables if they are not there."""
    if not exists(server):
        with server.transaction():
            server.run("SELECT pg_advisory_xact_lock(hashtext('active-graph'), 0)")
            if not exists(server):
                _create(server)
    config = read_config(server)
    if config.get("format") != FORMAT:
        found = config.get("format")
        raise SchemaError(f"the store at {server.place} has the format {found}, and this release knows {FORMAT}")
    return config


def read_config(server: Server) -> dict[str, str]:
    return dict(server.rows("SELECT key, value FROM ag_config WHERE key IN ('format', 'identity', 'erasures')"))


def require_creatable(server: Server) -> None:
    if (encoding := server.value("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise SchemaError(f"the database at {server.place} is in {encoding}, and cannot hold all of Unicode")
    if server.value("SELECT current_schema()") is None:
        path = server.value("SHOW search_path")
        raise UnauthorizedError(
            f"this role finds no store at {server.place}: the schema {path} does not exist, or it may not use it",
            hint="CREATE SCHEMA makes one; the role needs USAGE on it, and at first CREATE",
        )
    if not server.value("SELECT has_schema_privilege(current_schema(), 'CREATE')"):
        raise UnauthorizedError(
            f"this role finds no store at {server.place}, and may not create one",
            hint="the role needs USAGE on the first schema of its search path, and at first CREATE",
        )


def _create(server: Server) -> None:
    require_creatable(server)
    server.run(_TABLES)
    sql = "INSERT INTO ag_config VALUES ('format', %s), ('identity', %s), ('erasures', '0')"
    server.run(sql, FORMAT, os.urandom(12).hex())
