"""Input whose cost would have no bound, and answers that are not worth a retry."""

import json
import resource

import pytest
from support.cli import created, limited
from support.mcp_client import talk
from support.models import Reply
from support.packs import load

from activegraph_cli.jsontext.schema import Schema

SLOW = "^(a|aa|a?a?)+$"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, "a" * 80 + "!"),
        ({"items": {"pattern": "^(a|aa)+$|!"}}, [f"{'a' * 25}!{n}" for n in range(4000)]),
        ({"additionalProperties": False, "patternProperties": {SLOW: True}}, {"a" * 80 + "!": 1}),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW, "items": {"$ref": "#"}},
            ["a" * 80 + "!"],
        ),
    ],
)
def test_a_slow_pattern_refuses_the_value(schema, value):
    assert "takes over 1 s" in Schema(json.dumps(schema)).fault(json.dumps(value))


def test_patterns_and_unique_items_keep_their_meaning():
    keys = Schema('{"additionalProperties":false,"patternProperties":{"^x":{"type":"integer"}}}')
    assert [keys.fault(text) is None for text in ('{"x1":1}', '{"x1":"a"}', '{"y":1}')] == [True, False, False]
    unique = Schema('{"uniqueItems":true}')
    assert unique.fault('[1,true,"1",[1],0,false,null,{},[],{"a":1.5},{"a":1.25}]') is None
    assert all(unique.fault(text) for text in ("[1,1.0]", "[0.50,0.5]", '[{"a":1,"b":[2]},{"b":[2],"a":1}]'))


def test_many_unique_objects_are_checked(ag, run):
    load(ag, "[kinds.a]\nschema.properties.t.uniqueItems = true")
    ag.batch(created("a", {"t": [{"n": n} for n in range(50_000)]}))
    assert len(ag.objects()) == 1


@pytest.mark.parametrize(
    "where",
    [
        "length(hex(zeroblob(900000000))) > 0",
        "length(PRINTF('%.*c', '900000000', 'x')) > 0",
        "length(replace(format('%9999s', ''), ' ', format('%9999s', ''))) > 0",
        "(WITH RECURSIVE s(t) AS (SELECT 'xx' UNION ALL SELECT t || t FROM s) SELECT max(length(t)) FROM s)",
    ],
)
def test_a_costly_where_is_refused(ag, run, where):
    ag.batch(created("a"))
    refused = ag("query", "(a:a)", "--where", where, status=2, preexec_fn=limited(resource.RLIMIT_AS, 400 << 20))
    assert refused.message.startswith("where: ")


def test_an_account_without_credit_is_asked_once(ag, run, model):
    model.default = lambda _: Reply(status=429, body={"error": {"message": "No quota.", "code": "insufficient_quota"}})
    assert "No quota." in ag("llm", "--model", "gpt-scripted", "hi", status=6).message
    assert len(model.requests) == 1


def test_mcp_takes_a_whole_number_that_is_written_with_a_point(ag, run):
    async def conversation(call, tools):
        assert [event["seq"] for event in (await call("events", run=run, limit=1.0, since_seq=1.0))["events"]] == [2]
        assert "error" in await call("events", run=run, limit=1.5)
        assert "error" in await call("events", run=run, since_seq=1.5)

    ag.emit("x.a", {})
    talk(ag, conversation)


def test_a_where_may_format_and_replace(ag, run):
    ag.batch(created("a", {"n": 7}))
    assert ag("query", "(a:a)", "--where", "replace(printf('%03d-', data ->> 'n'), '-', '!') = '007!'").lines
