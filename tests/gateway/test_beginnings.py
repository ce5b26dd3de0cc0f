"""A request that goes on from an earlier one is read only as far as it is new, and stored as if read whole."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from activegraph_cli.caller import Caller
from activegraph_cli.errors import DivergedError
from activegraph_cli.gateway.body import Beginnings, JsonBody
from activegraph_cli.gateway.request import HttpRequest
from activegraph_cli.jsontext import JsonError, Pairs, parse
from activegraph_cli.redaction.markers import Restorer
from activegraph_cli.session import Session
from activegraph_cli.steps.sender import Sender
from activegraph_cli.steps.waiting import waited
from activegraph_cli.write import lifecycle

SECRET = "a-secret-of-the-test"
TEXTS = st.builds(str.__mul__, st.sampled_from(["a", 'é"\n', "\ud83d", SECRET, '{"$list":']), st.sampled_from([1, 400]))
IDS = st.sampled_from(["one", "two", "three"])
TURNS = st.one_of(
    st.fixed_dictionaries({"role": st.just("user"), "content": TEXTS}),
    st.fixed_dictionaries({"tool_calls": st.lists(st.fixed_dictionaries({"type": st.just("function"), "id": IDS}))}),
    st.fixed_dictionaries({"role": st.just("tool"), "tool_call_id": IDS, "content": TEXTS}),
    st.fixed_dictionaries({"$list": TEXTS, "cache_control": st.just(1.5)}),
    st.integers(),
)
MEMBERS = st.dictionaries(
    st.sampled_from(["tools", "input", "user", "stream"]), st.lists(TURNS, max_size=2), max_size=2
)
# How many turns a request drops from the end of the one before, those that it adds, and its members after them.
CHANGES = st.tuples(st.sampled_from([0, 0, 0, 1]), st.lists(TURNS, max_size=3), MEMBERS)
OPENING = {"role": "system", "content": ["so long that the list is stored apart"] * 30}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with closing(Session({"AG_SYNC": "normal"}, Caller(), str(tmp_path_factory.mktemp("store")))) as opened:
        yield opened


def send(session, run, beginnings, text):
    """Record a request, and return it as the gateway read it."""
    client = SimpleNamespace(
        sender=Sender(), method="POST", query="", headers={"x-api-key": SECRET}, content=text.encode()
    )
    request = HttpRequest(client, "/v1/chat/completions", {})
    call = request.call(session, run, beginnings)
    if waited(call.begin()) is None:
        call.finish({"exit": 0, "status": 200}, {})
    return request


def payloads(session, run):
    return [(event.type, event.payload) for event in session.log.events.read(run, 1)]


@given(MEMBERS, st.lists(CHANGES, min_size=2, max_size=5), st.sampled_from([None, 1]))
@example(
    {"tools": [{"tool_call_id": "one"}]},
    [(0, [{"tool_calls": [{"type": "function", "id": "one"}]}], {}), (0, [], {})],
    None,
)
def test_the_same_events_are_stored_as_if_each_request_were_read_whole(session, head, changes, indent):
    runs, beginnings, turns = [lifecycle.start(session, "", None) for _ in range(2)], Beginnings(), [OPENING]
    for dropped, added, tail in changes:
        turns = turns[: max(len(turns) - dropped, 1)] + added
        text = json.dumps({"model": "m", **head, "messages": turns, **tail}, indent=indent)
        send(session, runs[0], beginnings, text)
        send(session, runs[1], Beginnings(), text)
    assert payloads(session, runs[0]) == payloads(session, runs[1])
    assert SECRET not in str(payloads(session, runs[0]))


def test_only_new_turns_are_read_and_the_provider_is_still_sent_all(session, monkeypatch):
    run, beginnings, read, original = lifecycle.start(session, "", None), Beginnings(), [], JsonBody._read
    first = {"model": "m", "messages": [OPENING], "stream": True}
    second = first | {"messages": [OPENING, {"role": "user", "content": "new"}]}
    send(session, run, beginnings, json.dumps(first))
    monkeypatch.setattr(JsonBody, "_read", lambda body, text, fields: read.append(text) or original(body, text, fields))
    request = send(session, run, beginnings, json.dumps(second))
    assert [json.loads(text)["messages"] for text in read if text] == [second["messages"][1:]]
    assert json.loads(request.asking_for_usage()) == second | {"stream_options": {"include_usage": True}}


def test_so_it_is_with_a_request_so_long_that_it_is_stored_as_one_piece(session):
    runs, beginnings = [lifecycle.start(session, "", None) for _ in range(2)], Beginnings()
    turns = [OPENING, {"role": "user", "content": 'é\ud83d{"$list":' * 99, "$json": 1}]
    for more in ({}, {"one": [SECRET] * 8000, "other": [SECRET] * 8000}, {}):
        turns.append({"role": "user", "content": SECRET * 99})
        text = json.dumps({"model": "m", "messages": turns} | more)
        send(session, runs[0], beginnings, text)
        send(session, runs[1], Beginnings(), text)
    assert payloads(session, runs[0]) == payloads(session, runs[1])
    assert '"body":{"$json":' in str(payloads(session, runs[0]))


def test_a_lost_marker_stops_a_request_and_the_error_holds_no_secret(session):
    lost = Restorer({}, ["TOKEN"]).text("use [REDACTED:TOKEN]")
    body = json.dumps({"model": SECRET, "messages": [OPENING, {"role": "user", "content": lost}]})
    with pytest.raises(DivergedError, match=r"^\[REDACTED:x-api-key\] was not started.*\[REDACTED:TOKEN\]"):
        send(session, lifecycle.start(session, "", None), Beginnings(), body)


def test_a_beginning_that_a_run_lacks_is_not_used(session):
    beginnings, body = Beginnings(), {"model": "m", "messages": [OPENING]}
    send(session, lifecycle.start(session, "", None), beginnings, json.dumps(body))
    runs, text = [lifecycle.start(session, "", None) for _ in range(2)], json.dumps(body | {"messages": [OPENING, {}]})
    send(session, runs[0], beginnings, text)
    send(session, runs[1], Beginnings(), text)
    assert payloads(session, runs[0]) == payloads(session, runs[1])


@given(st.lists(st.sampled_from(["{", "}", '"a"', '"messages"', ":", ",", "[", "]", " ", "1", '{"a":[]', '"\\x"'])))
def test_a_body_is_what_the_parser_makes_of_it(pieces):
    try:
        value = parse("".join(pieces))
    except JsonError:
        value = None
    assert JsonBody("".join(pieces), ["messages"]).value == (value if isinstance(value, (Pairs, list)) else None)
