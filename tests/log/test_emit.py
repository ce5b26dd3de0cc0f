import hashlib
import json

import pytest
from support.cli import created, event, related


def test_payload_text_is_kept_and_hashed_as_typed(ag, run):
    text = r'{"z":1.0,"n":18446744073709551617,"s":"caf\u00e9 é \/ \ud800 \u0000"}'
    receipt = ag.emit("tool.requested", text.replace(",", " ,\n ")).json
    assert receipt["hash"] == hashlib.sha3_256(text.encode()).hexdigest()
    assert f'"payload":{text},' in ag("events").out


@pytest.mark.parametrize(
    ("type", "payload", "more", "named"),
    [
        ("x.a", '{"a":1,b}', [], "column 8"),
        ("x.a", '{"a":Infinity}', [], "Infinity"),
        ("x.a", "{} {}", [], "payload"),
        ("x.a", b'{"a":"\xff"}', [], "UTF-8"),
        ("x.a", '{"a":' + "[" * 600 + "]" * 600 + "}", [], "nested"),
        ("x.a", '{"a":' + "[" * 100_000, [], "nested"),
        ("frame.opened", "{}", [], "reserved"),
        ("object.created", '{"kind":"a","kind":"b"}', [], "payload.kind is given twice"),
        ("object.created", '{"kind":"A"}', [], "payload.kind"),
        ("object.updated", '{"id":7,"patch":{}}', [], "payload.id"),
        ("object.replaced", '{"id":"a#1"}', [], "payload.data"),
        ("object.removed", r'{"id":"\ud800"}', [], "payload.id"),
        ("relation.removed", '{"src":"a#1","dst":"a#1"}', [], "payload.kind"),
        ("x.a", "{}", ["--caused-by", "2"], "caused_by"),
        ("x.a", "{}", ["--caused-by", "9" * 30], "--caused-by"),
        ("x.a", "{}", ["--ctx", '{"dur_ms":"slow"}'], "ctx.dur_ms"),
        ("x.a", "{}", ["--ctx", '{"estimated_cost_usd":1e999}'], "ctx.estimated_cost_usd"),
        ("x.a", "{}", ["--ctx", json.dumps({"a": "x" * 4096})], "ctx has"),
        ("llm.responded", "{}", ["--ctx", '{"request_hash":"abc"}'], "ctx.request_hash"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_event_names_its_field_and_stores_nothing(ag, run, type, payload, more, named):
    assert named in ag.emit(type, payload, *more, status=2).message
    assert len(ag.events()) == 1


def test_the_payload_limit_counts_compact_bytes(ag, run):
    limit = {"AG_MAX_PAYLOAD": "10"}
    ag.emit("x.a", '{ "a" :   "é" }', env=limit)
    assert "AG_MAX_PAYLOAD" in ag.emit("x.a", '{"a":"éa"}', env=limit, status=2).error["hint"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_payload_file_as_windows_saves_it(ag, run, encoding):
    (ag.cwd / "my file.json").write_bytes('{\r\n  "a": "é"\r\n}\r\n'.encode(encoding))
    ag("emit", "--type", "x.a", "--payload@my file.json")
    assert ag.events()[-1]["payload"] == {"a": "é"}


def test_an_endless_payload_is_refused(ag, run):
    assert "longer than" in ag("emit", "--type", "x.a", "--payload@/dev/zero", status=2).message


def test_ctx_figures_fit_the_typed_columns(ag, run):
    ag.emit("x.a", {}, "--ctx", '{"dur_ms":12.5,"usage":{"total_tokens":1e2},"estimated_cost_usd":"0.5","k":1.50}')
    assert '"ctx":{"dur_ms":13,"usage":{"total_tokens":1e2},"estimated_cost_usd":"0.5","k":1.50}' in ag("events").out
    assert [ag("insights").json[name] for name in ("dur_ms", "tokens", "cost_usd")] == [13, 100, 0.5]


def test_a_repeated_key_returns_the_first_result_and_warns_only_of_other_content(ag, run):
    first = ag.emit("object.created", {"kind": "a", "data": 1}, "--idem", "k").json
    ag("run-end")
    again = ag.emit("object.created", {"data": 1, "kind": "a"}, "--idem", "k")
    assert (again.json, again.warnings) == (first | {"idem_replayed": True}, [])
    assert "other content" in ag.emit("object.created", {"kind": "b"}, "--idem", "k").warnings[0]
    ag.emit("x.a", {}, "--idem", "new", status=2)


def test_a_fork_numbers_from_its_cut_off_however_far_the_parent_has_gone(ag, run):
    ag.batch(*[created("a")] * 50)
    ag.emit("object.created", {"kind": "a", "id": "a#900"}, env={"AG_ALLOW_EXPLICIT_ID": "1"})
    ag.emit("object.removed", {"id": "a#900"})
    for seq, minted in ((1, "a#1"), (2, "a#2"), (38, "a#38"), (51, "a#51"), (53, "a#901")):
        assert ag.emit("object.created", {"kind": "a"}, "--run", ag.fork(run, seq)).json["id"] == minted


def test_warnings_about_a_batch_are_bounded(ag, run):
    warnings = ag.batch(*[related("a#1", "r", "b#1")] * 500).warnings
    assert (len(warnings), warnings[0]) == (21, "line 1: relation.created names a#1, which does not exist")


def test_a_payload_becomes_a_blob_by_the_length_of_its_jsonb(ag, run):
    ag.batch(*[event("x.a", {"k": "x" * n}) for n in (*range(495, 515), 514)])
    assert ag.sql("seg-000001.db", "SELECT max(length(payload)) FROM run_events") == [(512,)]
    assert ag.sql("seg-000001.db", "SELECT min(sz), count(*), min(sz = length(body)) FROM blobs") == [(513, 10, 1)]


def test_frames_are_inherited_open_or_closed(ag, run):
    ag("frame-open")
    ag("frame-close", "--frame", "f1")
    ag("frame-close", "--run", ag.fork(run, 2), "--frame", "f1")
    late = ag.fork(run, 3)
    ag("frame-close", "--run", late, "--frame", "f1", status=2)
    ag("frame-open", "--run", late, "--parent", "f2", status=3)
    assert ag("frame-open", "--run", late).json["frame"] == "f2"
