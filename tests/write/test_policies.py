"""Policies hold in every door."""

import json
import sys

import pytest
from support.cli import created, event, ndjson, related, until, updated
from support.packs import behavior, load, policy, types, write_pack

from activegraph_cli import Error, Store

EDIT = updated("prompt#1", {"text": 7})
SCHEMA = '[kinds.prompt.schema]\ntype = "object"\nrequired = ["text"]\nproperties.text.type = "string"\n'
GATE = '[gates.no]\nrun = ["sh", "-c", "echo never; exit 1"]\n' + policy("gates", more='gates = ["no"]')
# Each kind of policy, with the exit status that it gives.
RULES = {"deny": (policy("deny"), 6), "approval": (policy("approval"), 8), "gate": (GATE, 6), "schema": (SCHEMA, 2)}
STATUS_OF_CODE = {-32003: 6, -32008: 8, -32602: 2}


def _frames(ag, command, *frames):
    return ag(*command, stdin=ndjson({"jsonrpc": "2.0"} | frame for frame in frames)).lines


def _rpc(ag, run, method, **params):
    (answer,) = _frames(ag, ["rpc-child"], {"id": 1, "method": method, "params": {"run": run, **params}})
    return STATUS_OF_CODE[answer["error"]["code"]]


def _mcp(ag, run):
    server = ag.spawn("mcp", "--write")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for frame in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "emit", "arguments": {"run": run, **EDIT}}},
    ):
        server.stdin.write(ndjson([{"jsonrpc": "2.0"} | frame]).encode())
        server.stdin.flush()
        answer = json.loads(server.stdout.readline()) if "id" in frame else None
    return STATUS_OF_CODE[json.loads(answer["result"]["content"][0]["text"])["error"]["code"]]


def _python(ag, run):
    with Store(ag.store) as store, pytest.raises(Error) as raised:
        store.emit_batch(run, [EDIT])
    return raised.value.status


def _fired(ag):
    ag.emit("x.go")
    ag("react")
    outcome = ag.events("--type", "behavior.completed")[-1]["payload"]
    return 8 if "held" in outcome else {"refused": 6, "bad output": 2}[outcome["error"].partition(":")[0]]


def _body(ag, *argv):
    ag("behavior-add", "--name", "b", "--on", "x.go", "--", *argv)
    return _fired(ag)


def _function(ag, run):
    steps = f"def edit(context):\n    return {EDIT}"
    load(ag, '[behaviors.b]\non = "x.go"\nfunction = "steps:edit"', name="agent", steps=steps)
    return _fired(ag)


def _promote(ag, run):
    fork = ag.fork(run, 3)
    ag.batch(EDIT, run=fork)
    return ag("promote", fork, status=None).status


EMIT = ("emit", "--type", EDIT["type"], "--payload", json.dumps(EDIT["payload"]))
BAD = {"id": "prompt#1", "kind": "prompt", "data": {"text": 7}}
WAYS = {
    "emit": lambda ag, run: ag(*EMIT, status=None).status,
    "batch": lambda ag, run: ag.batch(created("note"), EDIT, status=None).status,
    "stream": lambda ag, run: ag("emit-batch", "--stream", stdin=ndjson([EDIT]), status=None).status,
    "name": lambda ag, run: (
        ag.batch(created("prompt", {"text": ""}, **{"as": "p"}), updated("$p", {"text": 7}), status=None).status
    ),
    "guessed id": lambda ag, run: (
        ag.batch(created("prompt", {"text": ""}), updated("prompt#2", {"text": 7}), status=None).status
    ),
    "escaped id": lambda ag, run: (
        ag.emit("object.updated", '{"\\u0069d":"\\u0070rompt#1","patch":{"text":7}}', status=None).status
    ),
    "replacement": lambda ag, run: ag.emit("object.replaced", BAD, status=None).status,
    "explicit id": lambda ag, run: (
        ag.emit("object.created", BAD, env={"AG_ALLOW_EXPLICIT_ID": "1"}, status=None).status
    ),
    "exec": lambda ag, run: ag("exec", "--", "active-graph", *EMIT, status=None).status,
    "shell": lambda ag, run: int(
        ag.shell(f"source <(active-graph shell); ag_emit {' '.join(map(repr, EMIT[1:]))} >/dev/null; echo $?").out
    ),
    "rpc": lambda ag, run: _rpc(ag, run, "ag.emit", **EDIT),
    "rpc batch": lambda ag, run: _rpc(ag, run, "ag.emit_batch", events=[EDIT]),
    "mcp": _mcp,
    "python": _python,
    "body's output": lambda ag, run: _body(ag, "echo", json.dumps(EDIT)),
    "body's emit": lambda ag, run: _body(ag, "active-graph", *EMIT),
    "function": _function,
    "promote": _promote,
    "rollback": lambda ag, run: ag("rollback", "--to", 2, status=None).status,
}


