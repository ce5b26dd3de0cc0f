import json

import pytest
from support.cli import created, event, ndjson

SEGMENT = "seg-000001.db"


def test_runs_lists_and_filters(ag):
    first = ag.start("--goal", "it's <one>", "--tags", '["a","b%"]')
    second = ag.fork(first, 1, "--close-parent")
    ag("run-end", "--run", second, "--status", "failed")
    listed = ag("runs").lines
    assert [
        [row[key] for key in ("run", "status", "goal", "tags", "parent", "fork_seq", "last_seq")] for row in listed
    ] == [
        [first, "forked", "it's <one>", ["a", "b%"], None, None, 1],
        [second, "failed", "", [], first, 1, 2],
    ]
    assert all(row["started_ms"] <= row["ended_ms"] for row in listed)
    assert ag("runs", "--tag", "b%").lines == listed[:1]
    assert ag("runs", "--status", "failed").lines == listed[1:]
    assert ag("runs", "--tag", "%").lines == []


def test_the_segment_decides_that_a_run_has_ended(ag, run):
    ag("run-end")
    ag.sql("ag-catalog.db", "UPDATE runs SET status = 'live', ended_ms = NULL")
    ag.emit("x.a", status=2)
    assert ag("runs", "--status", "done").json["run"] == run
    ag("run-end", status=2)
    assert ag.sql("ag-catalog.db", "SELECT status FROM runs") == [("done",)]


def test_filters_combine_across_pages_and_forks(ag, run):
    ag.batch(*[event(f"x.t{n % 2}", actor=f"a{n % 3}") for n in range(9000)])
    fork = ag.fork(run, 8000)
    ag.batch(event("x.t0", actor="a0"), event("x.t0", actor="a0"), run=fork)
    found = ag.events("--run", fork, "--type", "x.t0", "--actor", "a0", "--since", 2, "--until", 8001)
    assert [item["seq"] for item in found] == [*range(8, 8001, 6), 8001]
    assert len(ag.events("--type", "x.t1")) == 4500
    assert len(ag("events", env={"AG_LIMIT_DEFAULT": "7"}).lines) == 7
    assert ag.events("--actor", "nobody") == []


def test_follow_ends_with_its_own_run_not_with_its_parent(ag, run):
    ag("run-end")
    fork = ag.fork(run, 2)
    follower = ag.spawn("events", "--run", fork, "--follow", "--since", 1)
    assert json.loads(follower.stdout.readline())["type"] == "run.ended"
    ag.emit("x.a", {}, "--run", fork)
    assert json.loads(follower.stdout.readline())["type"] == "x.a"
    ag("run-end", "--run", fork)
    assert json.loads(follower.stdout.read())["seq"] == 4
    assert follower.wait() == 0


def test_follow_stops_at_its_bounds(ag, run):
    assert len(ag.events("--follow", "--limit", 1)) == len(ag.events("--follow", "--until", 1)) == 1


@pytest.mark.parametrize("options", ["", "--follow", "--follow --since 5000"])
def test_a_closed_pipe_ends_quietly(ag, run, options):
    ag.batch(*[event("x.a")] * 5000)
    done = ag.shell(f"active-graph events {options} | head -1")
    assert (len(done.lines), done.err) == (1, "")


def test_wait_gives_at_most_100(ag, run):
    ag.batch(*[event("x.a"), event("x.b"), event("x.c")] * 80)
    assert [item["type"] for item in ag("wait", "--types", "x.c,x.a").lines] == ["x.a", "x.c"] * 50


@pytest.mark.parametrize(
    ("damage", "seq", "kind"),
    [
        ("UPDATE run_events SET payload = jsonb('{}') WHERE seq = 3", 3, "hash"),
        ("UPDATE run_events SET payload = x'ffff' WHERE seq = 2", 2, "hash"),
        ("UPDATE run_events SET payload = jsonb('{\"a\":1}') WHERE seq = 2", 2, "chain"),
        ("UPDATE blobs SET body = jsonb('{}')", 4, "hash"),
        ("DELETE FROM blobs", 4, "blob"),
        ("DELETE FROM run_events WHERE seq = 2", 2, "gap"),
        ("DELETE FROM run_events WHERE seq = 5", 5, "gap"),
        ("UPDATE run_events SET caused_by = 4 WHERE seq = 2", 2, "cause"),
    ],
)
def test_verify_finds_the_first_fault_in_a_lineage(ag, damage, seq, kind):
    run = ag.start(env={"AG_CHAIN": "1"})
    ag.batch(event("x.a"), event("llm.requested", {"p": 1}), event("x.big", {"x": "x" * 600}), event("x.a"), run=run)
    fork = ag.fork(run, 5)
    ag("verify", "--run", fork, "--chain")
    ag.sql(SEGMENT, damage)
    assert ag("verify", "--run", fork, "--chain", status=1).json == {
        "ok": False,
        "first_bad": {"seq": seq, "kind": kind},
    }


def test_a_divergence_gives_the_path_and_both_values(ag, run):
    ag.emit("x.a", {"list": [1, {"a b": "yes"}], "n": 1.0})
    started = event("run.started", {"goal": ""})
    ag("replay", "--strict", stdin=ndjson([started, event("x.a", {"n": 1, "list": [1, {"a b": "yes"}]})]))
    for changed, expected in (
        (event("x.a", {"n": 1, "list": [1, {"a b": "no"}]}), ['$.list[1]."a b"', "yes", "no"]),
        (event("x.a", {"n": True, "list": [1, {"a b": "yes"}]}), ["$.n", 1, True]),
        (event("x.b"), ["type", "x.a", "x.b"]),
    ):
        found = ag("replay", "--strict", stdin=ndjson([started, changed]), status=7).json["divergence"]
        assert [found[key] for key in ("seq", "path", "expected", "got")] == [2, *expected]


def test_repeated_requests_linked_by_hash_keep_their_own_answers(ag, run):
    digest = ag.emit("tool.requested", {"name": "t"}).json["hash"]
    answers = [event("tool.responded", {"n": n}, ctx={"request_hash": digest}) for n in (1, 2)]
    ag.batch(answers[0], event("tool.requested", {"name": "t"}), answers[1], event("tool.requested", {"name": "t"}))
    assert [step["response"]["n"] for step in ag("replay").lines] == [1, 2, 1]
    assert ag("cache-lookup", digest).json["seq"] == 3


def test_insights_of_a_fork_count_what_it_inherits(ag, run):
    ag.batch(event("llm.requested", {"model": "m"}), created("a", ctx={"estimated_cost_usd": 9}))
    fork = ag.fork(run, 2)
    ag.batch(event("llm.responded", {"model": "m"}, caused_by=2, ctx={"estimated_cost_usd": 0.5}), run=fork)
    found = ag("insights", "--run", fork).json
    assert (found["events"], found["cost_usd"], found["cache"]) == (3, 0.5, {"requests": 1, "answered": 1})


def test_text_that_is_not_utf8_from_the_bash_port_can_be_read(ag, run):
    ag.emit("object.created", {"kind": "a"})
    payload = b'{"kind":"a","data":"\xff","id":"a#1"}'
    ag.sql(SEGMENT, "UPDATE run_events SET payload = CAST(? AS TEXT) WHERE seq = 2", payload)
    assert ag.objects() == {"a#1": "\ufffd"}
