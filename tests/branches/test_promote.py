"""Promoting a fork, and rolling a graph back."""

import itertools
import json
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import agents
from support.cli import created, event, ndjson, related, updated
from support.inprocess import call
from support.packs import load, policy
from support.rpc import Server
from support.scale import sized

from activegraph_cli.write.optimistic import MAX_TRIES
from activegraph_cli.write.run_writer import RunWriter


def removed(object_id):
    return event("object.removed", {"id": object_id})


def replaced(object_id, data):
    return event("object.replaced", {"id": object_id, "data": data})


def edge(src, dst, data=None):
    return event("relation.created", {"src": src, "kind": "to", "dst": dst, "data": data})


def cut(src, dst):
    return event("relation.removed", {"src": src, "kind": "to", "dst": dst})


@pytest.fixture
def fork(ag, run):
    """Cut at seq 5 from a run with three objects and an edge."""
    first = created("t", {"a": 1, "deep": {"x": 1, "y": 1}})
    ag.batch(first, created("t"), created("t"), edge("t#1", "t#2", {"w": 1}))
    return ag.fork(run, 5)


def test_fields_merge_and_new_objects_take_their_edges_along(ag, fork):
    ag.batch(updated("t#1", {"deep": {"x": 2}}), created("t", {"by": "parent"}), edge("t#1", "t#2", {"w": 1, "p": 1}))
    ag.batch(
        updated("t#1", {"a": None, "deep": {"y": 3}}),
        *(created("t", {"by": "fork"}), created("t"), edge("t#4", "t#5"), edge("t#1", "t#4"), removed("t#3")),
        edge("t#1", "t#2", {"w": 2}),
        run=fork,
    )
    before = ag.events()
    plan = ag("promote", fork, "--dry-run").json
    assert ag.events() == before
    assert plan["relations"]["created"][0] == {"src": "$1", "kind": "to", "dst": "$2"}

    result = ag("promote", fork, "--actor", "ada").json
    assert [(new["from"], new["id"]) for new in result["objects"]["created"]] == [("t#4", "t#5"), ("t#5", "t#6")]
    assert result["objects"]["updated"] == [{"id": "t#1", "patch": {"a": None, "deep": {"y": 3}}}]
    assert result["relations"]["updated"] == [{"src": "t#1", "kind": "to", "dst": "t#2", "data": {"w": 2, "p": 1}}]
    assert ag.objects() == {
        "t#1": {"deep": {"x": 2, "y": 3}},
        "t#2": {},
        "t#4": {"by": "parent"},
        "t#5": {"by": "fork"},
        "t#6": {},
    }
    assert sorted(ag.edges()) == [("t#1", "to", "t#2"), ("t#1", "to", "t#5"), ("t#5", "to", "t#6")]
    marker, *others = written = ag.events()[len(before) :]
    assert len(written) == result["count"] == plan["count"]
    assert marker["payload"] == {"fork": fork, "fork_seq": 12, "base_seq": 5, "events": 7, "created": ["t#4", "t#5"]}
    assert {(other["actor"], other["caused_by"]) for other in others} == {("ada", marker["seq"])}


def test_a_fork_that_goes_on_is_merged_from_where_it_left_off(ag, fork):
    ag.batch(created("t"))
    ag.batch(created("t", {"n": 1}), updated("t#1", {"a": 2}), run=fork)
    ag("promote", fork)
    ag.batch(updated("t#1", {"a": 3}))
    ag.emit("x.note", {}, "--run", fork)
    before = ag.events()
    assert ag("promote", fork).json["count"] == 0
    assert ag.events() == before
    ag.batch(updated("t#4", {"n": 2}), created("t"), edge("t#4", "t#5"), run=fork)
    assert ag("promote", fork).json["count"] == 4
    objects = ag.objects()
    assert (objects["t#1"]["a"], objects["t#4"], objects["t#5"]) == (3, {}, {"n": 2})
    assert ("t#5", "to", "t#6") in ag.edges()


def test_equal_edits_are_no_conflict_then_or_later(ag, fork):
    ag.batch(updated("t#1", {"a": 2}), removed("t#2"))
    ag.batch(updated("t#1", {"a": 2.0}), removed("t#2"), run=fork)
    assert ag("promote", fork).json["count"] == 1
    ag.batch(updated("t#1", {"a": 3}))
    assert ag("promote", fork).json["count"] == 0