@pytest.mark.parametrize("way", WAYS)
def test_no_way_in_gets_past_any_kind_of_policy(ag, way):
    for rule, (manifest, status) in RULES.items():
        run = ag.env["AG_RUN"] = ag.start()
        ag.batch(created("prompt", {"text": 7}), updated("prompt#1", {"text": "kept"}))
        load(ag, manifest)
        assert WAYS[way](ag, run) == status, rule
        assert ag.objects() == {"prompt#1": {"text": "kept"}}, rule


@pytest.fixture
def guarded(ag, run):
    ag.batch(created("prompt", {"text": "old"}))
    load(ag, policy("approval"))
    return run


def test_a_prompt_edit_waits_survives_a_restore_and_appears_in_explain(ag, guarded):
    held = ag.emit("object.updated", EDIT["payload"], "--actor", "agent", status=8)
    assert held.json["patch"] == "p1"
    ag("backup", ag.cwd / "copy")
    ag.env["AG_DIR"] = str(ag.cwd / "copy")
    (waiting,) = ag("pending").lines
    assert (waiting["author"], waiting["base"], waiting["stale"]) == ("agent", {"prompt#1": 1}, False)
    assert [(change["from"], change["to"]) for change in waiting["diff"]] == [({"text": "old"}, {"text": 7})]
    assert "author" in ag("approve", "p1", "--by", " Agent", status=6).message
    ag("approve", "p1", "--by", "Reviewer One")
    assert types(ag)[-3:] == ["patch.proposed", "patch.applied", "object.updated"]
    change = ag("explain", "--obj", "prompt#1").json["history"][-1]
    assert (change["actor"], change["approval"]["author"], change["approval"]["by"]) == (
        "agent",
        "agent",
        "Reviewer One",
    )
    ag("approve", "p1", "--by", "other", status=2)
    ag("reject", "p1", status=2)
    ag("approve", "p2", "--by", "other", status=3)
    assert ag("pending").lines == []
    ag("verify")


def test_a_batch_is_held_whole_and_gets_its_ids_when_it_is_approved(ag, guarded):
    note = created("note", {"n": 2**70}, **{"as": "n"})
    ag.batch(note, related("note#1", "about", "prompt#1", caused_by="$n"), EDIT, status=8)
    ag.batch(created("note"))
    ag("approve", "p1", "--by", "reviewer")
    assert ag.objects()["note#2"] == {"n": 2**70}
    assert ag.edges() == [("note#2", "about", "prompt#1")]
    creation, edge, _ = ag.events()[-3:]
    assert edge["caused_by"] == creation["seq"]


def test_a_stale_patch_is_rejected_as_a_conflict(ag, guarded):
    for text in "ab":
        ag.batch(updated("prompt#1", {"text": text}), status=8)
    ag("approve", "p1", "--by", "reviewer")
    assert ag("pending").json["stale"]
    assert ag("approve", "p2", "--by", "reviewer", status=1).json["conflict"]
    assert ag.objects() == {"prompt#1": {"text": "a"}}
    assert [patch["status"] for patch in ag("pending", "--all").lines] == ["applied", "rejected"]


