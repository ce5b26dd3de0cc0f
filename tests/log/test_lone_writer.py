"""A writer that stays open remembers where it left a run, and that it had no rules. Others may change either."""

import pytest
from support.recorded import effects, script

from activegraph_cli import Error, Store


@pytest.mark.parametrize("size", [1, 5000])
def test_two_writers_that_take_turns_keep_one_sound_chain(ag, run, size):
    writers = [Store(ag.store, env={"AG_CHAIN": "1"}) for _ in range(2)]
    turns = [0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 1, 0]
    for n, turn in enumerate(turns):
        receipt = writers[turn].emit(run, "object.created", {"kind": "note", "data": str(n) * size}, idem=f"k{n}")
        assert (receipt["seq"], receipt["id"]) == (n + 2, f"note#{n + 1}")
        assert writers[1 - turn].emit(run, "object.created", {"kind": "note", "data": str(n) * size}, idem=f"k{n}")
    assert [event["payload"]["data"] for event in ag.events("--since", 1)] == [str(n) * size for n in range(len(turns))]
    assert ag("verify", "--run", run).json["ok"]


def test_a_refusal_that_rests_on_an_old_end_does_not_count(ag, run):
    store = Store(ag.store)
    for _ in range(2):
        store.emit(run, "x.a", {})
    ag.batch({"type": "x.b", "payload": {}}, {"type": "x.b", "payload": {}})
    assert store.emit(run, "x.a", {}, caused_by=5)["seq"] == 6


@pytest.mark.parametrize(
    "words", [("run-end", "--run", "RUN", "--status", "done"), ("fork", "RUN", 1, "--close-parent")]
)
def test_nothing_is_added_to_a_run_that_another_has_ended(ag, run, words):
    store = Store(ag.store)
    for _ in range(2):
        store.emit(run, "x.a", {})
    ag(*(run if word == "RUN" else word for word in words))
    with pytest.raises(Error, match="is not live"):
        store.emit(run, "x.late", {})
    assert not ag.events("--type", "x.late")


@pytest.mark.parametrize("when", ["within", "between"])
def test_a_budget_that_another_sets_meanwhile_stops_the_next_step(ag, when):
    ag.scripts_may_raise = True
    agent = script(
        ag,
        """
        import os, subprocess, sys
        from activegraph_cli import step

        def set_budget(n, when):
            if (n, when) == (2, sys.argv[1]):
                outside = os.environ | {"AG_EXEC": ""}
                subprocess.run(["active-graph", "budget", "--calls", "3"], env=outside, check=True)

        @step
        def pay(n):
            print(n, file=open("effects", "a"), flush=True)
            set_budget(n, "within")

        for n in range(5):
            pay(n)
            set_budget(n, "between")
        """,
    )
    assert "budget of calls" in ag("exec", "--", *agent, when, status=1).err
    assert effects(ag) == ["0", "1", "2"]
