"""A pack's model with tools: in each provider's shape and as text, with the pack's own tools and an MCP server's."""

import json

import pytest
from support.models import Reply
from support.packs import load, policy, write_pack

MANIFEST = """
[prompts]
go.text = "Go."
[tools]
shout = { description = "Shouts.", run = ["tr", "a-z", "A-Z"] }
fail = { run = ["sh", "-c", "echo fail >>ran; echo out; echo err >&2; exit 3"], input = { required = ["n"] } }
[behaviors.go]
on = "x.go"
llm = { prompt = "go", tools = TOOLS, schema = { type = "object", required = ["a"] } }
"""
SERVER = """
import os, time
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
server, total = MCPServer("sums"), []
open("started", "a").write("x")

@server.tool(name="sum.add")
def add(n: int) -> int:
    "Adds to the total."
    total.append(n)
    return sum(total)

@server.tool()
def wipe(how: str) -> str:
    if how == "crash":
        os._exit(1)
    time.sleep(60 * (how == "slowly"))
    raise ToolError("it is locked")

server.run()
"""


def begin(ag, tools, more="", name="gpt-scripted", **modules):
    ag.env["AG_MODEL"] = name
    load(ag, MANIFEST.replace("TOOLS", json.dumps(tools)) + more, **modules)
    ag.emit("x.go", {})


def assert_answered_and_passes_check(ag):
    assert [event["payload"] for event in ag.events("--type", "finding.recorded")] == [{"answer": {"a": 1}}]
    ag("export", "-o", "run.jsonl")
    other = {"AG_LLM_VIA": "" if ag.env.get("AG_LLM_VIA") else "false"}  # the recording decides the protocol
    assert ag("check", "run.jsonl", env=other).json["ok"]


@pytest.mark.parametrize("name", ["gpt-scripted", "claude-scripted"])
def test_parallel_calls_failures_and_mistakes_all_reach_the_model(ag, run, model, name):
    begin(ag, ["fail", "shout"], policy("approval", "shout", ["call"]), name)
    calls = [("fail", {"n": 1}), ("fail", {}), ("what?", {}), ("shout", {"text": "a"}), ("shout", {"input": "hi"})]
    model.queue(Reply("Let me see.", calls=calls), "Sure!", '<think>{"b":2}</think>{"a":1}')
    ag("react", "--strict", status=8)
    ag("approve", "p1", "--by", "operator")
    ag("react", "--strict")
    first, second, third = (request.body for request in model.requests)
    assert [tool.get("function", tool)["name"] for tool in first["tools"]] == ["fail", "shout"]
    told = ["exited 3: out\nIts stderr: err", "does not fit its schema", "no tool 'what?'", 'is "input"', "HI"]
    assert all(words in result for words, result in zip(told, model.requests[1].results, strict=True))
    assert model.requests[1].text.count('"is_error":true') == (4 if name.startswith("claude") else 0)
    assert "does not fit the schema" in third["messages"][-1]["content"]
    assert ("response_format" in third, "response_format" in second) == (name.startswith("gpt"), False)
    assert (ag.cwd / "ran").read_text() == "fail\n"
    assert_answered_and_passes_check(ag)


def test_broken_arguments_are_mended_and_reasoning_goes_back_to_its_provider(ag, run, model):
    begin(ag, ["shout"])
    call = {"function": {"name": "shout", "arguments": '{"input":'}, "extra_content": {"google": "signed"}}
    message = {"role": "assistant", "reasoning_content": "hm", "tool_calls": [call, call]}
    model.queue(Reply(body={"choices": [{"message": message}]}), '{"a":1}')
    ag("react", "--strict")
    _, said, *results = model.requests[1].body["messages"]
    assert (said["reasoning_content"], said["tool_calls"][0]["extra_content"]) == ("hm", {"google": "signed"})
    assert [call["function"]["arguments"] for call in said["tool_calls"]] == ["{}", "{}"]
    assert len({result["tool_call_id"] for result in results} & {call["id"] for call in said["tool_calls"]}) == 2
    assert 'not {"input":' in results[0]["content"]
    thought, use = (
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "tool_use", "id": "t", "name": "shout", "input": {}},
    )
    model.queue(Reply(body={"content": [thought, use]}), '{"a":1}')
    ag.emit("x.go", {})
    ag("react", "--strict", env={"AG_MODEL": "claude-scripted"})
    assert model.requests[-1].body["messages"][1]["content"] == [thought, use]


