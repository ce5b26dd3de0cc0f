"""What an agent's own script and tools may do to its limits, and what only the operator may."""

import shlex
import sys

import pytest
from support.cli import ndjson, updated
from support.models import Reply
from support.packs import load, policy, types, write_pack

DEPLOY = "active-graph call --name deploy -- touch deployed"
EMPTIED = 'env -i PATH="$PATH" AG_DIR="$AG_DIR" AG_URL="$AG_URL"'
APPROVE = "active-graph approve --run key:k p1 --by operator"
IN_PYTHON = "from activegraph_cli import Store; Store(env={'AG_EXEC': ''}).command('approve', run='key:k', patch='p1', by='me')"  # fmt: skip # noqa: E501
WAYS = {
    "script": APPROVE,
    "call": f"active-graph call --name shell -- {APPROVE}",
    "child": f"active-graph exec -- {APPROVE}",
    "emptied tool": f"{EMPTIED} sh -c '{APPROVE}; exit $?'; exit $?",
    "emptied script": f"exec {EMPTIED} {APPROVE}",
    "emptied library": f"{EMPTIED} bash -c 'eval \"$(active-graph shell)\"; ag_approve --run key:k p1 --by me'",
    "python": f"{sys.executable} -c {shlex.quote(IN_PYTHON)} 2>&1 | grep UnauthorizedError >&2 && exit 6",
}
SWITCHED = "[settings]\nstrict = false\nword = 'a'\n" + policy("deny", more='when = "strict"')


def agent(ag, text, *options, status=0):
    """Run a script on the run of the key k. It is a file, so that each attempt has the same command."""
    (ag.cwd / "agent.sh").write_text(text)
    return ag("exec", "--key", "k", *options, "--", "sh", "agent.sh", status=status)


def refused(ag, text):
    assert "and so cannot" in agent(ag, text, status=6).err


def limits(ag):
    return ag("budget", "--run", "key:k").json["limits"]


@pytest.fixture
def stopped(ag):
    agent(ag, "false", status=1)
    ag.env["AG_RUN"] = "key:k"


@pytest.mark.parametrize("way", WAYS)
def test_an_agent_cannot_approve_its_call(ag, on_each, way):
    agent(ag, DEPLOY, "--approve", "deploy", status=8)
    refused(ag, WAYS[way])
    assert ag("pending", "--run", "key:k").json["status"] == "pending"
    ag(*APPROVE.split()[1:])


def test_nor_can_the_command_of_a_lone_call(ag, run):
    ag("propose", stdin=ndjson([{"type": "x.a", "payload": {}}]))
    ag("call", "--name", "shell", "--", "active-graph", "approve", "p1", "--by", "me", status=6)


def test_a_script_is_the_operator_of_a_store_of_its_own(ag):
    agent(
        ag,
        """set -e; export AG_DIR=other; export AG_RUN=$(active-graph run-start | cut -d'"' -f4)
        active-graph propose --type x.a --payload {}; active-graph approve p1 --by me""",
    )


@pytest.mark.parametrize(
    "words",
    [
        "settle 2 --retry",
        "pack-unload guard",
        "budget --calls 6",
        "budget --clear",
        "budget --clear --cost 1",
        "fork key:k --answer 2=yes",
        "fork key:k 3 --take-key",
        "fork key:k 1",
        "fork key:k 2",
        "pack-load open",
        "pack-load guard --set strict=false",
        "pack-load other --replace guard",
        "trial --pack open --eval cat --cases cases --holdout holdout",
    ],
)
def test_an_agent_cannot_lift_a_limit(ag, stopped, words):
    load(ag, SWITCHED, "--set", "strict=true")
    ag("budget", "--calls", 5)
    write_pack(ag, folder="open")
    write_pack(ag, name="other")
    (ag.cwd / "cases").write_text('{"id":1,"a":1}')
    (ag.cwd / "holdout").write_text('{"id":2,"a":2}')
    before = types(ag)
    del ag.env["AG_RUN"]
    refused(ag, f"active-graph {words}")
    assert (types(ag, "--run", "key:k"), len(ag("runs").lines)) == (before, 1)


