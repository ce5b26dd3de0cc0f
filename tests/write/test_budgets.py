"""Budgets are counted from the log, and stop the work cleanly."""

import pytest
from support.cli import created, event
from support.packs import behavior, load, types


def test_a_limit_on_firings_survives_restarts_and_forks_until_it_is_raised(ag, run):
    ag("behavior-add", "--name", "b", "--on", "x.go", "--", "true")
    ag("budget", "--firings", 3)
    ag.batch(*[event("x.go")] * 5)
    assert [(r["fired"], r["budget"], r["quiesced"]) for r in (ag("react").json for _ in range(2))] == [
        (3, "firings", False),
        (0, "firings", False),
    ]
    assert [found["payload"] for found in ag.events("--type", "budget.exhausted")] == [
        {"budget": "firings", "limit": 3}
    ]
    ag("react", "--run", ag.fork(run, len(ag.events())), "--strict", status=6)
    ag("budget", "--firings", 5)
    assert ag("react", "--strict").json["fired"] == 2
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl")


def test_a_batch_that_does_not_fit_is_refused_whole_and_the_run_can_still_end(ag, run):
    ag("budget", "--events", 4)
    ag.batch(event("x.a", idem="k"))
    assert "budget of events" in ag.batch(event("x.a"), event("x.a"), status=6).message
    assert ag.batch(event("x.a", idem="k")).json["skipped"] == 1
    ag("run-end")
    assert types(ag) == ["run.started", "budget.set", "x.a", "budget.exhausted", "run.ended"]


@pytest.mark.parametrize(
    ("option", "limit", "ctx"),
    [
        ("--tokens", 100, {"usage": {"total_tokens": 60}}),
        ("--cost", 0.5, {"estimated_cost_usd": "0.3"}),
        ("--time", 9, {"dur_ms": 5000}),
    ],
)
def test_figures_stop_new_calls_and_not_served_ones(ag, run, option, limit, ctx):
    ag("budget", option, limit)
    ag.batch(event("llm.responded", ctx=ctx))
    ag("call", "--name", "a", "--", "true")
    ag.batch(event("llm.responded", ctx=ctx))
    ag("call", "--name", "b", "--", "true", status=6)
    ag("call", "--name", "a", "--", "true")
    assert ag("budget").json["reached"] == [option[2:]]
    assert ag("budget", "--clear").json["limits"] == {}
    ag("call", "--name", "b", "--", "true")


def test_calls_at_once_do_not_pass_their_limit(ag, run):
    ag("budget", "--calls", 3)
    callers = [ag.spawn("call", "--name", n, "--", "true") for n in range(8)]
    assert sorted(caller.wait() for caller in callers) == [0] * 3 + [6] * 5


@pytest.mark.parametrize("room", [1, 3, 5])
def test_events_at_once_do_not_pass_their_limit(ag, run, room):
    ag("budget", "--events", 2 + room)
    writers = [ag.spawn("emit", "--type", "x.a", "--payload", "{}") for _ in range(12)]
    assert sorted(writer.wait() for writer in writers) == [0] * room + [6] * (12 - room)


def test_a_body_that_the_budget_cuts_short_goes_on_later_without_repeating_a_call(ag, run):
    steps = "def f(c):\n    for n in '123':\n        c.store.call(c.run, 't', ['sh', '-c', f'echo {n} >>made'])"
    load(ag, behavior("f"), steps=steps)
    ag("budget", "--calls", 2)
    ag.batch(created("note"))
    assert {name: value for name, value in ag("react").json.items() if value and name != "run"} == {"budget": "calls"}
    ag("budget", "--calls", 4)
    assert ag("react", "--strict").json["fired"] == 1
    assert (ag.cwd / "made").read_text().split() == ["1", "2", "3"]
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl")


def test_running_totals_equal_a_count_from_nothing_in_a_run_and_in_its_forks(ag, run):
    lines = [event("llm.responded", ctx={"usage": {"total_tokens": 2}})] * 700
    used = lambda each: ag("budget", "--run", each).json["used"]["tokens"]  # noqa: E731
    ag.batch(*lines)
    assert used(run) == 1400
    early, late = ag.fork(run, 601), ag.fork(run, 701)
    ag.batch(*lines, run=late)
    assert [used(each) for each in (early, late, late, run, early)] == [1200, 2800, 2800, 1400, 1200]


@pytest.mark.parametrize("option", ["--calls", "--firings", "--events"])
def test_a_script_that_the_budget_stopped_checks_clean_before_and_after_it_is_resumed(ag, run, option):
    ag("behavior-add", "--name", "b", "--on", "tool.responded", "--", "true")
    ag("budget", option, 4 if option == "--events" else 1)
    steps = "for n in 1 2; do active-graph call --name $n -- true; done; active-graph react --strict"
    script = ("--", "sh", "-ec", steps)
    for status in (6, 0):
        ag("exec", *script, status=status)
        (ag.cwd / "run.jsonl").write_text(ag("export").out)
        ag("check", "run.jsonl", *script)
        ag("budget", "--clear", status=None)
