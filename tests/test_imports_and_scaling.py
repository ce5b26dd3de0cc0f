"""Speed, guarded without a clock: what is imported, the statements of a step, and SQLite's work as a run grows."""

import sys

import pytest
from support.cli import ROOT, created, event, ndjson, related, updated
from support.imports import SLOW_IMPORTS, imported
from support.inprocess import call
from support.recorded import exported, script

from activegraph_cli.db.database import Database


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ('emit --type llm.requested --payload {"model":"m"} --ctx {"dur_ms":1} --idem k', "activegraph_cli.graph"),
        ('emit --type object.updated --payload {"id":"a#1","patch":{}}', "activegraph_cli.graph"),
        ("graph --id a#1", "activegraph_cli.log.append"),
        ("events", "activegraph_cli.graph"),
        ("fork RUN 1", "activegraph_cli.log.append"),
    ],
)
def test_everyday_commands_import_nothing_slow(ag, run, line, unused):
    ag.batch(created("a"))
    ag("graph")
    loaded = imported(ag, ROOT / "scripts" / "launcher", *line.replace("RUN", run).split()) - imported(ag, "-c", "pass")
    assert "activegraph_cli.log" in loaded
    # In a checkout, a fork hashes the sources, where a wheel has a stamp.
    assert loaded & {*SLOW_IMPORTS, unused} <= ({"hashlib"} if "fork" in line else set())


def history(size):
    for n in range(1, size + 1):
        yield created("a", {"n": n}, idem=f"k{n}")
        yield related(f"a#{n}", "r", f"a#{max(n - 1, 1)}")
        yield updated("a#1", {"n": n})
        yield event("llm.requested", {"model": "m"}, **{"as": f"q{n}"})
        yield event("llm.responded", {"model": "m"}, caused_by=f"$q{n}")


def steps_of_everyday_work(folder, size, monkeypatch):
    run = call(folder, "run-start").json["run"]
    call(folder, "emit-batch", "--run", run, stdin=ndjson(history(size)))
    for name, on in (("shape", "object.created"), ("edge", "object.removed")):
        pattern = ["--match", "(x:a)-[:new]->(y)", "--absent", "y-[:none]->"]
        call(folder, "behavior-add", "--name", name, "--on", on, *pattern, "--", "true")
    call(folder, "react", "--run", run)
    call(folder, "show", run)
    digest = call(folder, "events", "--run", run, "--type", "llm.requested", "--limit", 1).json["hash"]
    steps, counts, connect = [0], {}, Database.__init__

    def counting(database, *args):
        connect(database, *args)
        database.connection.set_progress_handler(lambda: steps.__setitem__(0, steps[0] + 1), 1)

    def count(*args, stdin="", **environment):
        steps[0] = 0
        done = call(folder, *args, stdin=stdin, **environment)
        counts[len(counts), args[0]] = steps[0]
        return done

    with monkeypatch.context() as patch:
        patch.setattr(Database, "__init__", counting)
        fork = count("fork", run, size * 5 - 9).json["run"]
        more = [created("a", idem="new"), related("a#3", "new", "a#4"), event("object.removed", {"id": "a#6"})]
        for target in (fork, run):
            count("emit-batch", stdin=ndjson(more), AG_RUN=target)
            count("graph", "--id", "a#1", AG_RUN=target)
            count("graph", "--from", "a#3", AG_RUN=target)
            count("events", "--type", "object.removed", AG_RUN=target)
            count("frame-open", AG_RUN=target)
        assert count("react", "--run", run).json["fired"] == 1
        count("diff", run, fork)
        count("explain", "--run", fork, "--obj", "a#3")
        count("cache-lookup", digest)
        count("runs")
        count("show", run)
        count("calls", "--run", run, "--failed")
        count(
            "emit",
            "--run",
            call(folder, "fork", run, 12).json["run"],
            "--type",
            "object.created",
            "--payload",
            '{"kind":"a"}',
        )
    return counts


