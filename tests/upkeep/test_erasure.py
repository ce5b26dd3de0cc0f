import contextlib
import json

import pytest
from support.cli import created, ndjson
from support.stores import CATALOG, contents, damage, holding, segment, story

from activegraph_cli.db.driver import sqlite


@pytest.fixture(autouse=True)
def sound_afterwards(ag, request):
    yield
    if "damaged" not in request.node.name:
        ag("verify", "--all")


def test_nothing_is_left_of_a_run_whose_rows_were_moved_about(ag, store):
    store.environment["AG_SEG_MAX_BYTES"] = str(1 << 30)
    runs = {word: store("run-start", "--goal", word).json["run"] for word in ("first", "SECRET", "last")}
    for turn in range(20):
        for word, run in runs.items():
            store("emit-batch", "--run", run, stdin=ndjson(story(f"{word}{turn}", 8)))
    others = store.digests()
    del others[runs["SECRET"]]
    ag("graph", "--run", runs["SECRET"])
    for stale in ("seg-000001.db.tmp", f"ag-firing-{runs['SECRET']}-9.tmp"):
        (ag.store / stale).write_text("SECRET")
    follower = ag.spawn("events", "--follow", "--run", runs["first"], "--since", 640)
    follower.stdout.readline()
    purged = ag("purge", "--run", runs["SECRET"]).json
    assert (purged["purged_events"], purged["purged_blobs"] > 50, purged["mode"]) == (641, True, "physical")
    assert (holding(ag.store, "SECRET"), store.digests()) == ([], others)
    assert ag.sql(CATALOG, "SELECT status, goal, tags, env FROM runs WHERE rid = 2") == [("purged", "", "[]", "{}")]
    ag.emit("x.after", {}, "--run", runs["first"])
    assert json.loads(follower.stdout.readline())["type"] == "x.after"
    ag.emit("x.after", {}, "--run", runs["SECRET"], status=3)


def test_a_shared_blob_stays(ag, store):
    one, other = store.run("same"), store.run("same")
    assert ag("purge", "--run", one).json["purged_blobs"] == 0
    assert ag("purge", "--run", other).json["purged_blobs"] > 0


@pytest.mark.parametrize("name", [CATALOG, segment(1)])
def test_a_reader_in_the_way_is_exit_4_and_a_second_try_finishes(ag, store, name):
    run, live = store.run("SECRET"), store.run(end=False)
    with contextlib.closing(sqlite.connect(str(ag.store / name), isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sqlite_schema").fetchall()
        assert "not complete" in ag("purge", "--run", run, env={"AG_BUSY_TIMEOUT_S": "0.2"}, status=4).message
        ag("events", "--run", run, status=3)
        ag.emit("x.a", {}, "--run", live)
        reader.execute("COMMIT")
        ag("purge", "--run", run)
        assert ag.shell("grep -rla SECRET store", status=1).out == ""


def test_a_tombstone_says_how_to_remove_the_bytes(ag, store):
    run, other = store.run("SECRET"), store.run(fill=True)
    ag("maintain")
    every_column = "SELECT * FROM run_events WHERE rid = 2"
    before = ag("scan", every_column).out
    marked = ag("purge", "--run", run).json
    assert (marked["mode"], marked["bytes_remain"], holding(ag.store, "SECRET goal")) == (
        "tombstone",
        True,
        [segment(1)],
    )
    ag(*marked["hint"].split("`")[1].split()[1:])
    assert (holding(ag.store, "SECRET"), ag("scan", every_column).out) == ([], before)
    assert "bytes_remain" not in ag("purge", "--run", run).json
    ag("purge", "--run", other)
    assert (ag("maintain").json["dropped"], list(ag.store.glob("seg-000001*"))) == ([1], [])
    assert ag("run-start").json["rid"] == 3


def test_a_damaged_sealed_segment_gets_no_new_hash(ag, store):
    run = store.run()
    store.run("other", fill=True)
    ag("maintain")
    damage(ag.store / segment(1), "other goal")
    assert "hash" in ag("segment-rewrite", run, status=5).message
    ag("verify-files", status=1)


def test_a_family(ag, store):
    root = store.run("SECRET")
    other = store.run(fill=True)
    fork = store.run("SECRET", parent=(root, 4))
    leaf = store.run("SECRET", parent=(fork, 9), end=False)
    ag("seal")
    untouched = contents(ag.store)
    assert fork in ag("purge", "--run", root, status=2).message
    ag("segment-rewrite", root, status=2)
    plan = ag("purge", "--run", root, "--with-forks", "--dry-run").json["plan"]
    assert [(step["run"], step["events"]) for step in plan] == [(root, 14), (fork, 13), (leaf, 12)]
    assert contents(ag.store) == untouched
    assert ag("purge", "--run", root, "--with-forks").json["purged_events"] == 39
    assert (holding(ag.store, "SECRET"), list(store.digests())) == ([], [other])


def test_retention(ag, store):
    old = [store.run("SECRET"), store.run("SECRET")]
    root, tagged = store.run("root"), store.run("golden", fill=True)
    old.append(store.run("SECRET", fill=True))
    middle = store.run("middle", parent=(root, 3))
    live, last = store.run("live", parent=(middle, 5), end=False), store.run("last")
    ag.sql(CATALOG, "UPDATE runs SET started_ms = started_ms - 4e9, ended_ms = ended_ms - 4e9")
    recent = store.run("recent")
    ag("maintain")
    line = ["maintain", "--older-than", "30d", "--keep-last", 2, "--keep-tag", "golden", "--keep-tag", "other"]
    untouched, size = contents(ag.store), ag.size()
    plan = ag(*line, "--dry-run").json
    assert contents(ag.store) == untouched
    assert ag(*line).json | {"dry_run": True} == plan
    assert (plan["erased"], plan["dropped"]) == (old, [2])
    assert [(kept["run"], kept["needed_by"]) for kept in plan["kept"]] == [(root, live), (middle, live)]
    assert list(store.digests()) == [root, tagged, middle, live, last, recent]
    assert (holding(ag.store, "SECRET"), ag.size() < size - 270_000) == ([], True)
    sealed = (ag.store / segment(1)).stat()
    assert ag(*line).json["erased"] == []
    assert (ag.store / segment(1)).stat().st_ino == sealed.st_ino


def test_retention_rewrites_a_segment_once(ag, store, monkeypatch):
    from activegraph_cli.upkeep import file_copies

    for word in ("a", "b", "c"):
        store.run(word)
    store.run("keep", fill=True)
    ag("maintain")
    made, copy_events = [], file_copies.copy_events
    monkeypatch.setattr(file_copies, "copy_events", lambda *args: made.append(copy_events(*args)))
    assert len(store("maintain", "--older-than", "0s", "--keep-last", 1).json["erased"]) == 3
    assert len(made) == 1


@pytest.mark.parametrize("line", ["--older-than 30", "--older-than -1d", "--older-than 1.5d", "--keep-last 3"])
def test_a_bad_policy_erases_nothing(ag, store, line):
    run = store.run()
    ag("maintain", *line.split(), status=2)
    assert list(store.digests()) == [run]


def test_destructive_commands_never_read_a_silent_stdin(ag, store):
    run = store.run()
    ag.batch(created("a"), run=store.run(end=False))
    for line in ("backup copy", f"purge --run {run}", "maintain --older-than 0", "restore copy --force"):
        assert ag.spawn(*line.split()).wait(timeout=60) == 0