@pytest.mark.parametrize("since", [related("note#1", "cites", "prompt#1"), event("x.a", idem="k")], ids=["edge", "key"])
def test_a_patch_that_would_do_more_or_less_than_its_diff_is_stale(ag, guarded, since):
    ag.batch(created("note"))
    ag.batch(event("object.removed", {"id": "prompt#1"}, idem="k"), status=8)
    ag.batch(since)
    assert ag("pending").json["stale"]
    assert ag("approve", "p1", "--by", "reviewer", status=1).json["conflict"]
    assert "prompt#1" in ag.objects()


@pytest.mark.parametrize("order", [("p1", "p2"), ("p2", "p1")])
def test_two_held_promotions_of_a_fork_create_nothing_twice(ag, run, order):
    fork = ag.fork(run, 1)
    load(ag, policy("approval", "fact", ["create"]))
    for n in (1, 2):
        ag.batch(created("fact", {"n": n}), run=fork)
        ag("promote", fork, status=8)
    ag("approve", order[0], "--by", "reviewer")
    assert "was promoted" in ag("approve", order[1], "--by", "reviewer", status=1).message
    if ag("promote", fork, status=None).status == 8:
        ag("approve", "p3", "--by", "reviewer")
    assert ag.objects() == {"fact#1": {"n": 1}, "fact#2": {"n": 2}}


def test_of_many_who_settle_a_patch_at_once_one_does(ag, guarded):
    ag.batch(created("note"), EDIT, status=8)
    settlers = [ag.spawn(verb, "p1", "--by", "reviewer") for verb in ("approve", "reject") * 4]
    assert sorted(settler.wait() for settler in settlers) == [0] + [2] * 7
    assert sum(type in ("patch.applied", "patch.rejected") for type in types(ag)) == 1


def test_writers_that_are_held_at_once_get_one_number_each(ag, guarded):
    writers = [ag.spawn(*EMIT) for _ in range(12)]
    assert {writer.wait() for writer in writers} == {8}
    assert [patch["patch"] for patch in ag("pending").lines] == [f"p{n}" for n in range(1, 13)]


def test_a_retry_with_a_key_is_the_same_patch(ag, guarded):
    assert [ag(*EMIT, "--idem", "k", status=8).json["patch"] for _ in range(2)] == ["p1", "p1"]
    ag("approve", "p1", "--by", "reviewer")
    assert ag(*EMIT, "--idem", "k").json["idem_replayed"]
    ag(*EMIT, "--idem", "other", status=8)
    ag("reject", "p2", "--reason", "too long")
    assert "too long" in ag(*EMIT, "--idem", "other", status=6).message


def test_propose_holds_a_change_without_any_pack_and_a_fork_settles_it_for_itself(ag, run):
    assert (
        ag("propose", "--reason", "why not", "--actor", "agent", stdin=ndjson([created("note")])).json["patch"] == "p1"
    )
    fork = ag.fork(run, 2)
    ag("approve", "--run", fork, "p1", "--by", "reviewer")
    assert (ag.objects(), ag.objects("--run", fork)) == ({}, {"note#1": {}})
    assert {name: ag("pending").json[name] for name in ("author", "reason")} == {"author": "agent", "reason": "why not"}


def test_approval_lifts_no_other_policy(ag, guarded):
    ag(*EMIT, status=8)
    load(ag, policy("deny"), name="strict")
    ag("approve", "p1", "--by", "reviewer", status=6)
    ag("propose", stdin=ndjson([EDIT]), status=6)
    assert ag("pending").json["patch"] == "p1"


@pytest.mark.parametrize(
    "command", ["approve p1 --by other", "reject p1", "pack-unload guard", "pack-load guard", "budget --calls 9"]
)
def test_a_body_is_no_operator(ag, guarded, command):
    ag(*EMIT, status=8)
    ag("behavior-add", "--name", "b", "--on", "object.created", "--", "active-graph", *command.split())
    assert "a behaviour's body cannot" in ag("react").warnings[0]
    method = "ag." + command.split()[0].replace("-", "_")
    assert _frames(ag, ["rpc-child"], {"id": 1, "method": method})[0]["error"]["code"] == -32601


