import fcntl
import hashlib
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import created, event, limited, ndjson, until
from support.scale import sized
from support.stores import CATALOG, contents, damage, downgrade, segment


def states(ag):
    return [state for (state,) in ag.sql(CATALOG, "SELECT state FROM segments")]


def test_a_sealed_segment_is_one_compact_hashed_file(ag, store):
    run = store.run(fill=True)
    before = ag.events("--run", run)
    live = store.run(end=False)
    assert states(ag) == ["draining", "active"]
    assert ag("seal").json == ag("seal", "--seg", 1).json == {"sealed": [1]}
    (path,) = ag.store.glob("seg-000001*")
    data = path.read_bytes()
    assert (path.stat().st_mode & 0o777, data[18:20]) == (0o400, b"\1\1")
    assert ag.sql(CATALOG, "SELECT file_sha3, size_bytes, run_count, event_count FROM segments")[0] == (
        *(hashlib.sha256(data).digest(), len(data), 1, len(before)),
    )
    assert ag.events("--run", run) == before
    assert ag.emit("x.a", {}, "--run", live).json["seq"] == 14
    assert [*ag.store.glob("seg-000001*")] == [path]


def test_what_cannot_be_sealed(ag, store):
    live = store.run(end=False, fill=True)
    store.run()
    assert live in ag("seal", "--seg", 1, status=2).message
    assert "active" in ag("seal", "--seg", 2, status=2).message
    ag("seal", "--seg", 9, status=2)
    ag("seal", "--seg", 1, "--all", status=2)
    assert ag("maintain").json["sealed"] == []


def test_maintain_mends_the_catalog_and_fails_only_runs_that_never_started(ag, store):
    ended, idle, unstarted = store.run(), store.run(end=False), ag.start()
    fork = ag.fork(idle, 2)
    store.run(fill=True)
    ag.sql(CATALOG, "UPDATE runs SET status = 'live', ended_ms = NULL WHERE run_id = ?", ended)
    ag.sql(segment(1), "DELETE FROM run_events WHERE rid = 3")
    assert ag("maintain").json == {"sealed": [], "dropped": [], "rolled_over": True, "failed_runs": []}
    assert ag("maintain", env={"AG_RUN_GRACE_S": "0"}).json["failed_runs"] == [unstarted]
    listed = dict(ag.sql(CATALOG, "SELECT run_id, status FROM runs"))
    assert [listed[run] for run in (ended, idle, fork, unstarted)] == ["done", "live", "live", "failed"]
    ag("verify", "--all")


def test_maintain_rotates_the_access_log_and_keeps_three(ag, run):
    for n in range(5):
        (ag.store / "ag-access.log").write_text(f"log {n}")
        done = ag("maintain", "--quiet", env={"AG_ACCESS_LOG_MAX": "3"})
        assert done.out + done.err == ""
    assert [path.read_text() for path in sorted(ag.store.glob("ag-access*"))] == ["log 4", "log 3", "log 2"]


def test_overlapping_jobs_seal_each_segment_once(ag, store):
    for _ in range(5):
        store.run(fill=True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: ag("maintain").json["sealed"], range(4)))
    assert sorted(n for sealed in results for n in sealed) == [1, 2, 3, 4, 5]
    ag("verify", "--all")


