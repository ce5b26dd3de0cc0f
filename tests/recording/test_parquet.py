"""`export --format parquet`, read back by DuckDB."""

import json
import os
import pty
import re
import sys

import pytest
from support.cli import ROOT, event, ndjson
from support.s3 import need_modules
from support.stores import segment

PARQUET = ("export", "--format", "parquet")
TOTALS, BY_MODEL = re.findall(r"^```sql\n(.*?)^```$", (ROOT / "docs" / "archive.md").read_text(), re.M | re.S)


@pytest.fixture
def query(ag, monkeypatch):
    need_modules("pyarrow", "duckdb")
    import duckdb

    monkeypatch.chdir(ag.cwd)
    # It would download any extension that it lacks.
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield lambda sql: connection.sql(sql).to_arrow_table().to_pylist()


@pytest.fixture
def fork(store):
    """In a store with a sealed segment, a purged run, and figures in each spelling that the log takes."""
    store("purge", "--run", store.run("gone"))
    root = store.run("root", fill=True)
    run = store.run("fork", parent=(store.run("middle", parent=(root, 9)), 12), end=False)
    odd = [{"estimated_cost_usd": "0.25", "dur_ms": "12", "usage": {"total_tokens": 2.6}}, {"usage": 3, "dur_ms": 1e3}]
    odd += [{"estimated_cost_usd": 2, "usage": {"input_tokens": "many", "output_tokens": 1 << 70}}]
    lines = [event("llm.responded", {"model": "odd", "n": (1 << 64) + 1}, ctx=ctx) for ctx in odd]
    store("emit-batch", "--run", run, stdin=ndjson(lines))
    store("fork", run, 3)
    store("maintain")
    return run


@pytest.mark.parametrize("whole", [True, False])
def test_the_docs_queries_give_the_totals_of_insights(store, query, fork, whole):
    scope = [] if whole else ["--run", fork]
    done, insights = store(*PARQUET, *scope, "-o", "events.parquet").json, store("insights", *scope).json
    assert query(TOTALS) == [
        pytest.approx({name: insights[name] for name in ("events", "cost_usd", "tokens", "dur_ms")})
    ]
    assert (done["events"], done["bytes"]) == (insights["events"], os.path.getsize("events.parquet"))
    for row, expected in zip(query(BY_MODEL), insights["by_model"], strict=True):
        assert row == pytest.approx({name: expected[name] for name in row})
    assert query("SELECT run, seq FROM 'events.parquet' GROUP BY ALL HAVING count(*) > 1") == []


def test_a_runs_rows_are_its_events_in_typed_columns(ag, store, query, fork):
    ag.shell("active-graph export --format parquet | cat >piped.parquet", env={"AG_RUN": fork})
    rows = query("SELECT *, epoch_ms(ts) AS ts_ms FROM 'piped.parquet'")
    events = store("events", "--run", fork).lines
    for row in rows:
        row |= {"payload": json.loads(row["payload"]), "ctx": json.loads(row["ctx"] or "null")}
    assert [{name: row[name] for name in events[0]} for row in rows] == events
    assert (len({row["run"] for row in rows}), rows[-1]["run"]) == (3, fork)
    types = {row["column_name"]: row["column_type"] for row in query("DESCRIBE FROM 'piped.parquet'")}
    assert [types[name] for name in ("cost_usd", "tokens", "dur_ms")] == ["DOUBLE", "BIGINT", "BIGINT"]
    assert store(*PARQUET, "--all", "-o", "all.parquet", AG_RUN=fork).json["events"] > len(rows)


def test_rows_are_written_in_bounded_groups(store, query, fork, monkeypatch):
    monkeypatch.setattr("activegraph_cli.recording.parquet._GROUP_BYTES", 1000)
    done = store(*PARQUET, "-o", "events.parquet").json
    (layout,) = query("SELECT num_rows, num_row_groups FROM parquet_file_metadata('events.parquet')")
    assert (layout["num_rows"], layout["num_row_groups"] > 4) == (done["events"], True)


def test_an_empty_store_gives_an_empty_table(store, query):
    store(*PARQUET, "-o", "events.parquet")
    assert query(TOTALS) == [{"events": 0, "cost_usd": 0, "tokens": 0, "dur_ms": 0}]


def test_a_failed_export_leaves_the_old_file_and_no_readable_stream(ag, store, query, fork):
    (ag.store / segment(1)).unlink()
    (ag.cwd / "events.parquet").write_text("old")
    store(*PARQUET, "-o", "events.parquet", status=5)
    ag.shell("active-graph export --format parquet >piped.parquet", status=5)
    assert sorted(os.listdir()) == ["events.parquet", "piped.parquet", "store"]
    assert (ag.cwd / "events.parquet").read_text() == "old"
    assert not (ag.cwd / "piped.parquet").read_bytes().endswith(b"PAR1")


def test_a_terminal_gets_no_binary(ag, run, query):
    ours, theirs = pty.openpty()
    process = ag.spawn(*PARQUET, stdout=theirs)
    assert (b"-o FILE" in process.communicate()[1], process.returncode) == (True, 2)
    os.close(ours), os.close(theirs)


def test_usage(ag, store, monkeypatch):
    run = store.run()
    store("export", status=2)
    store("export", "--all", status=2)
    store(*PARQUET, "--all", "--run", run, status=2)
    store("export", "--run", run, "-o", ag.cwd / "run.jsonl")
    assert (ag.cwd / "run.jsonl").read_text() == store("export", "--run", run).out
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert 'pip install ".[parquet]"' in store(*PARQUET, status=2).message
