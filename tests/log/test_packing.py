"""Packed payloads and recorded streams, against what they were made from."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from activegraph_cli.caller import Caller
from activegraph_cli.errors import DamagedError, InvalidError
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.llm.event_runs import events_in, runs_of
from activegraph_cli.llm.stream import Stream
from activegraph_cli.log.calls import Request
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.packing import escaped, packed, unpacked
from activegraph_cli.session import Session
from activegraph_cli.steps.identity import Identity
from activegraph_cli.write import lifecycle
from activegraph_cli.write.run_writer import RunWriter

KEYS = st.sampled_from(["a", "b", "$list", "$$json", "$chunks", "size", '{"$list":'])
TEXTS = st.builds(str.__mul__, st.text('a7é"\\\0\ud83d\U0001f642', max_size=4), st.sampled_from([1, 1, 150, 700]))
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: (
        st.dictionaries(KEYS, inner, max_size=3)
        | st.builds(list.__mul__, st.lists(inner, max_size=3), st.sampled_from([1, 1, 8]))
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with closing(Session({"AG_SYNC": "normal"}, Caller(), str(tmp_path_factory.mktemp("store")))) as opened:
        yield opened


def request(body):
    return dumps(parse(json.dumps({"model": "m", "api": "x", "body": body})))


def stored(session, run, text):
    payload = packed(text, values := session.values(run))
    RunWriter(session, run).write_values(list(values.lacking(payload)))
    return payload


@given(st.lists(VALUES, min_size=1, max_size=4))
def test_each_turn_comes_back_whole_and_has_the_identity_of_its_value(session, turns):
    run, identity = lifecycle.start(session, "", None), Identity(["7+"])
    for n in range(len(turns)):
        text = request([{"turn": turn} for turn in turns[: n + 1]])
        payload, values = stored(session, run, text), session.values(run)
        assert parse(unpacked(payload, values)) == parse(text)
        assert identity.of(Request(payload, values)) == identity.of(Request(escaped(text), values))
        assert identity.of(Request(payload, values)) != identity.of(Request(escaped(request([])), values))


def test_long_arrays_and_objects_stay_within_a_line(session):
    run = lifecycle.start(session, "", None)
    text = request([[0.5] * 400_000, {f"key{n}": n for n in range(90_000)}, [{"n": "x" * 200}] * 9000])
    assert unpacked(stored(session, run, text), session.values(run)) == text
    assert max(len(event.payload) for event in session.log.events.read(run, 0)) < 1 << 20


def test_a_forged_node_and_a_value_that_swells_are_refused(session):
    run = lifecycle.start(session, "", None)
    name = "0" * 32
    RunWriter(session, run).write_values(
        [Draft("value.stored", f'{{"items":[{{"$list":"{name}"}}]}}', idem=f"value:{name}")]
    )
    with pytest.raises(DamagedError):
        unpacked(f'{{"a":{{"$list":"{name}"}}}}', session.values(run))
    payload, values = stored(session, run, request(["x" * 5000] * 50)), session.values(run)
    values.max_bytes = 20_000
    with pytest.raises(InvalidError):
        unpacked(payload, values)


DATA = st.fixed_dictionaries({"n": st.integers(0, 3), "delta": st.none() | st.text('a"\n\ud83d\ude42', max_size=3)})
EVENTS = st.lists(
    st.tuples(st.sampled_from(["", "a", "b"]), DATA.map(json.dumps) | st.sampled_from(["[DONE]", "1\n2"]))
)


@given(EVENTS, st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_a_stream_in_any_pieces_is_served_as_it_came(events, line_end, size):
    def read(content):
        stream = Stream()
        passed = [event for at in range(0, len(content), size) for event in stream.feed(content[at : at + size])]
        assert content.startswith(b"".join(event.raw for event in passed))
        return stream.events

    def seen(listed):
        return [(event.fields.get("event", ""), event.data or event.fields["data"]) for event in listed]

    blocks = [
        f": ping\n{name and f'event: {name}'}\n".replace("\n\n", "\n") + "data: " + data.replace("\n", "\ndata:")
        for name, data in events
    ]
    came = read("".join(f"{block}\n\n" for block in blocks).replace("\n", line_end).encode())
    assert seen(came) == [(name, parse(data) if data[0] == "{" else data) for name, data in events]
    recorded = parse(dumps(runs_of(came)).encode(errors="backslashreplace").decode())
    assert seen(read(b"".join(events_in(recorded)))) == seen(came)
