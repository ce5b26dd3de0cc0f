import shutil

import pytest
from support.cli import created, event, related, updated
from support.inprocess import call
from support.scale import sized


def test_removal_takes_edges_and_replacement_revives_without_them(ag, run):
    ag.batch(created("a", {"x": 1}), created("a"), related("a#1", "r", "a#2"), event("object.removed", {"id": "a#1"}))
    assert (ag.objects(), ag.edges(), ag("graph", "--id", "a#1").out) == ({"a#2": {}}, [], "")
    assert ag("explain", "--obj", "a#1").json["removed"] is True
    assert ag.emit("object.replaced", {"id": "a#1", "data": {"x": None}}).warnings == []
    assert [ag("graph", "--id", "a#1").json[key] for key in ("data", "version")] == [{"x": None}, 2]
    assert (ag.edges(), ag.edges("--at", 4, "--id", "a#2")) == ([], [("a#1", "r", "a#2")])
    assert "from 0 to 6" in ag("graph", "--at", 7, status=2).message


def test_explain_gives_each_change_with_its_actor_and_causes(ag, run):
    ag.batch(
        created("a"), event("x.why"), event("x.so", caused_by=3), updated("a#1", {"n": 1}, caused_by=4, actor="user")
    )
    _, change = ag("explain", "--obj", "a#1").json["history"]
    assert (change["seq"], change["actor"], change["patch"]) == (5, "user", {"n": 1})
    assert [cause["seq"] for cause in change["causes"]] == [3, 4]


def test_a_large_object_with_many_small_updates_and_forks_stays_small(ag, run):
    ag.batch(created("doc", {"text": "x" * 1_000_000}), *[updated("doc#1", {"n": n}) for n in range(1000)])
    for n in range(0, 1000, 50):
        fork = ag.fork(run, 3 + n)
        ag.batch(updated("doc#1", {"fork": n}), run=fork)
        assert ag.objects("--run", fork) == {"doc#1": {"text": "x" * 1_000_000, "n": n, "fork": n}}
    assert ag.size() < 4_000_000


def test_big_integers_keep_their_digits_through_graph_and_behaviour(ag, run):
    ag.emit("object.created", '{"kind":"a","data":{"n":18446744073709551617}}')
    ag.batch(updated("a#1", {"m": 1}))
    echo = """printf '{"type":"x.echo","payload":%s}' "$(cat)" """
    ag("behavior-add", "--name", "b", "--on", "object.created", "--match", "(a)", "--", "sh", "-c", echo)
    ag("react", "--strict")
    for command in (["graph"], ["query", "(a)"], ["events", "--type", "x.echo"], ["diff", ag.fork(run, 1), run]):
        assert '"n":18446744073709551617' in ag(*command).out


@pytest.mark.parametrize("start", [0, 100, 8192 * 3, 8192 * 20])
def test_a_damaged_projection_is_rebuilt(ag, run, start):
    ag.batch(*[created("a", {"n": n}) for n in range(4000)])
    whole = ag("graph").out
    with (ag.store / "ag-proj.db").open("r+b") as projection:
        projection.seek(start)
        projection.write(b"\xff" * 8192 * 30)
    assert ag("graph").out == whole


def test_a_projection_that_is_ahead_of_the_log_is_not_believed(ag, run):
    shutil.copytree(ag.store, ag.cwd / "older")
    ag.batch(created("lost"))
    ag("graph")
    shutil.copy(ag.store / "ag-proj.db", ag.cwd / "older")
    ag.env["AG_DIR"] = "older"
    ag.batch(created("kept"))
    assert list(ag.objects()) == ["kept#1"]


def test_query_with_a_long_pattern_and_several_absent_edges(ag, run):
    ag.batch(
        *[created("n", {"i": i}) for i in range(1, 82)],
        *[related(f"n#{i}", "next", f"n#{i + 1}") for i in range(1, 81)],
    )
    pattern = "-[:next]->".join(f"(v{i})" for i in range(80))
    assert len(ag("query", pattern).lines) == 2
    match = ag("query", pattern, "--absent", "v0<-[:next]-", "--absent", "v79-[:other]->").json
    assert (match["seq"], match["bind"]["v79"]["data"]) == (161, {"i": 80})
    assert ag("query", pattern, "--where", "v79.data ->> 'i' = 81 AND v0.version = 1").json["bind"]["v0"]["id"] == "n#2"
    assert ag("query", pattern, "--at", 160).lines == []


def test_a_repeated_variable_is_one_object(ag, run):
    ag.batch(created("a"), created("a"), related("a#1", "r", "a#2"), related("a#2", "r", "a#2"))
    assert ag("query", "(x)-[:r]->(x)").json["key"] == "a#2"
    assert [match["key"] for match in ag("query", " (x:a) <-[:r]- (y) ").lines] == ["a#2|a#1", "a#2|a#2"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["(a:x"], "pattern: column 5: expecting ')', found the end"),
        (["(a)-[r]->(b)"], "pattern: column 6: expecting ':', found 'r'"),
        (["(a)-[:r]-(b)"], "pattern: column 9: expecting '->'"),
        (["(a:x)-[:r]->(a:y)"], "pattern: column 16: a is already a x"),
        (["(a)", "--absent", "b-[:r]->"], "absent: column 1: the pattern has no variable b"),
        (["(a)", "--where", "a.nope = 1"], "where: no such column: a.nope"),
        (["(a)", "--where", "1) OR (1"], "where: "),
        (["(a)", "--where", "a.id = ?"], "where: "),
        (["(a)", "--where", "(SELECT 1 FROM objects)"], "where: no such table"),
        (["(a)", "--where", "json('x')"], "where: malformed JSON for a#1"),
        (
            ["(a)", "--where", "(WITH r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT count(*) FROM r)"],
            "where: it takes",
        ),
    ],
)
def test_a_bad_query_says_where(ag, run, args, message):
    ag.batch(created("a"))
    assert ag("query", *args, status=2).message.startswith(message)


def test_a_long_lineage_of_forks(tmp_path):
    seqs = range(1, sized(101, 301))
    run = call(tmp_path, "run-start").json["run"]
    for seq in seqs:
        run = call(tmp_path, "fork", run, seq).json["run"]
        call(tmp_path, "emit", "--run", run, "--type", "object.created", "--payload", '{"kind":"a"}')
    assert [node["id"] for node in call(tmp_path, "graph", "--run", run).lines] == [f"a#{n}" for n in seqs]