@pytest.mark.parametrize(
    ("in_parent", "in_fork", "reasons"),
    [
        ([updated("t#1", {"deep": None})], [updated("t#1", {"deep": {"x": 2}})], ["both_changed"]),
        ([edge("t#1", "t#2", {"w": 2})], [edge("t#1", "t#2", {"w": 3})], ["both_changed"]),
        ([removed("t#3")], [updated("t#3", {"a": 1}), edge("t#1", "t#3")], ["removed_in_parent", "edge_to_removed"]),
        ([removed("t#3")], [created("t"), edge("t#4", "t#3")], ["edge_to_removed"]),
        ([cut("t#1", "t#2")], [edge("t#1", "t#2", {"w": 3})], ["removed_in_parent"]),
        ([updated("t#3", {"a": 1}), edge("t#1", "t#3")], [removed("t#3")], ["removed_in_fork", "would_lose_edge"]),
        ([edge("t#1", "t#2", {"w": 2})], [removed("t#2")], ["removed_in_fork"]),
        ([edge("t#1", "t#3")], [removed("t#3")], ["would_lose_edge"]),
        ([created("t"), edge("t#4", "t#3")], [created("t"), edge("t#4", "t#3"), removed("t#3")], ["would_lose_edge"]),
        ([created("t")], [edge("t#1", "t#4")], ["edge_to_unknown"]),
    ],
)
def test_a_conflict_stops_everything(ag, fork, in_parent, in_fork, reasons):
    ag.batch(*in_parent)
    ag.batch(*in_fork, created("harmless"), run=fork)
    before = ag.events()
    assert [conflict["reason"] for conflict in ag("promote", fork, status=1).json["conflicts"]] == reasons
    assert ag.events() == before


def test_each_clashing_field_is_listed_and_agreeing_settles_it(ag, fork):
    ag.batch(updated("t#1", {"a": 2, "deep": {"a b": 1}}))
    ag.batch(updated("t#1", {"a": None, "deep": {"a b": 2}}), run=fork)
    assert ag("promote", fork, "--dry-run", status=1).json["conflicts"] == [
        {"reason": "both_changed", "id": "t#1", "path": "$.a", "base": 1, "parent": 2},
        {"reason": "both_changed", "id": "t#1", "path": '$.deep."a b"', "parent": 1, "fork": 2},
    ]
    ag.batch(updated("t#1", {"a": 1, "deep": {"a b": 2}}))
    ag("promote", fork)
    assert ag.objects() == ag.objects("--run", fork)


def test_nulls_digits_depth_and_size_survive(ag, fork):
    exact = (
        '"n":null,"big":123456789012345678901234567890,"f":1.10,"s":"\\ud800","d":' + '{"d":' * 500 + "%s" + "}" * 500
    )
    ag.batch(updated("t#2", {"p": "p" * 4000}))
    ag.emit("object.replaced", f'{{"id":"t#2","data":{{{exact % 1}}}}}', "--run", fork)
    ag("promote", fork, env={"AG_MAX_PAYLOAD": "4096"})
    assert f'"{"p" * 4000}",{exact % 1}}}' in ag("graph", "--id", "t#2").out
    ag.emit("object.replaced", f'{{"id":"t#2","data":{{{exact % 2}}}}}', "--run", fork)
    ag("promote", fork)
    assert exact % 2 in ag("graph", "--id", "t#2").out


def test_the_target_is_the_direct_parent_wherever_the_cut_lies(ag, fork):
    for seq in (0, 2):
        early = ag.fork(fork, seq)
        ag.batch(created("t", {"cut": seq}), run=early)
        assert ag("promote", early).json["run"] == fork
    ag("promote", fork)
    assert [ag.objects()[name] for name in ("t#4", "t#5")] == [{"cut": 0}, {"cut": 2}]


