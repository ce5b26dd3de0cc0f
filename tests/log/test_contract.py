"""What every back end must do."""

import hashlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import created, event, related, until, updated
from support.inprocess import call

from activegraph_cli import BusyError, HeldError, InvalidError, NotFoundError, Store


@pytest.fixture(params=["sqlite", "postgres"])
def env(request):
    return {"AG_URL": request.getfixturevalue("postgres").new_store()} if request.param == "postgres" else {}


@pytest.fixture
def log(tmp_path, env):
    with Store(tmp_path / "store", env=env | {"AG_CHAIN": "1", "AG_ALLOW_EXPLICIT_ID": "1"}) as opened:
        yield opened


@pytest.fixture
def run(log):
    return log.run_start("é", tags=["a", "b"])["run"]


def seqs(log, run, **options):
    return [found["seq"] for found in log.events(run, **options)]


def test_payload_text_and_hashes_are_exact(log, run, env):
    text = '{"z":1.0,"a":18446744073709551617,"a":"\\u0000\\ud800é\\/","model":"m","n":1E+2}'
    receipt = log.emit(run, "llm.requested", text, ctx='{"b":"\\u0000","a":1}')
    assert receipt["hash"] == hashlib.sha3_256(text.encode()).hexdigest()
    assert f'"payload":{text},"ctx":{{"b":"\\u0000","a":1}}' in call(log.path, "events", "--run", run, **env).out
    assert log.command("verify", run=run, chain=True) == {"ok": True}


def test_a_batch_is_whole_or_absent_at_any_length(log, run):
    for count in (1, 3, 700):
        with pytest.raises(InvalidError):
            log.emit_batch(run, [*[created("a")] * count, event("x.a", caused_by=10**6)])
    lines = [created("a", idem=f"k{n % 600}", **{"as": f"n{n}"}) for n in range(700)]
    result = log.emit_batch(run, [*lines, related("$n699", "to", "a#600")])
    assert (result["count"], result["skipped"], seqs(log, run)) == (601, 100, list(range(1, 603)))
    assert log.graph(run, edges=True)[0]["src"] == "a#100"
    assert log.emit_batch(run, [event("x.a", idem="new"), *lines])["count"] == 1


def test_reads_filter_and_page_by_rows_and_by_bytes(log, run):
    log.emit_batch(
        run, [event(f"x.t{n % 3}", {"pad": "x" * 900_000 * (n < 8)}, actor=f"a{n % 2}") for n in range(7000)]
    )
    assert seqs(log, run, type="x.t1") == list(range(3, 7002, 3))
    assert seqs(log, run, type="x.t0", actor="a1", since=5, until=23) == [11, 17, 23]
    assert (len(seqs(log, run)), seqs(log, run, type="x.none")) == (7001, [])


def test_a_fork_sees_its_prefix_and_mints_from_there(log, run):
    long_id = "a#" + "".join(map(str, range(3000)))
    log.emit_batch(
        run, [created("a"), event("object.created", {"kind": "a", "id": long_id}), created("a"), created("a")]
    )
    fork = log.fork(run, 4)["run"]
    deeper = log.fork(fork, 2)["run"]
    assert [log.emit(each, "object.created", {"kind": "a"})["id"] for each in (run, fork, deeper)] == [
        "a#4",
        "a#3",
        "a#2",
    ]
    log.emit_batch(fork, [updated(long_id, {"n": 1})])
    assert log.diff(run, fork)["objects"]["changed"] == [{"id": long_id, "from": {}, "to": {"n": 1}}]
    assert log.command("verify", all=True)["ok"]


def test_runs_end_once_and_are_found_by_status_and_tag(log, run):
    fork = log.fork(run, 1, tags=["b"], close_parent=True)["run"]
    log.run_end(fork, "failed")
    for ended in (run, fork):
        with pytest.raises(InvalidError, match="not live"):
            log.emit(ended, "x.a", {})
    listed = [
        (found["status"], found["last_seq"], found["parent"], bool(found["ended_ms"])) for found in log.runs(tag="b")
    ]
    assert listed == [("forked", 1, None, True), ("failed", 2, run, True)]
    assert ([found["goal"] for found in log.runs(tag="a")], log.runs(status="live")) == (["é"], [])
    with pytest.raises(NotFoundError):
        log.graph("r1700000000-abcd")


