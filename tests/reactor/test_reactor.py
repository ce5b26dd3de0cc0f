import json
import os
import signal
import subprocess

import pytest
from support.cli import created, event, related, until, updated

NOTE = """echo '{"type":"x.note","payload":{}}'"""


def add(ag, script, *options, name="b", on="object.created"):
    options = options or (("--match", "(a:a)") if on == "object.created" else ())
    ag("behavior-add", "--name", name, "--on", on, *options, "--", "sh", "-c", script)


def fired(ag, *args):
    return [(e["payload"]["fire_key"], e["caused_by"]) for e in ag.events("--type", "behavior.started", *args)]


def completions(ag):
    return [e["payload"] for e in ag.events("--type", "behavior.completed")]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text().strip()))


def test_a_shape_fires_once_with_the_completing_event_as_its_cause(ag, run):
    add(ag, "true", "--match", "(a:a)", "--where", "a.data ->> 'go'", "--absent", "a<-[:blocks]-")
    ag.batch(created("a"), created("a", {"go": 1}), related("a#1", "blocks", "a#2"))
    assert ag("react").json["fired"] == 0
    unblock = event("relation.removed", {"src": "a#1", "kind": "blocks", "dst": "a#2"})
    ag.batch(unblock, updated("a#1", {"go": 1}), updated("a#1", {"other": 1}), updated("a#2", {"other": 1}))
    ag("react")
    ag.batch(updated("a#1", {"again": 1}))
    ag("react")
    assert fired(ag) == [("b|a#2", 5), ("b|a#1", 6)]


def test_a_behaviour_on_an_edge_fires_for_the_matches_of_the_named_object(ag, run):
    add(ag, "cat >input", "--match", "(a:t)-[:blocks]->(b:t)", on="object.updated")
    ag.batch(*[created("t")] * 4, related("t#1", "blocks", "t#2"), related("t#3", "blocks", "t#4"))
    ag.batch(updated("t#1", {"n": 1}), updated("t#1", {"n": 2}))
    ag("react")
    assert fired(ag) == [("b|@8|t#1|t#2", 8), ("b|@9|t#1|t#2", 9)]
    given = json.loads((ag.cwd / "input").read_text())
    assert (given["key"], given["event"], given["bind"]["a"]["data"]) == ("@9|t#1|t#2", ag.events()[8], {"n": 2})


def test_an_old_event_does_not_fire_for_a_later_match_even_without_the_projection(ag, run):
    add(ag, "true", "--match", "(a:a)", "--where", "a.data ->> 'on'", on="x.go")
    ag.batch(created("a", {"on": 1}), event("x.go"), updated("a#1", {"on": 0}))
    assert ag("react").json == {"run": run, "rounds": 0, "fired": 0, "quiesced": True, "failed": 0}
    ag.batch(updated("a#1", {"on": 1}), event("x.go"), created("a", {"on": 1}))
    ag("react")
    (ag.store / "ag-proj.db").unlink()
    ag("react")
    assert fired(ag) == [("b|@6|a#1", 6)]


def test_a_match_is_tested_again_before_it_fires(ag, run):
    add(ag, """echo '{"type":"object.removed","payload":{"id":"a#2"}}'""")
    ag.batch(created("a"), created("a"))
    assert ag("react").json["fired"] == 1


def test_rounds_go_by_name_and_are_on_record(ag, run):
    add(ag, NOTE, name="z")
    add(ag, "true", name="m", on="x.note")
    add(ag, "true", name="a")
    ag.batch(created("a"))
    assert ag("react", "--max-rounds", 2, "--strict").json["quiesced"] is True
    started = ag.events("--type", "behavior.started")
    assert [(e["payload"]["behavior"], e["ctx"]["round"]) for e in started] == [("a", 1), ("z", 1), ("m", 2)]


def test_a_bodys_lines_may_use_names_and_cannot_disown_it(ag, run):
    lines = [created("n", actor="user", caused_by=1, **{"as": "n"}), related("a#1", "has", "$n", caused_by="$n")]
    (ag.cwd / "lines").write_text(json.dumps(lines))
    add(ag, "cat lines")
    ag.batch(created("a"))
    ag("react", "--strict")
    assert [(e["actor"], e["caused_by"]) for e in ag.events("--since", 3, "--until", 5)] == [("b", 3), ("b", 4)]
    assert ag.edges() == [("a#1", "has", "n#1")]