def test_what_cannot_be_done_is_said(ag, run, fork):
    assert "not a fork" in ag("promote", run, status=2).message
    assert "actor must be" in ag("promote", fork, "--actor", "A B", status=2).message
    assert "from 0 to 5" in ag("rollback", "--to", 6, status=2).message
    assert "--to" in ag("rollback", status=2).message
    ag("run-end")
    assert f"the parent of {fork}: run {run} is not live" in ag("promote", fork, status=2).message
    assert "not live" in ag("rollback", "--to", 1, status=2).message
    ag("run-end", "--run", fork)
    ag("purge", "--run", fork)
    assert "purged" in ag("promote", fork, status=3).message


@pytest.mark.parametrize(("moves", "status"), [(1, 0), (MAX_TRIES, 4)])
def test_a_parent_that_moves_is_merged_again(ag, fork, monkeypatch, moves, status):
    ag.batch(replaced("t#2", {"n": None}), run=fork)
    submit, turns = RunWriter.write_for_caller, itertools.count(1)

    def overtaken(gate, spool, premises):
        if (turn := next(turns)) <= moves:
            ag.batch(updated("t#2", {"turn": turn}))
        return submit(gate, spool, premises)

    monkeypatch.setattr(RunWriter, "write_for_caller", overtaken)
    call(ag.store, "promote", fork, status=status)
    assert ag.objects()["t#2"] == {"turn": moves} | ({} if status else {"n": None})


def test_a_batch_that_is_held_and_stored_later_still_maps_its_ids(ag, fork):
    ag.batch(created("t"), edge("t#1", "t#4"), run=fork)
    load(ag, policy("approval", "to", ["link"]))
    assert ag("promote", fork, status=8).json["patch"] == "p1"
    ag.batch(created("t"), created("t"))
    ag("approve", "p1", "--by", "reviewer")
    ag.batch(updated("t#4", {"n": 1}), run=fork)
    assert ag("promote", fork).json["objects"]["updated"] == [{"id": "t#6", "patch": {"n": 1}}]
    assert ("t#1", "to", "t#6") in ag.edges()


def test_in_a_body_a_promotion_joins_the_output_once(ag, fork):
    ag.batch(created("t"), edge("t#1", "t#4"), run=fork)
    ag.batch(created("t"), event("x.go"))
    agents.behavior(ag, "merger", f"active-graph promote {fork} > said; active-graph promote {fork}")
    ag("react")
    assert json.loads((ag.cwd / "said").read_text())["deferred"] is True
    assert list(ag.objects())[3:] == ["t#4", "t#5"]
    assert ("t#1", "to", "t#5") in ag.edges()
    assert ag("promote", fork).json["count"] == 0


def test_a_resumed_script_repeats_neither(ag, fork):
    ag.batch(created("t"), run=fork)
    steps = f"""active-graph promote {fork}; active-graph graph >> seen; note a
        active-graph rollback --to 7; active-graph graph >> seen; note b; exit 3"""
    ag("exec", *agents.script(steps), status=3)
    events, seen = ag.events(), (ag.cwd / "seen").read_text()
    ag("exec", *agents.script(steps), status=3)
    assert ag.events() == events
    assert (ag.cwd / "seen").read_text() == seen * 2
    assert list(ag.objects())[3:] == ["t#4", "note#2"]


def test_both_are_offered_over_rpc(ag, run, fork):
    ag.batch(created("t"), run=fork)
    client = Server(ag).client()
    assert client("promote", fork=fork)["objects"]["created"][0]["id"] == "t#4"
    assert client("rollback", run=run, to=5, dry_run=True)["objects"]["removed"] == [{"id": "t#4"}]
    client.close()


def test_a_rollback_revives_and_can_be_rolled_back(ag, fork):
    then = ag.objects()
    ag.batch(removed("t#1"), replaced("t#2", {"n": None}), created("t"), related("t#4", "to", "t#3"))
    now, before = (ag.objects(), ag.edges()), ag.events()
    assert ag("rollback", "--to", 5, "--dry-run").json["count"] == 5
    assert ag.events() == before
    assert ag("rollback", "--to", 5).json["objects"]["revived"] == [{"id": "t#1", "data": then["t#1"]}]
    assert ag.objects() == then
    assert [found["data"] for found in ag("graph", "--edges").lines] == [{"w": 1}]
    assert ag("rollback", "--to", 5).json["count"] == 0
    ag("rollback", "--to", 9)
    assert (ag.objects(), ag.edges()) == now