@pytest.mark.parametrize("type", ["patch.applied", "patch.proposed", "pack.enabled", "pack.disabled", "budget.set"])
def test_the_runtimes_types_cannot_be_forged(ag, guarded, type):
    assert "reserved" in ag.emit(type, {"name": "guard", "patch": "p1"}, status=2).message


def test_a_narrower_allow_exempts_in_any_order_but_not_from_another_pack(ag, run):
    ag.batch(created("prompt"))
    load(
        ag, '[[policies]]\nrequire = "allow"\n' + policy("deny") + '[[policies]]\nactors = ["adm*"]\nrequire = "allow"'
    )
    ag(*EMIT, status=6)
    ag(*EMIT, "--actor", "admin")
    load(ag, policy("approval"), name="other")
    ag(*EMIT, "--actor", "admin", status=8)


def test_a_guarded_edge_does_not_go_with_its_object_nor_an_object_come_back_changed(ag, run):
    ag.batch(created("a"), created("b"), related("a#1", "cites", "b#1"), created("prompt"))
    ag.emit("object.removed", {"id": "prompt#1"})
    load(ag, policy("deny", "cites", ["unlink"]) + policy("deny"))
    assert "a#1 -[:cites]-> b#1" in ag.emit("object.removed", {"id": "b#1"}, status=6).message
    ag.emit("object.replaced", BAD, status=6)
    ag.emit("object.created", BAD, env={"AG_ALLOW_EXPLICIT_ID": "1"}, status=6)


def test_a_schema_judges_the_result_of_a_patch(ag, run):
    load(ag, SCHEMA)
    ag.batch(created("prompt", {"text": "a"}), updated("prompt#1", {"more": 1}))
    error = ag.batch(event("x.a"), updated("prompt#1", {"text": None}), status=2).message
    assert error.startswith("line 2: ")
    assert "'text' is a required property" in error


def test_a_stream_keeps_the_lines_before_one_that_is_held(ag, guarded):
    ag("emit-batch", "--stream", stdin=ndjson([created("note"), EDIT, created("note")]), status=8)
    assert types(ag)[-2:] == ["object.created", "patch.proposed"]


CONSISTENT = """
import os, time
def consistent(context):
    if context["change"]["to"].get("slow") and not os.path.exists("go"):
        open("asked", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
    if any(fact["data"]["is"] != context["change"]["to"]["is"] for fact in context["view"]["objects"]):
        return "it contradicts a fact"
"""
FACTS = '[gates.g]\nfunction = "steps:consistent"\nview.kinds = ["fact"]\n' + policy(
    "gates", "fact", ["create"], 'gates = "g"'
)


def test_a_gate_sees_the_earlier_lines_of_the_batch(ag, run):
    load(ag, FACTS, steps=CONSISTENT)
    refusal = ag.batch(created("fact", {"is": 1}), created("fact", {"is": 2}), status=6).message
    assert refusal == "line 2: the gate g of the pack guard refuses to create fact#2: it contradicts a fact"


def test_a_slow_gate_keeps_nobody_waiting_and_is_asked_again_if_its_view_changes(ag, run):
    load(ag, FACTS, steps=CONSISTENT)
    slow = ag.spawn("emit", "--type", "object.created", "--payload", '{"kind":"fact","data":{"is":1,"slow":true}}')
    until((ag.cwd / "asked").exists)
    ag.batch(created("fact", {"is": 2}), env={"AG_BUSY_TIMEOUT_S": "0"})
    (ag.cwd / "go").touch()
    assert slow.wait() == 6


def test_a_gate_that_hangs_refuses(ag, run):
    load(ag, '[gates.g]\nrun = ["sleep", "30"]\ntimeout_s = 0.1\n[[policies]]\ngates = ["g"]')
    assert "timed out after 0.1 s (timeout_s in pack.toml)" in ag.batch(created("note"), status=6).message