def test_no_everyday_cost_grows_with_the_history(tmp_path, monkeypatch):
    small, large = (steps_of_everyday_work(tmp_path / str(size), size, monkeypatch) for size in (20, 2000))
    assert min(small.values()) > 0
    # The allowance is for the bisection that finds a fork's counter.
    assert {step: (small[step], large[step]) for step in small if large[step] > small[step] + 400} == {}


RESUMED = """
    import os, sys
    from activegraph_cli import Store, step
    from activegraph_cli.db.database import Database

    work, connect = [], Database.__init__

    def counting(database, *args, **options):
        connect(database, *args, **options)
        database.connection.set_progress_handler(lambda: work.append(1), 1)

    def work_of(do):
        work.clear()
        do()
        return len(work)

    Database.__init__ = counting
    inner = step(lambda n: n, name="inner")
    outer = step(lambda size: sum(map(inner, range(size))), name="outer")
    size, store = int(sys.argv[1]), Store()
    outer(size)
    read = work_of(lambda: list(store.events(os.environ["AG_RUN"], type="x.none")))
    if os.environ["STATUS"] == "0":
        print([read, work_of(lambda: inner(-1))])
    sys.exit(int(os.environ["STATUS"]))
"""


def test_no_cost_in_a_resume_grows_with_the_history(ag):
    works = []
    for size in (5, 500):
        agent = ["exec", "--strict", "--key", size, "--", *script(ag, RESUMED), size]
        ag(*agent, env={"STATUS": "3"}, status=3)
        works.append(ag(*agent, env={"STATUS": "0"}).json)
    assert all(0 < large <= small + 50 for small, large in zip(*works, strict=True)), works


STEPS = """
    import os, sys
    from activegraph_cli import step
    from support import statements

    @step
    def double(n: int) -> dict[str, int]:
        return {"twice": 2 * n}

    statements.trace()
    for n in range(3):
        statements.note("next")
        double(n)
    statements.note("next")
    sys.exit(int(os.environ["STATUS"]))
"""
TURNS = """
    import json, os, sys, urllib.request

    messages = [{"role": "user", "content": f"{n} " * 500} for n in range(20)]
    for n in range(4):
        with open("statements", "a") as file:
            print("next", file=file)
        if n < 3:
            body = json.dumps({"model": "m", "messages": messages}).encode()
            reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
            messages += [reply["choices"][0]["message"], {"role": "user", "content": f"more {n} " * 100}]
    sys.exit(int(os.environ["STATUS"]))
"""


def statements_of_last_step(ag, *args, status, **variables):
    """How many SQL statements the last step of a script took, and how many of those were commits to the log."""
    variables |= {"PYTHONPATH": str(ROOT / "tests"), "STATUS": str(status)}
    process = ag.spawn("-m", "support.statements", *args, program=(sys.executable,), env=variables)
    _, err = process.communicate()
    assert process.returncode == status, err
    lines = (ag.cwd / "statements").read_text().split("next\n")[-2].splitlines()
    return len(lines), sum(line.startswith("seg-") and line.endswith(" commits") for line in lines)


def test_a_step_takes_few_statements(ag):
    agent = ["--", *script(ag, STEPS)]
    made = statements_of_last_step(ag, "exec", "--key", "k", *agent, status=3)
    served = statements_of_last_step(ag, "exec", "--key", "k", *agent, status=0)
    checked = statements_of_last_step(ag, "check", exported(ag), "--write", *agent, status=0)
    assert (made, served, checked) == ((6, 2), (6, 0), (13, 2))


def test_a_turn_through_the_gateway_takes_few_statements(ag, model):
    model.default = lambda request: f"answer {len(request.body['messages'])} " * 100
    agent = ["exec", "--gateway", "--key", "k", "--", *script(ag, TURNS)]
    made = statements_of_last_step(ag, *agent, status=3)
    served = statements_of_last_step(ag, *agent, status=0)
    assert (made, served) == ((34, 2), (16, 0))