ABSENT, CLASH = "absent", "clash"
FIELDS = lambda values: st.dictionaries(st.sampled_from("abc"), values, max_size=2)  # noqa: E731
DATA = FIELDS(st.recursive(st.sampled_from([None, 2, 3, [None]]), FIELDS, max_leaves=3))
IDS = st.integers(1, 5).map("t#{}".format)
STEPS = st.lists(
    st.builds(created, st.just("t"), DATA)
    | st.builds(updated, IDS, DATA)
    | st.builds(replaced, IDS, DATA | st.just("text"))
    | st.builds(removed, IDS)
    | st.builds(edge, IDS, IDS, st.none() | DATA)
    | st.builds(cut, IDS, IDS),
    max_size=6,
)


class Played:
    """A run in this process. Its state maps each object's id, and each edge's ends, to the data."""

    def __init__(self, folder, *command):
        self.folder = folder
        self.id = call(folder, *command).json["run"]

    def __call__(self, *args, **options):
        return call(self.folder, *args, AG_RUN=self.id, **options)

    def state(self, *args):
        edges = {(found["src"], found["dst"]): found.get("data", {}) for found in self("graph", "--edges", *args).lines}
        return {node["id"]: node["data"] for node in self("graph", *args).lines} | edges

    def play_soundly(self, steps):
        """Leaves out the edges that would lack an end."""
        for step in steps:
            ends = {step["payload"][end] for end in ("src", "dst") if end in step["payload"]}
            if not ends or ends <= self.state().keys():
                self("emit-batch", stdin=ndjson([step]))


def three_way(base, ours, theirs):
    if theirs in (base, ours):
        return ours
    if base == ours:
        return theirs
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return CLASH
    sides = (base if isinstance(base, dict) else {}, ours, theirs)
    fields = {key: three_way(*(side.get(key, ABSENT) for side in sides)) for key in ours | theirs}
    return CLASH if CLASH in fields.values() else {key: value for key, value in fields.items() if value != ABSENT}


def renamed(state, ids):
    return {ids[key] if isinstance(key, str) else (ids[key[0]], ids[key[1]]): data for key, data in state.items()}


@settings(max_examples=sized(20, 100))
@given(STEPS, st.lists(st.tuples(STEPS, STEPS), min_size=1, max_size=3))
def test_promotions_equal_a_plain_merge_of_whole_graphs(shared, rounds):
    with tempfile.TemporaryDirectory() as folder:
        parent = Played(folder, "run-start")
        parent.play_soundly([created("t"), created("t"), created("t"), edge("t#1", "t#2"), *shared])
        fork = Played(folder, "fork", parent.id, len(parent("events").lines))
        creations = lambda: [made["payload"]["id"] for made in parent("events", "--type", "object.created").lines]  # noqa: E731
        base, ids = fork.state(), {name: name for name in creations()}
        for in_parent, in_fork in rounds:
            parent.play_soundly(in_parent)
            fork.play_soundly(in_fork)
            ours, theirs = parent.state(), fork.state()
            new = [key for key in theirs if isinstance(key, str) and key not in ids]
            later_ids = ids | {name: f"t#{n}" for n, name in enumerate(new, len(creations()) + 1)}
            expected = three_way(renamed(base, ids), ours, renamed(theirs, later_ids))
            if expected == CLASH or any(set(key) - expected.keys() for key in expected if isinstance(key, tuple)):
                assert parent("promote", fork.id, status=1).json["conflicts"]
                assert parent.state() == ours
            else:
                assert parent("promote", fork.id).warnings == []
                assert parent.state() == expected
                assert parent("promote", fork.id).json["count"] == 0
                base, ids = theirs, later_ids


@settings(max_examples=sized(20, 100))
@given(STEPS, STEPS, STEPS)
def test_a_rollback_gives_the_graph_at_that_seq_dangling_edges_and_all(early, late, later):
    with tempfile.TemporaryDirectory() as folder:
        run = Played(folder, "run-start")
        seq = run("emit-batch", stdin=ndjson([created("t"), created("t"), *early])).json["last_seq"]
        run("emit-batch", stdin=ndjson([created("t"), *late, *later]))
        run("rollback", "--to", seq)
        assert run.state() == run.state("--at", seq)
        assert run("rollback", "--to", seq).json["count"] == 0
