"""`export` and `import`."""

import json
import sqlite3

import pytest
from support.agents import behavior, say
from support.cli import ROOT, created, event, ndjson, related, updated
from support.stores import story


@pytest.fixture
def recorded(ag):
    """A chained fork, with every kind of event, and a key that its parent used too."""
    ag.env["AG_RUN"] = ag.start("--goal", "g", "--tags", '["t"]', env={"AG_CHAIN": "1"})
    behavior(ag, "b", say('{"n":18446744073709551617,"f":1.50}'))
    ag.batch(*story("w"), related("doc#1", "r", "doc#2"), event("x.go"), event("llm.responded", caused_by=3))
    ag("frame-open")
    ag("react")
    ag.env["AG_RUN"] = ag.fork(ag.env["AG_RUN"], len(ag.events()))
    ag.batch(updated("doc#1", {"a": None}, idem="w-0"), event("object.removed", {"id": "doc#2"}), updated("doc#9", {}))
    return ag("export").out


def test_an_import_is_the_same_run_and_goes_on(ag, recorded):
    there = {"AG_DIR": str(ag.cwd / "other")}
    imported = ag("import", "-", stdin=("\ufeff" + recorded.replace("\n", "\r\n")).encode("utf-16-le"), env=there)
    there["AG_RUN"] = imported.json["run"]
    assert imported.err == ""
    for words in (["events"], ["graph"], ["graph", "--edges"], ["replay"], ["verify", "--chain"]):
        assert ag(*words, env=there).out == ag(*words).out
    assert (
        json.loads(recorded.splitlines()[-1])["digest"]
        == ag("digest").json["digest"]
        == ag("digest", env=there).json["digest"]
    )
    assert '"behavior":"b"' in recorded.splitlines()[1]
    assert ag("export", env=there).out.splitlines()[1:-1] == recorded.splitlines()[2:-1]
    assert ag.emit("object.created", {"kind": "doc"}, env=there).json["id"] == "doc#4"
    assert ag("frame-open", "--parent", "f1", env=there).json["frame"] == "f2"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda lines: [], "empty"),
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: [*lines[:5], lines[5][:20]], "line 6: invalid JSON"),
        (lambda lines: lines[1:], "not the header"),
        (lambda lines: lines[:-2] + lines[-1:], "altered"),
        (lambda lines: [*lines[:-3], lines[-2], lines[-3], lines[-1]], "altered"),
        (lambda lines: [*lines[:2], *(line.replace("551617", "551616") for line in lines[2:])], "altered"),
        (lambda lines: [lines[0].replace('"goal":"', '"goal":"x'), *lines[1:]], "header does not match"),
        (lambda lines: [lines[0].replace(":1,", ":4,"), *lines[1:]], "version"),
        (lambda lines: lines * 2, "more after the closing record"),
    ],
)
def test_a_cut_or_altered_file_stores_nothing(ag, recorded, spoil, words):
    (ag.cwd / "file").write_text("".join(spoil(recorded.splitlines(keepends=True))))
    assert words in ag("import", "file", "--dir", "other", status=2).message
    assert not (ag.cwd / "other").exists()


def test_a_file_that_holds_a_secret_is_refused(ag, run):
    ag.emit("x.a", {"key": "made-up-0123456789"})
    exported = ag("export")
    ag.env["ANTHROPIC_API_KEY"] = "made-up-0123456789"
    assert "seq 2 of run" in ag("export", status=2).message
    refused = ag("import", "-", stdin=exported.out, status=2)
    assert "ANTHROPIC_API_KEY" in refused.message
    assert "0123456789" not in refused.err


def test_the_specimen_of_version_1_opens(ag):
    path = ROOT / "tests" / "specimens" / "recording-v1.jsonl"
    run = ag("import", path).json["run"]
    assert ag("digest", "--run", run).json["digest"] == json.loads(path.read_text().splitlines()[-1])["digest"]
    assert ag("runs").json["status"] == "done"


def their_events():
    def made(id, data):
        return "object.created", {"object": {"id": id, "type": id.split("#")[0], "data": data}}

    def edge(id):
        return "relation.created", {"relation": {"id": id, "source": "a#1", "target": "b#2", "type": "r", "data": {}}}

    def patch(op, target, value):
        return "patch.applied", {"patch": {"target": target, "op": op, "value": value}}

    told = [
        ("goal.created", {"goal": "g"}),
        made("a#1", {"keep": 1, "nested": {"x": 1}}),
        made("b#2", {"old": 1}),
        edge("rel_001"),
        edge("rel_002"),
        ("relation.removed", {"id": "rel_001"}),
        patch("update", "a#1", {"nested": {"y": 2}, "none": None}),
        patch("replace", "b#2", {"new": 1}),
        ("llm.responded", {"model": "m", "cost_usd": "0.5", "input_tokens": 1, "output_tokens": 2}),
        ("Task Done!", {}),
        ("relation.removed", {"id": "rel_002"}),
    ]
    return [
        {"id": f"evt_{n:03}", "type": type, "payload": payload, "actor": "Some One", "frame_id": None}
        | {"caused_by": f"evt_{n - 1:03}" if n > 1 else None, "timestamp": "2026-03-02T08:00:00Z"}
        for n, (type, payload) in enumerate(told, 1)
    ]


def their_store(path):
    with sqlite3.connect(path) as store:
        store.executescript(
            "CREATE TABLE meta (key, value); INSERT INTO meta VALUES ('schema_version', '1');"
            "CREATE TABLE runs (run_id, parent_run_id); INSERT INTO runs VALUES ('one', NULL);"
            "CREATE TABLE events"
            " (seq INTEGER PRIMARY KEY, id, type, payload, actor, frame_id, caused_by, timestamp, run_id)"
        )
        rows = [[*(item | {"payload": json.dumps(item["payload"])}).values()] for item in their_events()]
        store.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 'one')", rows)
    store.close()


@pytest.mark.parametrize(
    "write", [lambda path: path.write_text(ndjson(their_events())), their_store], ids=["trace", "store"]
)
def test_the_reference_runtimes_files_give_the_same_graph(ag, write):
    write(path := ag.cwd / "theirs")
    before = path.read_bytes()
    ag.env["AG_RUN"] = ag("import", path).json["run"]
    assert path.read_bytes() == before
    assert ag.objects() == {"a#1": {"keep": 1, "nested": {"y": 2}, "none": None}, "b#2": {"new": 1}}
    assert (ag.edges("--at", 11), ag.edges()) == ([("a#1", "r", "b#2")], [])
    events = ag.events("--since", 2)
    assert [item["caused_by"] for item in events] == list(range(2, 12))
    assert (events[-2]["type"], events[-2]["ctx"]["type"]) == ("x.task_done_", "Task Done!")
    assert ag("insights").json.items() >= {"cost_usd": 0.5, "tokens": 3}.items()
    assert ag.batch(created("b")).json["count"] == 1
    assert "b#3" in ag.objects()