@pytest.mark.parametrize(
    ("command", "told"), [("call --name lint -- true", "its own request"), ("pack-unload guard", "a gate cannot")]
)
def test_a_gate_neither_starts_itself_nor_is_an_operator(ag, run, command, told):
    load(ag, f'[gates.g]\nrun = {["active-graph", *command.split()]}\ntimeout_s = 5\n[[policies]]\ngates = ["g"]')
    assert told in ag.batch(created("note"), status=6).message
    assert types(ag) == ["run.started", "pack.enabled"]


ASKING = """
def ask(context):
    return "no#" in context.llm(str(context["change"].get("to")) + context["change"]["kind"] + "#") and "no" or None
def copy(context):
    context.store.call(context.run, "look", ["true"])
    return {"type": "object.created", "payload": {"kind": "fact", "data": context["bind"]["n"]["data"]}}
"""
NOTES = """for kind in note no note; do
  active-graph emit --type object.created --payload "{\\"kind\\":\\"$kind\\",\\"data\\":{\\"n\\":$((n += 1))}}"
done; active-graph react --strict"""


def test_a_run_whose_gate_asked_a_model_checks_clean(ag, run):
    load(ag, '[gates.g]\nfunction = "steps:ask"\n[[policies]]\ngates = ["g"]\n' + behavior("copy"), steps=ASKING)
    ag("exec", "--", "sh", "-c", NOTES, env={"AG_MODEL": "scripted", "AG_LLM_VIA": "cat"})
    assert list(ag.objects()) == ["note#1", "note#2", "fact#1", "fact#2"]
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl")
    ag("check", "run.jsonl", "--", "sh", "-c", NOTES)


def test_a_gates_call_is_served_in_a_check_although_the_change_holds_masked_text(ag, run):
    gate = '[gates.g]\nrun = ["active-graph", "call", "--name", "is-open", "--", "sh", "-c", "echo >>asked"]\n'
    load(ag, gate + '[[policies]]\nkind = "note"\ngates = ["g"]\n')
    script = """active-graph emit --type object.created --payload '{"kind":"note","data":"build-'$$'"}'"""
    ag("exec", "--mask", "build-[0-9]+", "--", "sh", "-c", script)
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    assert ag("check", "run.jsonl", "--", "sh", "-c", script).json["ok"]
    assert (ag.cwd / "asked").read_text() == "\n"


def test_a_call_is_denied_or_runs_once_for_each_approval(ag, run):
    load(ag, policy("deny", "rm*", ["call"]) + policy("approval", "send", ["call"]))
    send = ("call", "--name", "send", "--fresh", "--", "sh", "-c", "echo >>sent")
    ag("call", "--name", "rmdir", "--", "touch", "ran", status=6)
    assert [ag(*send, status=8).json["patch"] for _ in range(2)] == ["p1", "p1"]
    ag("approve", "p1", "--by", "reviewer")
    ag(*send)
    ag(*send, status=8)
    ag("reject", "p2", "--reason", "enough")
    assert "enough" in ag(*send, status=6).message
    assert ((ag.cwd / "sent").read_text(), (ag.cwd / "ran").exists()) == ("\n", False)


SEND = """
def send(context):
    context.store.call(context.run, "before", ["true"])
    return {"type": "x.sent", "payload": {"got": context.tool("send", "hi")}}
"""


def test_a_body_whose_call_waits_goes_on_once_it_is_approved(ag, run):
    tool = '[tools.send]\nrun = ["cat"]\n' + policy("approval", "send", ["call"]) + behavior("send")
    load(
        ag,
        tool,
        steps=SEND,
    )
    ag.batch(created("note"))
    assert ag("react", "--strict", status=8).json["held"] == 1
    assert ag("react").json["fired"] == 0
    ag("approve", "p1", "--by", "reviewer")
    assert ag("react", "--strict").json["fired"] == 1
    assert ag.events("--type", "x.sent")[0]["payload"] == {"got": "hi"}
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl")