def test_direct_writes_join_the_output_and_share_its_fate(ag, run):
    add(ag, f"active-graph emit --type x.direct --payload {{}}; {NOTE} | active-graph emit-batch; {NOTE}; test -e ok")
    ag.batch(created("a"))
    failing = ag("react", "--strict", status=1)
    assert (failing.json["failed"], len(ag.events())) == (1, 4)
    (ag.cwd / "ok").touch()
    assert ag("react").json["fired"] == 0
    assert ag("react", "--retry-failed", "--strict").json["fired"] == 1
    assert [(e["type"], e["actor"], e["caused_by"]) for e in ag.events("--since", 5, "--until", 8)] == [
        ("x.direct", "b", 5), ("x.note", "b", 5), ("x.note", "b", 5),
    ]  # fmt: skip
    assert ag("react", "--retry-failed").json["fired"] == 0
    assert not list(ag.store.glob("*.tmp"))


def test_a_body_can_read_its_run_write_to_another_and_end_its_own(ag, run):
    other = ag.start()
    add(
        ag,
        f"cd /; active-graph graph >&2 && active-graph emit --run {other} --type x.a --payload {{}} >&2;"
        " active-graph run-end",
    )
    ag.batch(created("a"), created("a"))
    assert ag("react", "--dir", "store", "--run", run, env={"AG_DIR": "", "AG_RUN": ""}).json["fired"] == 1
    assert [e["type"] for e in ag.events("--since", 4)] == ["behavior.completed", "run.ended"]
    assert ag.events("--run", other)[-1]["actor"] == "runtime"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (f"{NOTE}; echo oops", "bad output: line 2"),
        ("""echo '{"type":"run.ended","payload":{}}'""", "reserved"),
        (f"""{NOTE}; echo '{{"type":"x.a","payload":{{}},"caused_by":99}}'""", "caused_by"),
        (r"printf 'bad \377' >&2; exit 3", "exit status 3: bad"),
        ("kill -9 $$", "signal 9"),
        ("yes", "bytes of output"),
        ("active-graph react", "cannot react on its own run"),
    ],
)
def test_a_failing_body_stores_only_the_reason(ag, run, script, reason):
    add(ag, script)
    ag.batch(created("a", {"large": "x" * 300_000}))
    assert reason in ag("react").warnings[0]
    (done,) = completions(ag)
    assert (done["ok"], done["emitted"], len(ag.events())) == (False, 0, 4)
    assert reason in done["error"]


def test_a_missing_program_is_a_failed_firing(ag, run):
    ag("behavior-add", "--name", "b", "--on", "run.started", "--", "./nothing here")
    ag("react", "--strict", status=1)
    assert completions(ag)[0]["error"].startswith("cannot start ./nothing here")


def test_the_timeout_ends_the_whole_group(ag, run):
    add(ag, "(trap '' TERM; exec sleep 300) & echo $! >child; wait")
    ag.batch(created("a"))
    ag("react", env={"AG_BEHAVIOR_TIMEOUT_S": "1"})
    assert "timed out" in completions(ag)[0]["error"]
    until(lambda: not is_running(pid_in(ag.cwd / "child")))


def test_a_background_job_does_not_hold_the_firing_up(ag, run):
    add(ag, f"sleep 300 & {NOTE}")
    ag.batch(created("a"))
    ag("react", "--strict")
    assert completions(ag)[0]["emitted"] == 1


