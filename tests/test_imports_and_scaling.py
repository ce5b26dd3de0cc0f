"""Speed, guarded without a clock: what is imported, and how many steps SQLite takes as the history grows."""

import pytest
from support.cli import ROOT, created, event, ndjson, related, updated
from support.imports import SLOW_IMPORTS, imported
from support.inprocess import call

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
