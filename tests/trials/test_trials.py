"""Trials, through the real command."""

import os
import signal

import pytest
from support.cli import created, event, ndjson, related, until, updated
from support.packs import load, policy, types, write_pack

SCORE = """
import json, os, sys, time
from activegraph_cli import Store
store, run = Store(), os.environ["AG_RUN"]
config = store.graph(run, kind="config")[0]["data"]
for pack in store.command("packs", run=run):
    config |= pack["settings"]
store.emit(run, "object.created", {"kind": "scratch"})
assert len(store.graph(run, kind="scratch")) == 1
exec(config.get("code", ""))
for case in map(json.loads, sys.stdin):
    if os.path.exists(stop := f"stop-{config['limit']}-{case['id']}"):
        exec(open(stop).read())
    with open("scored", "a") as file:
        print(config["limit"], case["id"], file=file)
    print(json.dumps({"id": case["id"], "score": (case["id"] % 20 < config["limit"]) * config.get("worth", 1)}))
"""


@pytest.fixture
def trial(ag, run):
    """The baseline passes 5 of each 20 cases."""
    ag.batch(created("config", {"limit": 5}))
    (ag.cwd / "score.py").write_text(SCORE)
    for name, ids in (("cases", range(20)), ("holdout", range(20, 40))):
        (ag.cwd / name).write_text(ndjson({"id": n} for n in ids))

    def make(change, *args, command="python score.py", start=ag, **options):
        lines = [updated("config#1", change)] if isinstance(change, dict) else change
        (ag.cwd / "change").write_text(ndjson(lines or ()))
        files = (*(("--change", "change") if lines else ()), "--cases", "cases", "--holdout", "holdout")
        return start("trial", *files, "--eval", command, *args, **options)

    return make


def scored(ag):
    return (ag.cwd / "scored").read_text().splitlines() if (ag.cwd / "scored").exists() else []


def outcome(result):
    return result.json["verdict"], result.json["gate"]


def live_runs(ag):
    return [found["run"] for found in ag("runs", "--status", "live").lines]


def test_a_real_gain_is_promoted_without_what_the_evaluation_wrote(ag, run, trial):
    result = trial([updated("config#1", {"limit": 11}), event("x.why")]).json
    figures = result["held_out"]
    assert (result["verdict"], figures["wins"], figures["losses"], figures["p"]) == ("promoted", 6, 0, 2 / 64)
    assert ag.objects() == ag.objects("--run", result["fork"]) == {"config#1": {"limit": 11}}
    assert types(ag)[2:] == ["trial.started", "promote.applied", "object.updated", "x.why", "trial.completed"]
    assert len(scored(ag)) == len(set(scored(ag))) == 80
    assert live_runs(ag) == [run]
    assert ag("trials").json == {name: value for name, value in result.items() if name != "run"}
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    assert "no code ran" in ag("check", "run.jsonl", status=2).message  # which is told only if nothing differs


def test_each_gate_stops_a_trial_and_leaves_a_record(ag, run, trial):
    load(ag, '[kinds.config.schema]\nproperties.limit.type = "integer"\n' + policy("deny", "secret", ["create"]))
    allow = ("--allow", "config.limit", "--allow", "note")
    for change, args, told in (
        ({"limit": "all"}, (), "schema"),
        ([created("secret")], (), "does not allow"),
        ({"limit": 20, "worth": 9}, allow, "config.worth"),
        ([created("note"), related("note#1", "about", "config#1")], allow, "link note#1"),
        ([event("object.removed", {"id": "config#1"})], allow, "remove config#1"),
        (
            {"limit": 20},
            ("--gate", "fine=true", "--gate", "lint=grep -q 20 && echo too high; false"),
            "lint refuses it",
        ),
    ):
        result = trial(change, *args)
        assert (outcome(result), told in result.json["reason"], scored(ag)) == (("rejected", "static"), True, [])
    assert outcome(trial({"limit": 4}, *allow)) == ("rejected", "in-sample")
    assert len(scored(ag)) == 40
    assert outcome(trial({"limit": 10})) == ("rejected", "held-out")
    assert (len(ag("trials").lines), ag.objects(), live_runs(ag)) == (8, {"config#1": {"limit": 5}}, [run])


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("time.sleep(60)", "timed out after 3 s"),
        ("bytearray(2 << 30)", "MemoryError"),
        ("while True: print('x' * 999)", "bytes of output"),
        ("while True: print('x' * 999, file=sys.stderr)", "bytes of output"),
    ],
)
def test_the_sandbox_has_limits(trial, code, told):
    result = trial({"code": code}, *(("--timeout", 3) if "sleep" in code else ()))
    assert (outcome(result), told in result.json["reason"]) == (("rejected", "sandbox"), True)