@pytest.mark.parametrize("on", ["object.created", "x.go"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_an_interrupted_firing_runs_again_and_only_one_reactor_runs(ag, run, on, stop):
    add(ag, "active-graph emit --type x.once --payload {}; test -e pid || { echo $$ >pid; exec sleep 300; }", on=on)
    ag.batch(created("a"), event("x.go"))
    reactor = ag.spawn("react")
    body = pid_in(ag.cwd / "pid")
    ag("react", env={"AG_BUSY_TIMEOUT_S": "0"}, status=4)
    ag("react", "--run", ag.start(), env={"AG_BUSY_TIMEOUT_S": "0"})
    ag.emit("x.meanwhile")
    reactor.send_signal(stop)
    assert reactor.wait() == -stop
    assert is_running(body) == (stop == signal.SIGKILL)
    assert ag("react", "--strict").json["fired"] == 1
    assert len(ag.events("--type", "x.once")) == 1
    if stop == signal.SIGKILL:
        os.kill(body, signal.SIGKILL)


def test_a_fork_cut_inside_a_firing_runs_it_again(ag, run):
    add(ag, NOTE)
    ag.batch(created("a"))
    ag("react")
    assert [ag("react", "--run", ag.fork(run, seq)).json["fired"] for seq in (1, 2, 3, 5)] == [0, 1, 1, 0]


def test_strict_fails_a_run_that_does_not_settle(ag, run):
    add(ag, NOTE, on="x.note")
    ag.emit("x.note")
    assert ag("react", "--strict", env={"AG_REACT_MAX_ROUNDS": "4"}, status=1).json["rounds"] == 4


def test_a_where_that_fails_on_some_data_blocks_nothing(ag, run):
    add(ag, "true", "--match", "(a:a)", "--where", "a.data ->> 'inner' ->> 'n' = 1")
    ag.batch(created("a", {"inner": "not json"}), created("a", {"inner": {"n": 1}}))
    done = ag("react")
    assert (done.json["fired"], len(done.warnings)) == (1, 1)


def test_a_changed_behaviour_looks_at_the_whole_graph_again(ag, run):
    ag.batch(created("a"), created("c"))
    add(ag, "true")
    ag("react")
    add(ag, "true", "--match", "(x)")
    ag("react")
    assert [key for key, _ in fired(ag)] == ["b|a#1", "b|c#1"]


def fire_keys(ag):
    return [item["payload"]["fire_key"] for item in ag.events("--type", "behavior.started")]


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_match_that_lapsed_never_fires_for_its_event(ag, run, rebuild):
    ag(
        "behavior-add",
        "--name",
        "b",
        "--on",
        "object.updated",
        "--match",
        "(a)",
        "--where",
        "data ->> 'on'",
        "--",
        "true",
    )
    ag.batch(created("a"), updated("a#1", {"on": 1}), updated("a#1", {"on": 0}))
    ag("react")
    ag.batch(updated("a#1", {"on": 1}), updated("a#1", {"more": 1}))
    if rebuild:
        ag("project")
    ag("react")
    assert fire_keys(ag) == ["b|@5|a#1", "b|@6|a#1"]


def test_a_replaced_behaviour_looks_at_every_event_again(ag, run):
    ag.batch(created("a"), created("b"), updated("b#1", {}), updated("a#1", {}), event("x.ping", {"id": "PR #12"}))
    for on, pattern in (("object.updated", "(v:a)"), ("object.updated", "(v:b)"), ("x.ping", "(v:a)")):
        ag("behavior-add", "--name", "b", "--on", on, "--match", pattern, "--", "true")
        ag("react")
    assert fire_keys(ag) == ["b|@5|a#1", "b|@4|b#1", "b|@6|a#1"]


def test_a_body_answers_a_request_within_a_frame(ag, run):
    ag.emit("llm.requested")
    body = """active-graph frame-open; echo '{"type":"llm.responded","payload":{},"caused_by":2}'"""
    ag("behavior-add", "--name", "b", "--on", "llm.requested", "--", "sh", "-c", body)
    ag("react", "--strict")
    assert ag("replay").json["cache"] == "hit"


def test_a_removed_behaviour_fires_no_more_and_what_it_wrote_stays(ag, run):
    add(ag, NOTE)
    ag.batch(created("a"))
    assert ag("react").json["fired"] == 1
    assert ag("behavior-remove", "--name", "b").json == {"removed": "b"}
    ag.batch(created("a"))
    assert ag("react").json["fired"] == 0
    assert len(ag.events("--type", "x.note")) == 1