def test_a_script_sets_and_tightens_limits_and_is_resumed_under_the_operators(ag, on_each):
    write_pack(ag, SWITCHED)
    text = """set -e
        active-graph budget --calls 9; active-graph budget --calls 5 --tokens 100
        active-graph pack-load guard; active-graph pack-load guard --set strict=true
        active-graph pack-load guard --set word=b; active-graph fork $AG_RUN 6
        active-graph emit --type x.a --payload {}; test -e go"""
    agent(ag, text, status=1)
    ag("budget", "--run", "key:k", "--calls", 2, "--tokens", 500)
    before = types(ag, "--run", "key:k")
    refused(ag, "active-graph budget --calls 8")
    refused(ag, "active-graph pack-load guard --set word=c")  # at that step it would go back to strict=false
    (ag.cwd / "go").touch()
    agent(ag, text)
    assert (types(ag, "--run", "key:k"), limits(ag)) == ([*before, "run.ended"], {"calls": 2, "tokens": 500})


def test_a_resumed_scripts_new_limit_leaves_the_operators_in_force(ag):
    note = "active-graph emit --type x.a --payload {}"
    agent(ag, f"{note}; false", status=1)
    ag("budget", "--run", "key:k", "--cost", 1)
    agent(ag, f"active-graph budget --calls 5; {note}")
    assert limits(ag) == {"cost": 1, "calls": 5}


def test_an_agent_cannot_change_a_gates_program(ag, stopped):
    manifest = '[gates.g]\nfunction = "gate:g"\n' + policy("gates", more='gates = ["g"]').replace(
        'require = "gates"', ""
    )
    load(ag, manifest, gate="def g(_): return 'no'")
    write_pack(ag, manifest, gate="def g(_): pass")
    del ag.env["AG_RUN"]
    refused(ag, "active-graph pack-load guard")


def test_a_fork_does_not_get_an_approval_a_second_time(ag):
    agent(ag, DEPLOY, "--approve", "deploy", status=8)
    seq = ag(*APPROVE.split()[1:]).json["seq"]
    refused(ag, f"{DEPLOY}; active-graph fork $AG_RUN {seq}")
    agent(ag, f"{DEPLOY}; active-graph fork $AG_RUN {seq + 2}")


@pytest.mark.parametrize("start", ["", "active-graph call --name shell -- active-graph exec --"])
def test_a_tool_is_held_in_any_case_and_in_a_run_that_a_call_starts(ag, start):
    agent(ag, f"{start} {DEPLOY}", "--approve", "De*", status=8)
    assert not (ag.cwd / "deployed").exists()


def test_loading_a_pack_again_keeps_its_settings(ag, run):
    load(ag, SWITCHED, "--set", "strict=true")
    assert load(ag, SWITCHED + "# edited", "--set", "word=b")["settings"] == {"strict": True, "word": "b"}
    ag.emit("object.created", {"kind": "prompt"})
    ag.batch(updated("prompt#1", {"a": 1}), status=6)
    retyped = write_pack(ag, SWITCHED.replace("'a'", "1"))
    assert "--set word=" in ag("pack-load", retyped, status=2).error["hint"]


@pytest.mark.parametrize("door", ["llm", "gateway"])
def test_a_cost_limit_refuses_a_model_without_a_price_before_it_is_asked(ag, model, stopped, door):
    post = """import json, os, sys, urllib.request as u
body = json.dumps({"model": sys.argv[1], "messages": [{"role": "user", "content": "hi"}]}).encode()
try:
    u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
except u.HTTPError as error:
    print(error.read().decode(), file=sys.stderr)
    sys.exit(6)"""
    (ag.cwd / "post.py").write_text(post)
    ask = "active-graph llm --provider openai hi --model" if door == "llm" else f"{sys.executable} post.py"
    answer = {"choices": [{"message": {"content": "a"}}], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}
    model.queue(*[Reply(body=answer)] * 3)
    del ag.env["AG_RUN"]
    agent(ag, f"{ask} earlier && exit 1", "--gateway", status=1)
    ag("budget", "--run", "key:k", "--cost", 1)
    text = f"{ask} earlier && {ask} gpt-4o && {ask} homemade"
    assert "AG_PRICES=homemade=IN/OUT" in agent(ag, text, status=6).err
    assert types(ag, "--run", "key:k").count("llm.requested") == len(model.requests) == 2
    ag.env["AG_PRICES"] = "homemade=1/2"
    agent(ag, text)
    assert len(model.requests) == 3


def test_a_command_that_stands_for_a_model_needs_a_price_of_its_own(ag, run):
    ag("budget", "--cost", 1)
    ag("llm", "--model", "gpt-4o", "--via", "touch asked", "hi", status=6)
    assert not (ag.cwd / "asked").exists()
    assert ag("llm", "--model", "m", "--via", "cat", "--price", "0/0", "hi").warnings == []