def test_a_tie_passes_only_under_the_papers_rule(trial):
    assert outcome(trial({"note": 1})) == ("rejected", "held-out")
    assert outcome(trial({"note": 1}, "--rule", "non-regression")) == ("promoted", "held-out")


def test_other_scores_get_the_permutation_test(trial):
    figures = trial({"limit": 20, "worth": 1.5}).json["held_out"]
    assert (figures["test"], figures["significant"], "candidate_interval" in figures) == ("permutation", True, False)


def test_a_rejection_is_remembered_until_the_baseline_moves(ag, trial):
    first = trial({"limit": 4, "a": 1}).json
    ag.emit("x.unrelated")
    assert trial({"a": 1.0, "limit": 4}).json == first | {"from_record": True}
    assert len(scored(ag)) == 40
    assert trial({"limit": 4, "a": 1}, "--again").json["trial"] == "t2"
    ag.batch(updated("config#1", {"limit": 6}))
    assert trial({"limit": 4, "a": 1}).json["trial"] == "t3"


def test_each_look_at_a_held_out_set_raises_the_bar_until_one_succeeds(ag, trial):
    trial({"limit": 6})
    (ag.cwd / "holdout").write_text(ndjson({"id": n} for n in (59, *reversed(range(20, 40)))))
    second = trial({"limit": 11}).json
    assert (second["verdict"], second["held_out"]["p"], second["held_out"]["alpha"]) == ("rejected", 2 / 64, 0.05 / 3)
    assert trial({"limit": 14}).json["verdict"] == "promoted"
    assert trial({"limit": 15}).json["held_out"]["look"] == 1


def test_a_promotion_waits_for_a_person(ag, trial):
    load(ag, policy("approval", "config"))
    result = trial({"limit": 20}, "--actor", "agent").json
    assert (result["verdict"], result["patch"], ag.objects()["config#1"]) == ("held", "p1", {"limit": 5})
    assert trial({"limit": 20}, "--actor", "agent").json["from_record"]
    ag("approve", "p1", "--by", "agent", status=6)
    ag("approve", "p1", "--by", "reviewer")
    assert (ag("trials").json["patch_status"], ag.objects()["config#1"]) == ("applied", {"limit": 20})


def test_a_gain_that_is_not_approved_still_costs_a_look(ag, trial):
    load(ag, policy("approval", "config"))
    allow = ("--allow", "config.limit", "--allow", "note")
    assert trial({"limit": 20}, *allow).json["patch_status"] == "pending"
    ag("reject", "p1", "--reason", "too high")
    again = trial({"limit": 20}, *allow[2:], *allow[:2]).json
    assert (again["from_record"], again["patch_status"]) == (True, "rejected")
    assert trial({"limit": 19}).json["held_out"]["look"] == 2