def test_writers_do_not_wait_for_upkeep(ag, store):
    store.run(fill=True)
    live = store.run(end=False)
    with (ag.store / "ag-1.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sealing = ag.spawn("seal")
        until((ag.store / "seg-000001.db.tmp").exists)
        ag.env["AG_BUSY_TIMEOUT_S"] = "0"
        ag.emit("x.new", {}, "--run", live)
        ag("run-end", "--run", ag.start())
        ag("maintain", status=4)
    assert sealing.wait() == 0


def test_one_damaged_segment_does_not_stop_maintain(ag, store):
    for _ in range(3):
        store.run(fill=True)
    damage(ag.store / segment(1))
    failed = ag("maintain", "--quiet", status=5)
    assert (failed.json["sealed"], segment(1) in failed.message) == ([2, 3], True)


def test_figures_are_the_same_before_and_after_a_seal_and_need_no_file(ag, store):
    gone = store.run("gone")
    for word in ("a", "b", "a"):
        store.run(word, count=9, fill=True)
    figures = lambda: ag("stats").out + ag("insights").out  # noqa: E731
    before = figures()
    assert ag("maintain").json["sealed"] == [1, 2, 3]
    assert figures() == before
    (ag.store / segment(2)).rename(ag.cwd / "aside")
    assert figures() == before
    (ag.cwd / "aside").rename(ag.store / segment(2))
    ag.sql(CATALOG, "DELETE FROM seg_stats WHERE seg_id = 3 AND NOT (dim IN ('model', 'tool') OR key = 'events')")
    assert figures() == before
    ag("purge", "--run", gone)
    tombstoned = figures()
    assert "gone" not in tombstoned
    ag("segment-rewrite", gone)
    assert figures() == tombstoned


def test_quarantine_and_release(ag, store):
    bad, good = store.run("bad", fill=True), store.run(fill=True)
    ag("maintain")
    sound = (path := ag.store / segment(1)).read_bytes()
    damage(path, "bad goal")
    assert ag("verify-files", status=1).json["corrupt"] == [1]
    assert ag("verify", "--all", status=1).json["problems"][0]["kind"] == "file_hash"
    ag("verify-files", "--quarantine", status=1)
    assert "quarantined" in ag("events", "--run", bad, status=5).message
    assert ag.events("--run", good)
    assert ag("verify-files", status=1).json["quarantined"] == [1]
    ag("maintain")
    path.unlink()
    path.write_bytes(sound)
    assert ag("verify-files").json["released"] == [1]
    ag("verify", "--all")


@pytest.mark.parametrize(
    "change",
    ["tid = 4", "aid = 2", "caused_by = 1", "ts_ms = 5", "ctx = jsonb('{}')", "idem = 'other'", "model = 'm'", None],
)
def test_a_digest_catches_what_the_chain_cannot(ag, run, change):
    ag.env["AG_RUN"] = ag.start(env={"AG_CHAIN": "1"})
    ag.batch(event("x.a"), event("x.b"))
    digest = ag("digest").json["digest"]
    ag.emit("x.c")
    assert ag("digest", "--until", 3).json["digest"] == digest
    ag("verify", "--digest", digest)
    tail = "WHERE rid = 2 AND seq >= 3"
    ag.sql(
        segment(1), f"UPDATE run_events SET {change} {tail} AND seq = 3" if change else f"DELETE FROM run_events {tail}"
    )
    ag("verify", "--chain")
    assert ag("verify", "--digest", digest, status=1).json["first_bad"]["seq"] == 3


def test_bad_digests(ag, run):
    for text in ("", "abc", "1:xyz", "-1:" + "0" * 64):
        assert "SEQ:HEX" in ag("verify", "--digest", text, status=2).message
    ag("digest", "--until", 2, status=2)


@pytest.mark.parametrize(
    ("name", "change", "kind"),
    [
        (segment(1), "DELETE FROM run_events WHERE rid = 1 AND seq = 3", "gap"),
        (segment(1), "DELETE FROM run_events WHERE rid = 1 AND seq > 12", "gap"),
        (segment(1), "DELETE FROM blobs", "blob"),
        (
            segment(1),
            "UPDATE run_events SET payload = '{}' WHERE rid = 2 AND tid = 10 AND payload NOT NULL OR seq = 1",
            "chain",
        ),
        (segment(1), "UPDATE run_events SET rid = 77 WHERE rid = 2", "stray"),
        (CATALOG, "DELETE FROM runs WHERE rid = 1", "catalog"),
        (segment(1), None, "integrity"),
    ],
)
def test_verify_all_finds(ag, store, name, change, kind):
    store.environment["AG_CHAIN"] = "1"
    store.run(parent=(store.run(), 5))
    assert ag("verify", "--all").json == {"ok": True, "segments": 1, "runs": 2, "events": 27, "problems": []}
    ag.sql(name, change) if change else damage(ag.store / name)
    assert ag("verify", "--all", status=1).json["problems"][0]["kind"] == kind


@pytest.mark.parametrize("version", [1, 2])
def test_migrate_fills_what_the_old_versions_lack(ag, store, version):
    root = store.run(fill=True)
    fork = store.run(parent=(root, 7), end=False)
    ag("frame-open", "--run", fork)
    ag.emit("llm.responded", {}, "--run", fork, "--caused-by", 3)
    ag.emit("tool.responded", {}, "--run", fork, "--ctx", f'{{"request_hash":"{"ab" * 32}"}}')
    ag("seal")
    columns = "SELECT rid, seq, req_hash, obj_kind, obj_n FROM run_events"
    before = ag("scan", columns).out
    downgrade(ag.store, version)
    ag("runs", status=65)
    untouched = contents(ag.store)
    assert ag("migrate", "--dry-run").json == {"from": version, "to": 3, "migrated": False, "dry_run": True}
    assert contents(ag.store) == untouched
    assert ag("migrate").json == {"from": version, "to": 3, "migrated": True}
    assert (ag("scan", columns).out, ag("behaviors").out) == (before, "")
    assert ag.emit("object.created", {"kind": "doc"}, "--run", fork).json["id"] == "doc#6"
    ag("verify", "--all")
    ag.sql(CATALOG, "PRAGMA user_version = 4")
    assert "NEWER" in ag("migrate", status=65).message


@pytest.mark.parametrize("command", ["maintain", "seal", "verify-files", "migrate", "verify --all", "backup b"])
def test_upkeep_creates_no_store(ag, command):
    assert ("no store" in ag(*command.split(), status=5).message, ag.store.exists()) == (True, False)


def test_many_segments_and_a_fork_chain_through_them(ag, store):
    depth = sized(150, 500)
    run, page = ag.start(), event("x.page", {"page": "x" * 200_000})
    for n in range(depth):
        run = store("fork", run, 1 + n + (n + 1) * 2 // 5).json["run"]
        first = created("a") if n % 50 == 1 else event("x.a" if n % 10 else "llm.requested", {"n": n})
        store("emit-batch", "--run", run, stdin=ndjson([first, *[page] * ((n + 2) * 2 // 5 > (n + 1) * 2 // 5)]))
        if n < depth - 1:
            store("run-end", "--run", run)
    ag.env["AG_RUN"] = run
    few = {"preexec_fn": limited(resource.RLIMIT_NOFILE, 128)}
    assert len(ag("maintain", **few).json["sealed"]) >= depth * 2 // 5 - 1
    assert ag.emit("object.created", {"kind": "a"}, **few).json["id"] == f"a#{depth // 50 + 1}"
    assert (len(ag("graph", **few).lines), len(ag("replay", **few).lines)) == (depth // 50 + 1, depth // 10)
    assert len(ag("scan", "--parallel", 16, "SELECT 1", **few).lines) >= depth * 2 // 5
    for line in ("insights", "verify --all", "backup copy", "restore copy --force", "digest"):
        ag(*line.split(), **few)
    assert len(ag("purge", "--with-forks", "--run", ag("runs").lines[0]["run"], **few).json["runs"]) == depth + 1
    shutil.rmtree(ag.cwd)