def test_calls_are_cached_replayed_and_counted(log, run):
    first = log.call(run, "t", ["sh", "-c", "echo $$"])
    asked = log.emit(run, "llm.requested", {"model": "m"})
    fork = log.fork(run, 4)["run"]
    ctx = {"estimated_cost_usd": "0.25", "usage": {"total_tokens": 7}, "dur_ms": 2.6}
    log.emit(fork, "llm.responded", {"model": "m", "text": "x" * 600}, caused_by=4, ctx=ctx)
    assert log.call(fork, "t", ["sh", "-c", "echo $$"]) == first
    assert [[step["response_seq"] for step in log.command("replay", run=each)] for each in (run, fork)] == [
        [3, None],
        [3, 5],
    ]
    assert log.command("cache-lookup", hash=asked["hash"])["seq"] == 5
    figures = log.command("insights", run=fork)
    assert (figures["cost_usd"], figures["tokens"], figures["cache"]) == (0.25, 7, {"requests": 2, "answered": 2})
    assert (figures["by_model"][0]["dur_ms_max"], log.command("stats")["blobs"]) == (3, 1)


def test_writers_at_once_leave_no_gap_and_no_double(log, run):
    with ThreadPoolExecutor(6) as threads:
        ids = list(
            threads.map(lambda n: log.emit(run, "object.created", {"kind": "a"}, idem=f"k{n // 2}")["id"], range(120))
        )
    assert (ids[::2] == ids[1::2], set(ids)) == (True, {f"a#{n}" for n in range(1, 61)})
    assert seqs(log, run) == list(range(1, 62))


def test_a_follower_gets_each_event_until_the_run_ends(log, run):
    following = log.events(run, follow=True)
    assert next(following)["seq"] == 1
    (writer := threading.Timer(0.05, lambda: (log.emit(run, "x.a", {}), log.run_end(run)))).start()
    assert [found["type"] for found in following] == ["x.a", "run.ended"]
    writer.join()


def test_one_reactor_has_a_run_at_a_time(log, run, env, tmp_path):
    wait = f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.01; done"
    log.command("behavior-add", name="b", on="x.go", argv=["sh", "-c", wait])
    log.emit(run, "x.go", {})
    with ThreadPoolExecutor() as threads, Store(log.path, env=env | {"AG_BUSY_TIMEOUT_S": "0.05"}) as other:
        first = threads.submit(log.react, run)
        until((tmp_path / "began").exists)
        with pytest.raises(BusyError, match="another reactor"):
            other.react(run)
        (tmp_path / "go").touch()
        assert (first.result()["fired"], other.react(run)["fired"]) == (1, 0)
    assert log.command("behavior-remove", name="b") == {"removed": "b"}


def test_policies_hold_and_a_recording_comes_back_the_same(log, run, env, tmp_path):
    call(log.path, "pack-new", tmp_path / "notes")
    log.command("pack-load", run=run, pack=tmp_path / "notes")
    log.emit_batch(run, itertools.repeat(created("note", {"text": "a"}), 30))
    assert log.react(run)["fired"] == 30
    with pytest.raises(HeldError):
        log.emit_batch(run, [updated("reply#1", {"n": 1})])
    log.command("approve", run=run, patch="p1", by="reviewer")
    recording = call(log.path, "export", "--run", run, **env).out
    imported = call(log.path, "import", "-", stdin=recording, **env).json["run"]
    assert log.command("digest", run=imported)["digest"] == json.loads(recording.splitlines()[-1])["digest"]
    assert log.graph(imported) == log.graph(run)


def test_a_purged_run_is_gone_and_takes_no_fork_along_unasked(log, run, env):
    log.emit_batch(run, [created("a")])
    fork = log.fork(run, 2)["run"]
    assert log.graph(fork)
    assert fork in call(log.path, "purge", "--run", run, status=2, **env).message
    assert call(log.path, "purge", "--run", run, "--with-forks", **env).json["purged_events"] == 2
    with pytest.raises(NotFoundError):
        log.graph(fork)
    assert [(found["status"], found["goal"], found["tags"]) for found in log.runs()] == [("purged", "", [])] * 2
