"""`llm` with messages, tools and streaming."""

import json
import threading

import pytest
from support.cli import TIMEOUT_S
from support.models import Reply

from activegraph_cli import Store

WEATHER = {"name": "weather", "description": "Look outside.", "parameters": {"type": "object", "properties": {}}}
ASKED = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "Oslo and Rome?"}]


@pytest.fixture(params=["openai", "anthropic"])
def llm(request, ag, run, model):
    return lambda *words, **options: ag("llm", "--model", "m", "--provider", request.param, *words, **options)


@pytest.mark.parametrize("more", [[], ["--stream"]])
def test_a_tool_loop_from_a_shell(ag, model, llm, more):
    model.queue(Reply(None, calls=[("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]), "Cold, and warm.")
    (ag.cwd / "tools.json").write_text(json.dumps([{"type": "function", "function": WEATHER}]))
    words = ["--messages", "-", "--tools", "tools.json", *more]
    message = llm(*words, stdin=json.dumps(ASKED)).json
    assert [json.loads(call["function"]["arguments"])["city"] for call in message["tool_calls"]] == ["Oslo", "Rome"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "fine"} for call in message["tool_calls"]]
    lines = "".join(json.dumps(item) + "\n" for item in [*ASKED, message, *results])
    assert llm(*words, stdin=lines).json == {"role": "assistant", "content": "Cold, and warm."}
    assert llm(*words[:4], stdin=json.dumps({"messages": ASKED}, indent=2)).json == message
    _, second = model.requests
    assert second.results == ["fine", "fine"]
    if "system" in second.body:
        assert second.body["tools"] == [
            {"name": "weather", "description": "Look outside.", "input_schema": WEATHER["parameters"]}
        ]
        assert [len(turn["content"]) for turn in second.body["messages"][1:]] == [2, 2]
        assert second.body["messages"][1]["content"][0]["input"] == {"city": "Oslo"}


def test_a_stream_is_printed_as_it_arrives_and_served_whole(ag, run, model):
    was_seen = threading.Event()
    model.queue(Reply("first and then more", before_event=lambda n: n < 2 or was_seen.wait(TIMEOUT_S)))
    process = ag.spawn("llm", "--model", "m", "--stream", "hello")
    assert process.stdout.read(5) == b"first"
    was_seen.set()
    assert process.communicate(timeout=TIMEOUT_S)[0] == b" and then more\n"
    assert ag("llm", "--model", "m", "hello").out == "first and then more\n"
    assert ag.events("--type", "llm.responded")[0]["ctx"]["usage"]["total_tokens"] == 18


def test_a_stream_that_breaks_off_after_some_text_is_a_failure(model, llm):
    model.queue(Reply("one two three four five", before_event=lambda n: n < 5), "whole")
    assert "broke off" in llm("--stream", "hello", status=4).message
    assert llm("--stream", "hello").out == "whole\n"


@pytest.mark.parametrize(
    ("option", "text", "words"),
    [
        ("--messages", '[{"content":"a"}]', "given: message 1 must be"),
        ("--messages", '[{"role":"user"},\n{', "given: line 2"),
        ("--messages", "[]", "given has no messages"),
        ("--tools", '[{"type":"function"}]', "given: tool 1 must be"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_sent(ag, run, model, option, text, words):
    (ag.cwd / "given").write_text(text)
    assert words in ag("llm", "--model", "m", option, "given", *["hello"] * (option == "--tools"), status=2).message
    assert not model.requests


def test_a_command_is_given_the_conversation(ag, run):
    shown = ag("llm", "--model", "m", "--via", "cat", "--messages", "-", "and Bern?", stdin=json.dumps(ASKED)).json
    assert shown == {"messages": [*ASKED, {"role": "user", "content": "and Bern?"}], "tools": []}


def test_from_python_a_long_conversation_is_stored_once(ag, run, model):
    model.queue(Reply("Looking.", calls=[("weather", {})]))
    model.default = lambda _: "noted"
    messages = [{"role": "user", "content": "long " * 400_000}]
    with Store(ag.store, env=ag.env) as store:
        answer = store.llm(run, model="m", messages=messages, tools=[WEATHER])
        assert (answer["text"], answer["tool_calls"][0]["function"]["name"]) == ("Looking.", "weather")
        assert store.llm(run, "and now?", model="m", messages=messages)["text"] == "noted"
    assert len(ag("export").out) < 2_100_000
