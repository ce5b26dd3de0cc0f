"""The kinds of call: how a request is read, and what a key does for each."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.packs import write_pack
from support.recorded import effects, exported

from activegraph_cli.jsontext import dumps
from activegraph_cli.log import calls
from activegraph_cli.log.calls import Request

MANIFEST = """
[tools]
own = { run = ["sh", "-c", "cat >>effects"] }
[servers]
shop = { run = ["python", "server.py"], tools = ["remote"] }
"""
SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    method, params = message["method"], message.get("params", {})
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
        answer = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "tools/list":
        answer = {"result": {"tools": [{"name": "remote", "inputSchema": {"type": "object"}}]}}
    elif method == "tools/call":
        with open("effects", "a") as file:
            print(json.dumps(params["arguments"]), file=file)
        answer = {"result": {"content": [{"type": "text", "text": "paid"}]}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""
FUNCTION = """
import os, sys
from activegraph_cli import step

@step(key=os.environ["KEY"])
def pay(note):
    with open("effects", "a") as file:
        file.write(note)

pay(sys.stdin.read())
"""
TOOLS = {
    "command": "active-graph call --name pay --key $KEY --stdin -- sh -c 'cat >>effects'",
    "tool of a pack": "active-graph call --name own --key $KEY --stdin",
    "tool of an MCP server": "active-graph call --name remote --key $KEY --stdin",
    "function": f"{sys.executable} function.py",
}


@pytest.fixture
def shop(ag):
    ag.scripts_may_raise = True
    write_pack(ag, MANIFEST, name="shop", server=SERVER)
    (ag.cwd / "function.py").write_text(FUNCTION)
    ag.env |= {"KEY": "order-7", "NOTE": "first"}
    return lambda kind: f'echo "{{\\"note\\": \\"$NOTE\\"}}" | {TOOLS[kind]}'


def notes(ag):
    return [json.loads(line)["note"] for line in effects(ag)]


@pytest.mark.parametrize("kind", TOOLS)
def test_with_a_key_a_tool_is_served_after_its_input_has_changed(ag, shop, kind):
    script = ["--", "bash", "-ec", f"active-graph pack-load ./shop; {shop(kind)}; exit $STATUS"]
    ag("exec", "--key", "k", *script, env={"STATUS": "3"}, status=3)
    ag("exec", "--key", "k", *script, env={"STATUS": "3", "NOTE": "second"}, status=3)
    assert notes(ag) == ["first"]
    ag("exec", "--key", "k", "--no-strict", *script, env={"STATUS": "0", "NOTE": "third", "KEY": "order-8"})
    assert notes(ag) == ["first", "third"]
    recording = exported(ag)
    ag("check", "--write", recording, *script, env={"STATUS": "0", "NOTE": "fourth", "KEY": "order-8"})
    ag("check", "--write", recording, *script, env={"STATUS": "0", "NOTE": "third", "KEY": "order-9"}, status=7)
    assert notes(ag) == ["first", "third"]


@pytest.mark.parametrize("kind", list(TOOLS)[:3])
def test_so_is_one_outside_any_script(ag, run, shop, kind):
    ag("pack-load", "./shop")
    ag.shell(f"{shop(kind)}; NOTE=second; {shop(kind)}; KEY=order-8; {shop(kind)}")
    assert notes(ag) == ["first", "second"]
    assert len(ag.events("--type", "tool.requested")) == 2


MADE_KINDS = [calls.COMMAND, calls.FUNCTION, calls.MCP_TOOL, calls.PROMPT, calls.CONVERSATION, calls.HTTP]
LOOKALIKES = st.lists(st.sampled_from(['","api":"', ',"key":', '{"$', "python", "\\", '"', "é", ":"])).map("".join)


@given(st.sampled_from(MADE_KINDS), LOOKALIKES, LOOKALIKES, st.booleans())
def test_no_text_within_a_request_changes_its_kind_or_gives_it_a_key(kind, label, text, has_key):
    fields = {"api": f"chat/{text}"} if kind is calls.HTTP else {}
    fields |= {"args": {"api": "mcp", "key": text}} | ({"key": text} if has_key else {})
    request = Request(dumps(kind.request(f"a{label}", fields)))
    assert (request.kind, request.label) == (kind, f"a{label}")
    assert request.has_key == (has_key and kind.family == calls.TOOL)


@pytest.mark.parametrize("payload", ["{}", '{"api":"python"}', '{"name":7,"api":"mcp"}', '{"a":"b","api":"llm"}'])
def test_a_request_that_is_not_in_our_form_is_only_text(payload):
    assert Request(payload).whole == payload


DYING = SERVER.replace('''"inputSchema"''', '''"annotations": json.loads(sys.argv[1]), "inputSchema"''').replace(
    '''        answer = {"result": {"content"''', '''        sys.exit()\n        answer = {"result": {"content"'''
)
BY_PROXY = """coproc active-graph mcp-proxy -- python shop/server.py "$HINTS"
for method in tools/list tools/call; do
  echo '{"jsonrpc":"2.0","id":1,"method":"'$method'","params":{"name":"remote","arguments":{}}}' >&${COPROC[1]}
  read -r answer <&${COPROC[0]}
done; exit 1"""


@pytest.mark.parametrize("door", ["pack", "proxy"])
@pytest.mark.parametrize(
    ("hints", "tries"),
    [({}, 1), ({"readOnlyHint": False}, 1), ({"readOnlyHint": True}, 2), ({"idempotentHint": True}, 2)],
)
def test_an_mcp_tool_that_was_cut_off_runs_again_only_if_its_server_says_that_it_may(ag, door, hints, tries):
    ag.env["HINTS"] = json.dumps(hints)
    manifest = f"[servers]\nshop = {{ run = ['python', 'server.py', '{ag.env['HINTS']}'], tools = ['remote'] }}"
    write_pack(ag, manifest, name="shop", server=DYING)
    agent = BY_PROXY if door == "proxy" else "active-graph pack-load ./shop; active-graph call --name remote || exit 1"
    for status in (1, 8 if tries == 1 else 1):
        ag("exec", "--key", "k", "--", "bash", "-c", agent, status=status)
    assert len(effects(ag)) == tries


@pytest.mark.parametrize(("more", "status"), [("", 8), (", once = false", 124)])
def test_a_pack_says_whether_its_tool_is_repeatable(ag, run, more, status):
    write_pack(ag, f'[tools]\nslow = {{ run = ["sleep", "9"], timeout_s = 0.1{more} }}', name="shop")
    ag("pack-load", "./shop")
    ag("call", "--name", "slow", status=124)
    ag("call", "--name", "slow", status=status)
