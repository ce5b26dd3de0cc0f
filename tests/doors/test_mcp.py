"""The MCP server, through the SDK's own client."""

import sys

from support.cli import created, event, updated
from support.mcp_client import talk


def test_it_only_reads_and_its_answers_are_bounded_and_paged(ag, run):
    ag.batch(*[created("a", {"n": 2**70 + n}) for n in range(300)], event("x.big", {"text": "x" * 900_000}))
    ag.batch(*[updated("a#1", {"n": n}) for n in range(120)])
    empty = ag.fork(run, 1)

    async def conversation(call, tools):
        async def every_page(tool, pick, **arguments):
            found, cursor = [], 0
            while cursor is not None:
                page = await call(tool, cursor=cursor, **arguments)
                found, cursor = found + pick(page), page.get("next_cursor")
            return found

        assert {"runs", "events", "graph", "query", "explain", "diff", "insights"} <= set(tools)
        assert all(tool.annotations.read_only_hint for tool in tools.values())
        assert "--write" in (await call("emit", run=run, type="x.a", payload={}))["error"]["hint"]
        assert "'where'" in (await call("query", run=run, pattern="(a)", where="1"))["error"]["message"]
        assert await every_page("graph", lambda page: page["items"], limit=1000) == ag("graph").lines
        events = await every_page("events", lambda page: page["events"])
        assert [item["seq"] for item in events] == list(range(1, 423))
        assert "truncated" in events[301]["payload"]["text"]
        added = await every_page("diff", lambda page: page["objects"]["added"], a=empty, b=run)
        assert added == ag("diff", empty, run).json["objects"]["added"]
        assert len(await every_page("explain", lambda page: page["history"], obj="a#1")) == 121
        assert (await call("insights"))["events"] == 422
        assert (await call("events", run="r1700000000-abcd"))["error"]["code"] == -32001

    talk(ag, conversation)


def test_with_write_it_records_a_run_also_for_a_client_of_the_older_protocol(ag):
    async def conversation(call, tools):
        assert tools["emit"].input_schema["required"] == ["run", "type", "payload"]
        run = (await call("run_start", goal="g"))["run"]
        await call("emit", run=run, type="x.a", payload={"n": 2**70 + 1, "text": "é"})
        await call("emit_batch", run=run, events=[created("a")])
        assert [e["payload"] for e in ag.events("--run", run)][1] == {"n": 2**70 + 1, "text": "é"}
        assert ag.objects("--run", run) == {"a#1": {}}

    talk(ag, conversation, "--write", mode="legacy")


def test_without_the_extra_it_says_how_to_get_it(ag):
    script = "import sys; sys.modules['mcp_types'] = None; from activegraph_cli.doors.cli.main import main; main()"
    process = ag.spawn("-c", script, "mcp", program=(sys.executable,))
    assert b"activegraph-cli[mcp]" in process.communicate()[1]
    assert process.returncode == 2
