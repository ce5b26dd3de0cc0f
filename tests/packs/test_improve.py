"""The improve pack, and the examples that are built on it."""

import json
import os
import re
import signal

import pytest
from support.cli import ROOT, created, event, ndjson, until, updated
from support.packs import load, policy

# A case passes if its place among 20 is under the limit of its class: "low" for the first 12, and else "high".
SCORE = r"""
set -- $(active-graph graph --kind config | sed 's/.*"low":\([0-9]*\),"high":\([0-9]*\).*/\1 \2/')
tr -dc '0-9\n' | while read -r id; do
  [ ! -e "stop-$1-$id" ] || . "./stop-$1-$id"
  if [ $((id % 20)) -lt 12 ]; then class=low limit=$1; else class=high limit=$2; fi
  echo "{\"id\":$id,\"score\":$((id % 20 < limit)),\"class\":\"$class\"}"
done
"""
# Its nth answer is the nth line of a file.
PROPOSE = 'cat >>requests; sed -n "$(($(wc -l <requests)))p" answers'


def proposal(**patch):
    return {"why": "a guess", "change": [updated("config#1", patch)]}


@pytest.fixture
def improve(ag, run):
    ag("pack-load", "improve")
    ag.batch(created("config", {"low": 2, "high": 19}))
    (ag.cwd / "score.sh").write_text(SCORE)
    for name, ids in (("cases", range(20)), ("holdout", range(7700, 7720))):
        (ag.cwd / name).write_text(ndjson({"id": n} for n in ids))

    def go(answers, *args, command="sh score.sh", proposer=("--propose", PROPOSE), start=ag, **options):
        (ag.cwd / "answers").write_text(ndjson(answers))
        terms = ("--eval", command, "--cases", "cases", "--holdout", "holdout", *proposer)
        classes = ("--class", "low=config.low", "--class", "high=config.high")
        return start("improve", "run", *terms, *classes, *args, **options)

    return go


def requests(ag):
    return [json.loads(line) for line in (ag.cwd / "requests").read_text().splitlines()]


def test_a_class_edits_its_own_part_hears_of_its_failures_and_retires(ag, run, improve):
    broken = {"change": [event("no.such")]}
    answers = [proposal(high=20), proposal(low=3), proposal(low=12), "sorry", broken, proposal(high=0)]
    *rounds, summary = improve(answers).lines
    assert [(entry["class"], entry["verdict"], entry["gate"]) for entry in rounds] == [
        ("low", "rejected", "static"),
        ("low", "rejected", "held-out"),
        ("low", "promoted", "held-out"),
        ("high", "rejected", "proposal"),
        ("high", "rejected", "proposal"),
        ("high", "rejected", "in-sample"),
    ]
    assert (summary["stopped"], summary["retired"], summary["mean"]) == ("retired", ["high"], 0.95)
    assert ag.objects() == {"config#1": {"low": 12, "high": 19}}
    last = requests(ag)[-1]
    assert [failed["gate"] for failed in last["rejected"]] == ["static", "held-out", "proposal", "proposal"]
    assert last["failures"] == [{"id": "19", "score": 0, "case": {"id": 19}}]
    assert not re.search(r"77\d\d|held_out|p is", json.dumps(requests(ag)))
    assert improve([]).json == summary
    assert [found["run"] for found in ag("runs", "--status", "live").lines] == [run]


def test_a_repeated_change_is_answered_from_the_record_and_both_budgets_stop_it(ag, improve):
    answers = [proposal(high=20)] * 3
    assert improve(answers, "--trials", 2).lines[-1]["stopped"] == "max_trials"
    assert [entry["trial"] for entry in ag("improve", "rounds").lines] == ["t1", "t1"]
    ag("budget", "--calls", 2)
    assert "budget of calls" in improve(answers, status=6).message
    assert len(requests(ag)) == 2


def test_it_goes_on_after_a_kill_without_asking_again(ag, run, improve):
    stop = ag.cwd / "stop-12-7705"
    stop.write_text("echo $$ >pid.new; mv pid.new pid; exec sleep 60")
    process = improve([proposal(low=12)], start=ag.spawn)
    until((ag.cwd / "pid").exists)
    process.kill()
    process.wait()
    os.killpg(os.getpgid(int((ag.cwd / "pid").read_text())), signal.SIGKILL)
    stop.unlink()
    assert improve([], "--trials", 1).lines[0]["verdict"] == ag("trials").json["verdict"] == "promoted"
    assert (len(requests(ag)), len(ag("runs", "--status", "live").lines)) == (1, 1)


def test_a_round_that_cannot_finish_can_be_dropped_and_a_held_one_waits(ag, improve):
    load(ag, policy("approval", "config"))
    (ag.cwd / "stop-11-9").write_text("exit 3")
    answers = [proposal(low=11), proposal(low=12)]
    assert "--drop" in improve(answers, status=1).error["hint"]
    assert "promotion of round 2 waits" in improve(answers, "--drop", status=8).message
    ag("approve", "p1", "--by", "operator")
    assert [entry["verdict"] for entry in ag("improve", "rounds").lines] == ["rejected", "promoted"]


def test_a_model_classifies_and_proposes(ag, improve):
    (ag.cwd / "classes").write_text(json.dumps({"failures": [{"id": 3, "class": "high"}]}))
    (ag.cwd / "change").write_text(f"Here it is:\n```json\n{json.dumps(proposal(low=12))}\n```")
    model = {"AG_MODEL": "scripted", "AG_LLM_VIA": "grep -q 'Put each' && cat classes || cat change"}
    unclassified = """sed 's/}/,"score":0}/'"""
    assert '"class"' in improve([], command=unclassified, status=2).error["hint"]
    first, summary = improve([], "--trials", 1, command=unclassified, proposer=(), env=model).lines
    assert (first["class"], summary["failures"]) == ("high", {"high": 1, "unclassified": 19})
    assert "config.low" in first["reason"]


def test_doubtful_scores_and_shared_cases_reach_no_proposer(ag, improve):
    for command, told in (
        ("true", "no score"),
        ("cat", "must be a number"),
        ("""sed 's/}/,"score":0}/;p'""", "line 2"),
    ):
        assert told in improve([], command=command, status=2).message
    (ag.cwd / "holdout").write_text('{"id":"3"}\r\n', encoding="utf-16")
    assert "both have '3'" in improve([], status=2).message
    assert not (ag.cwd / "requests").exists()


def test_the_card_player_improves_on_unseen_seeds(ag):
    *rounds, _, _, unseen = ag.shell(f'TRIALS=5 UNSEEN=400 bash "{ROOT}/examples/cards/play.sh" out').lines
    assert {entry["verdict"] for entry in rounds} == {"promoted", "rejected"}
    assert unseen["lead_after"] - unseen["lead_before"] > 3 * unseen["standard_error_of_gain"]
    assert unseen["won_after"] > unseen["won_before"]