def test_a_version_of_a_pack_is_tried_with_the_runs_settings(ag, trial):
    load(ag, "[settings]\nlimit = 5\nword = 'a'", "--set", "word=b", name="agent")
    versions = [write_pack(ag, f"[settings]\nlimit = {n}\nword = 'a'", name="agent", folder=f"v{n}") for n in (12, 20)]
    assert outcome(trial(None, "--pack", versions[0])) == ("promoted", "held-out")
    assert ag("packs").json["settings"] == {"limit": 12, "word": "b"}
    load(ag, policy("approval", "agent", ["load"]))
    assert trial(None, "--pack", versions[1]).json["patch"] == "p1"
    ag("approve", "p1", "--by", "reviewer")
    assert ag("packs").lines[-1]["settings"]["limit"] == 20


def test_a_parent_that_moves_meanwhile_is_a_conflict(ag, run, trial):
    meddle = f"Store().emit('{run}', 'object.updated', {{'id': 'config#1', 'patch': {{'limit': 1}}}})"
    (ag.cwd / "stop-20-30").write_text(meddle)
    assert outcome(trial({"limit": 20})) == ("rejected", "promotion")


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "failure"])
def test_an_interrupted_trial_resumes_without_scoring_a_case_twice(ag, run, trial, how):
    stop = ag.cwd / "stop-20-30"
    stop.write_text("sys.exit(3)" if how == "failure" else "open('pid', 'w').write(str(os.getpid())); time.sleep(60)")
    process = trial({"limit": 20}, start=ag.spawn)
    if how != "failure":
        until((ag.cwd / "pid").exists)
        until(lambda: '"29"' in ag("events", "--run", ag("trials").json["fork"]).out.splitlines()[-1])
        process.send_signal(getattr(signal, how))
    assert process.wait()
    if how == "SIGKILL":
        os.kill(int((ag.cwd / "pid").read_text()), signal.SIGKILL)
    assert (ag("trials").json["verdict"], len(live_runs(ag))) == ("unfinished", 3 if how == "SIGKILL" else 1)
    stop.unlink()
    assert trial({"limit": 20}).json["verdict"] == ag("trials").json["verdict"] == "promoted"
    assert len(scored(ag)) == len(set(scored(ag))) == 80
    assert live_runs(ag) == [run]


def test_a_resumed_script_is_told_its_trials_again(ag, trial):
    argv = trial({"limit": 20}, start=lambda *args: args)
    script = ("--", "sh", "-c", 'active-graph "$@" && [ -e go ]', "sh", *argv)
    first = ag("exec", *script, status=1).json
    (ag.cwd / "go").touch()
    assert ag("exec", *script).json == first
    assert len(scored(ag)) == 80


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("true", "no score for the case '0' and 2 more"),
        ("""sed 's/}/,"score":1}/;p'""", "twice"),
        ("""sed 's/}/,"score":"1"}/'""", "must be a number"),
        ("""sed 's/}/,"score":NaN}/'""", "NaN"),
        ("""sed 's/}/,"score":1e999}/'""", "at most 1e15"),
        ("cat", "score of '0' is missing"),
        ("""echo '{"id":"other","score":1}'""", "not among the cases"),
        ("""sed '/:25/d;s/}/,"score":1}/'""", "no score for the case '25'"),
    ],
)
def test_a_bad_score_is_an_error_and_never_a_zero(ag, run, trial, command, told):
    assert told in trial({"limit": 20}, command=command, status=2).message
    assert (ag("trials").json["verdict"], live_runs(ag)) == ("error", [run])


@pytest.mark.parametrize(
    ("holdout", "told"),
    [
        ('{"id":"3"}', "both have '3'"),
        ("", "no cases"),
        ('{"id":50}\n{"id":50}', "holdout: line 2"),
        ('{"id":50}\n{}', "line 2: id is missing"),
    ],
)
def test_bad_cases_are_refused_before_anything_is_forked(ag, trial, holdout, told):
    (ag.cwd / "holdout").write_text(holdout)
    assert told in trial({"limit": 20}, status=2).message
    assert len(ag("runs").lines) == 1
