"""Where a command is running, and the marks that say so."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import PRELUDE, behavior, ran, script
from support.packs import load, policy

from activegraph_cli.log import marks


def run_with_key(ag, key):
    return ag("runs", "--tag", f"key:{key}").json["run"]


@pytest.mark.parametrize("store", ["plain", "with space: and %20"])
@pytest.mark.parametrize("around", ["", "active-graph call --name child -- "], ids=["directly", "in a call"])
def test_an_inner_script_stays_part_of_the_outer_one(ag, store, around):
    ag.env["AG_DIR"] = str(ag.cwd / store)
    (ag.cwd / "inner").write_text(PRELUDE + "note own; AG_RUN=$OUTER note outer; AG_RUN=$OUTER ask a; test -e go")
    agent = script(f"OUTER=$AG_RUN {around}active-graph exec --key inner -- bash inner")
    ag("exec", "--key", "outer", *agent, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "outer", *agent)
    assert list(ag.objects("--run", run_with_key(ag, "outer")).values()) == ["outer"]
    assert list(ag.objects("--run", run_with_key(ag, "inner")).values()) == ["own"]
    assert ran(ag) == ["a"]


def test_what_an_inner_script_that_is_done_wrote_is_seen_and_is_its_own(ag):
    (ag.cwd / "inner").write_text(PRELUDE + "AG_RUN=$OUTER note same")
    agent = script("""OUTER=$AG_RUN active-graph exec --key inner -- bash inner > /dev/null
    active-graph graph | wc -l; test -e go; note same > /dev/null""")
    assert ag("exec", "--key", "outer", *agent, status=1).json == 1
    (ag.cwd / "go").touch()
    assert ag("exec", "--key", "outer", *agent).json == 1
    assert list(ag.objects("--run", run_with_key(ag, "outer")).values()) == ["same", "same"]
    ag("export", "--run", run_with_key(ag, "outer"), "-o", "run.jsonl")
    ag("check", "run.jsonl", *agent)


def test_a_callers_field_is_what_readers_see_beside_a_mark_of_its_name(ag, run):
    emit = ["active-graph", "emit", "--type", "x.a", "--payload", "{}", "--ctx", '{"in_call":"mine"}']
    ag("call", "--name", "t", "--", *emit)
    assert ag.events("--type", "x.a")[0]["ctx"] == {"in_call": "mine"}


def test_a_body_inside_another_runs_body_writes_to_the_outer_firing(ag, run):
    other = ag.start()
    behavior(ag, "outer", f"active-graph react --strict --run {other} >&2; exit 1", "--on", "x.go")
    behavior(ag, "inner", f"AG_RUN={run} note leaked", "--on", "x.inner")
    ag.emit("x.inner", {}, "--run", other)
    ag.emit("x.go")
    assert ag("react").json["failed"] == 1
    assert ag.events("--run", other)[-1]["payload"]["ok"]
    assert ag.objects() == {}


@pytest.mark.parametrize("variable", ["AG_EXEC", "AG_FIRING"])
def test_a_malformed_variable_is_named(ag, run, variable):
    assert variable in ag.emit("x.a", env={variable: "nonsense"}, status=2).message


OWN = {"call": 1, "renews": 2, "in_gate": True, "exec_step": True, "in_call": "x", "exec_reacts": 5, "note": "in_call"}


@pytest.mark.parametrize("under_exec", [True, False])
def test_a_callers_ctx_never_changes_what_counts(ag, run, under_exec):
    agent = f"""for n in 1 2; do
      seq=$(active-graph emit --type tool.requested --payload '{{"name":"t"}}' \\
        --ctx "$(echo '{json.dumps(OWN)}' | jq -c ".call = $n")" | jq .seq)
      active-graph emit --type tool.responded --caused-by $seq --payload "{{\\"result\\":$((n == 1 ? FIRST : 2))}}"
    done"""
    ag("exec", *script(agent), env={"FIRST": "1"}) if under_exec else ag.shell(agent, env={"FIRST": "1"})
    assert ag.events("--type", "tool.requested")[0]["ctx"] == OWN
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl", *script(agent), env={"FIRST": "1"})
    ag("check", "run.jsonl", *script(agent), env={"FIRST": "99"}, status=7)


def test_a_callers_ctx_does_not_hide_the_run_from_a_script(ag, run):
    ag.emit("object.created", {"kind": "given"}, "--ctx", json.dumps(OWN))
    assert ag("exec", "--", "active-graph", "graph").json["id"] == "given#1"


def test_a_held_event_keeps_its_callers_ctx_and_its_marks(ag, run):
    load(ag, policy("approval", "note", ["create"]))
    ctx = json.dumps({"in_call": "mine", "padding": "x" * 4040}, separators=(",", ":"))
    emit = ["active-graph", "emit", "--type", "object.created", "--payload", '{"kind":"note"}', "--ctx", ctx]
    ag("exec", "--", *emit, "--idem", "k", status=8)
    ag("approve", "p1", "--by", "reviewer")
    assert ag.events()[-1]["ctx"] == json.loads(ctx) | {"exec_step": True}


@given(st.dictionaries(st.sampled_from([*OWN, "é", '"']), st.integers(1, 9) | st.booleans() | st.text(max_size=3)))
def test_an_escaped_ctx_is_the_same_json_and_has_no_marks(fields):
    ctx = marks.escaped("tool.requested", json.dumps(fields, separators=(",", ":")))
    assert json.loads(ctx) == fields
    assert not [name for name in fields if name in marks.Marks("tool.requested", ctx)]
    assert marks.Marks("tool.requested", marks.added(ctx, {marks.CALL: 7})).number(marks.CALL) == 7
