"""Case files as people have them, and what an evaluation spends."""

import gzip
import json

import pytest
from support.cli import created, ndjson, updated

CSV = 'Task ID,question\nq1,"Café, or\ntea?"\nq2,007\n'
EXPECTED = [
    {"id": "q1", "Task ID": "q1", "question": "Café, or\ntea?"},
    {"id": "q2", "Task ID": "q2", "question": "007"},
]
WITHOUT_ID = [{key: value for key, value in case.items() if key != "id"} for case in EXPECTED]


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode(),
        gzip.compress(CSV.encode(), mtime=0),
        CSV.replace("\n", "\r\n").encode("utf-8-sig") + b",\r\n",
        CSV.replace("D,", "D\t").replace("1,", "1\t").replace("2,", "2\t").encode("utf-16"),
        b"sep=;\n" + CSV.replace("D,", "D;").replace("1,", "1;").replace("2,", "2;").encode(),
        b"My cases,\n,\n" + CSV.encode(),
        json.dumps({"version": 1, "data": WITHOUT_ID}).encode(),
        gzip.compress(json.dumps(WITHOUT_ID, indent=2).encode(), mtime=0),
    ],
)
def test_every_form_gives_the_same_cases(ag, content):
    assert ag("cases", "-", stdin=content).lines == EXPECTED


def test_ids_are_made_from_content_unless_a_field_tells_the_cases_apart(ag):
    cases = [{"user_id": 1, "valid": "a"}, {"user_id": 1, "valid": "b"}]
    made = ag("cases", "-", stdin=ndjson(cases * 2))
    assert "2 of its cases repeat" in made.err
    assert made.lines == ag("cases", "-", stdin=ndjson(cases[::-1])).lines[::-1]
    assert [case["id"] for case in ag("cases", "-", "--id", "valid", stdin=ndjson(cases)).lines] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"a,b\n1,2\n1,2,3\n", "line 3"),
        (b'a,b\n1,"2\n', "not valid CSV"),
        (gzip.compress(b"a\n1\n", mtime=0)[:-9], "damaged"),
        (b"a,a\n1,2", "two columns"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(ag, content, told):
    assert told in ag("cases", "-", stdin=content, status=2).message


def write(ag, name, first_id, numbers):
    (ag.cwd / name).write_text("id,n\n" + "".join(f"{first_id + place},{n}\n" for place, n in enumerate(numbers)))


def trial(ag, command, limit=1, status=0):
    (ag.cwd / "change").write_text(json.dumps(updated("config#1", {"limit": limit})))
    files = ("--change", "change", "--cases", "cases", "--holdout", "holdout")
    return ag("trial", "--eval", command, *files, status=status)


FLAT = """sed 's/}/,"score":1}/'"""


def test_the_same_cases_under_new_ids_are_no_held_out_set_and_no_fresh_one(ag, run):
    ag.batch(created("config"))
    write(ag, "cases", 0, range(20))
    write(ag, "holdout", 100, reversed(range(20)))
    assert "under another id" in trial(ag, FLAT, status=2).message
    write(ag, "holdout", 100, range(19, 39))
    first = trial(ag, FLAT)
    assert ("1 of the 20" in first.err, first.json["held_out"]["look"]) == (True, 1)
    write(ag, "holdout", 200, range(19, 39))
    assert trial(ag, FLAT, 2).json["held_out"]["look"] == 2


def test_an_evaluation_spends_the_runs_budget_and_a_refused_call_is_no_score(ag, run):
    ag.batch(created("config"))
    write(ag, "cases", 0, range(4))
    write(ag, "holdout", 100, range(4, 8))
    (ag.cwd / "eval.sh").write_text("""while read -r case; do
      active-graph call --name ask -- sh -c 'echo >>asked' "$case" </dev/null && score=1 || score=0
      echo "${case%\\}},\\"score\\":$score}"; done""")
    ag("budget", "--calls", 10)
    assert "budget of calls" in trial(ag, "sh eval.sh", status=6).message
    assert (ag("budget").json["used"]["calls"], len((ag.cwd / "asked").read_text())) == (10, 10)
    ag("budget", "--calls", 100)
    assert trial(ag, "sh eval.sh").json["held_out"]["baseline"] == 1
    before = ag("budget").json["used"]["calls"]
    assert [line["score"] for line in ag("score", "--eval", "sh eval.sh", "--cases", "cases").lines] == [1] * 4
    assert ag("budget").json["used"]["calls"] == before + 4 == len((ag.cwd / "asked").read_text())