SCRIPT = """set -e
active-graph emit --type object.created --payload '{"kind":"prompt"}'
seq=$(active-graph emit --type object.updated --payload '{"id":"prompt#1","patch":{"a":1}}')
active-graph call --name send -- echo "$seq"
"""


def test_a_script_that_is_held_resumes_after_approval_and_checks_clean(ag, run):
    load(ag, policy("approval") + policy("approval", "send", ["call"]))
    script = ("--", "sh", "-c", SCRIPT)
    for patch in ("p1", "p2"):
        for _ in range(2):
            ag("exec", *script, status=8)
        assert ag("pending").json["patch"] == patch
        (ag.cwd / "held.jsonl").write_text(ag("export").out)
        ag("check", "held.jsonl", *script)
        ag("approve", patch, "--by", "reviewer")
    ag("exec", *script)
    assert types(ag).count("object.updated") == types(ag).count("tool.responded") == 1
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl", *script)
    ag("check", "run.jsonl")


def test_a_script_that_rejects_its_own_change_resumes(ag, guarded):
    script = f"""active-graph {" ".join(map(repr, EMIT))}; [ $? = 8 ] && active-graph reject p1 && [ -e go ]"""
    ag("exec", "--", "sh", "-c", script, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--", "sh", "-c", script)
    assert types(ag)[-3:] == ["patch.proposed", "patch.rejected", "run.ended"]


def test_a_promotion_waits_for_approval_and_is_then_done(ag, guarded):
    fork = ag.fork(guarded, 2)
    ag.batch(EDIT, created("note"), related("note#1", "about", "prompt#1"), run=fork)
    assert [ag("promote", fork, status=8).json["patch"] for _ in range(2)] == ["p1", "p1"]
    ag.batch(created("note"))
    ag("approve", "p1", "--by", "reviewer")
    assert ag("promote", fork).json["count"] == 0
    assert (ag.objects()["prompt#1"], ag.edges()) == ({"text": 7}, [("note#2", "about", "prompt#1")])


def test_check_shows_what_another_policy_would_do(ag, guarded):
    ag(*EMIT, status=8)
    ag("approve", "p1", "--by", "reviewer")
    ag("propose", stdin=ndjson([created("note")]))
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    elsewhere = {"AG_DIR": str(ag.cwd / "ci")}
    assert "guard" in ag("check", "run.jsonl", env=elsewhere, status=6).message
    assert "packs" not in ag("check", "run.jsonl", "--pack", "guard", env=elsewhere).json["files"][0]
    for folder, manifest, told in (("deny", policy("deny"), "does not allow"), ("lax", "", "patch.proposed")):
        failed = ag("check", "run.jsonl", "--pack", write_pack(ag, manifest, folder=folder), status=7)
        assert told in failed.message
        assert failed.json["files"][0]["packs"][0]["pack"] == "guard"
    ag("check", "run.jsonl", "--pack", write_pack(ag, policy("deny", "other"), name="added"))
    ag("check", "run.jsonl", "--pack", write_pack(ag, policy("deny", actions=["create"]), name="added"), status=7)


def test_an_imported_run_takes_no_writes_until_its_pack_is_installed(ag, guarded):
    recording, ag.env["AG_DIR"] = ag("export").out, str(ag.cwd / "other")
    ag.env["AG_RUN"] = ag("import", "-", stdin=recording).json["run"]
    assert "not installed" in ag(*EMIT, status=6).message
    assert ag("packs").json["installed"] is False
    assert ag("pack-load", "guard").json["unchanged"]
    ag(*EMIT, status=8)


def test_a_run_without_packs_loads_none_of_this(ag, guarded):
    code = "import sys, activegraph_cli.doors.cli.main as m; m.run(sys.argv[1:], __import__('os').environ, m.Streams())"
    report = "; print([name for name in sys.modules if 'policy' in name or 'graph.proj' in name])"
    process = ag.spawn("-c", code + report, *EMIT, "--run", ag.start(), program=(sys.executable,))
    assert process.communicate()[0].splitlines()[-1] == b"[]"