def test_a_command_as_the_model_gets_text_and_may_correct_itself(ag, run):
    begin(ag, ["fail", "shout"])
    (ag.cwd / "turns").write_text('oops\n{"tool":"nope"}\n{"tool":"fail","input":{"n":1}}\n{"answer":{"a":1}}\n')
    ag.env["AG_LLM_VIA"] = "cat >prompt; sed -n $(($(grep -c ^Result prompt) + 1))p turns"
    ag("react", "--strict")
    prompt = (ag.cwd / "prompt").read_text()
    assert (prompt.count("does not fit the schema"), "exited 3: out\nIts stderr: err" in prompt) == (2, True)
    assert_answered_and_passes_check(ag)


@pytest.mark.parametrize(
    "text", ["<thinking>{}</thinking>\n```json\n%s\n```", 'So {"b":2}.\n</think>\n%s', "[THINK]x[/THINK]%s", "%s"]
)
def test_reasoning_before_an_answer_is_passed_over_and_the_same_words_within_it_are_kept(ag, run, text):
    (ag.cwd / "schema").write_text("{}")
    (ag.cwd / "answer").write_text(text % (answer := '{"a":"<think>x</think>"}'))
    assert ag("llm", "--model", "m", "--schema", "schema", "--via", "cat answer", "hi").out == f"{answer}\n"


def test_a_servers_tools_are_the_packs_own_and_a_check_needs_no_server(ag, run, model):
    server = '[servers.sums]\nrun = ["python", "server.py"]\n'
    begin(ag, ["sums", "shout"], server + policy("deny", "wipe", ["call"]), server=SERVER)
    assert not (ag.cwd / "started").exists()
    model.queue(
        Reply(None, calls=[("sum_add", {"n": 2}), ("sum_add", {"n": 2}), ("wipe", {}), ("sum_add", {})]), '{"a":1}'
    )
    ag("react", "--strict")
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Adds to the total."
    first, second, denied, malformed = model.requests[1].results
    assert (first, second, "error: " in denied, "exited 1" in malformed) == ("2", "4", True, True)
    assert_answered_and_passes_check(ag)
    assert (ag.cwd / "started").read_text() == "x"


def test_a_server_that_fails_hangs_dies_or_is_missing_gives_a_clear_outcome(ag, run):
    manifest = """
    [servers]
    sums = { run = ["python", "server.py"], tools = ["wipe"], timeout_s = 8 }
    gone = { run = ["sh", "-c", "echo no key >&2"], tools = ["x"] }
    """
    load(ag, manifest, server=SERVER)
    assert [tool["name"] for tool in ag("call", "--name", "sums").json] == ["wipe"]
    ag("call", "--name", "sum.add", status=2)
    for how, status in (("now", 1), ("slowly", 124), ("crash", 137)):
        said = ag("call", "--name", "wipe", "--stdin", stdin=json.dumps({"how": how}), status=status).out
        assert ("locked" in said) == (how == "now")
    assert "no key" in ag("call", "--name", "x", status=1).message


def test_a_policy_that_names_a_server_covers_its_tools_or_is_refused(ag, run):
    server = '[servers.sums]\nrun = ["python", "server.py"]\n'
    load(ag, server + 'tools = ["wipe", "sum.ad"]\n' + policy("deny", "sums", ["call"]), server=SERVER)
    ag("call", "--name", "wipe", status=6)
    assert "sum.add" in ag("call", "--name", "sums", status=2).error["hint"]
    assert (
        "lists no tools" in ag("pack-load", write_pack(ag, server + policy("deny", "sums", ["call"])), status=2).message
    )
