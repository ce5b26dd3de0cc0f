import json
import resource
import sys

import pytest
from support.cli import created, event, limited, ndjson, related, until, updated

NOTES = [event("x.a", {"text": "é日本"}), event("x.b", {"n": 2}, ctx=None, actor=None, idem=None, caused_by=None)]
LINES = [json.dumps(note, ensure_ascii=False) for note in NOTES]
GOOD = b'{"type":"x.a","payload":{}}\n'


@pytest.mark.parametrize(
    "data",
    [
        "\r\n\r\n".join(LINES).encode("utf-8-sig"),
        "\r\n".join([*LINES, ""]).encode("utf-16"),
        "\n".join(LINES).encode("utf-16-be"),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
        "\n".join(json.dumps(note, indent="\t") for note in NOTES).encode(),
        json.dumps(NOTES, indent=2).encode(),
    ],
    ids=["bom-crlf", "utf-16", "utf-16-no-bom", "joined-files", "pretty", "array"],
)
def test_input_as_people_save_it(ag, run, data):
    assert ag("emit-batch", stdin=data).err == ""
    assert [found["payload"] for found in ag.events("--since", 1)] == [note["payload"] for note in NOTES]


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (b'{"type":"x.a","payload":{"a":"\xff"}}', "UTF-8"),
        (b'{"type":"x.a","payload":{', "invalid JSON"),
        (b'{"type":"x.a","payload":{"a":"cut', "invalid JSON"),
        (b"hello", "invalid JSON"),
        (b"7", "expecting an object"),
        (b'{"type":"x.a"}', "payload is missing"),
        (b'{"payload":{}}', "type is missing"),
        (b'{"type":"x.a","type":"x.b","payload":{}}', "type is given twice"),
        (b'{"type":"x.a","payload":{},"ctx":3}', "ctx"),
        (b'{"type":"x.a","payload":{},"caused_by":1.5}', "caused_by"),
        (b'{"type":"x.a","payload":{},"caused_by":3}', "caused_by"),
        (b'{"type":"x.a","payload":{},"caused_by":"$no"}', "no earlier line"),
        (b'{"type":"object.removed","payload":{"id":"$no"}}', "payload.id"),
        (b'{"payload\\u0000":{"a":1},"type":"x.a","payload":{}}', "NUL"),
        (b'{"type":"x.a","payload":' + b'{"a":' * 50_000, "nested"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_line_is_named_and_nothing_is_stored(ag, run, bad, named):
    message = ag("emit-batch", stdin=GOOD + b"\n" + bad + b"\n" + GOOD, status=2).message
    assert message.startswith("line 3: ")
    assert named in message
    assert len(ag.events()) == 1


def test_an_array_that_is_cut_short_is_refused(ag, run):
    assert "ends inside the array" in ag("emit-batch", stdin=b"[" + GOOD, status=2).message


@pytest.mark.parametrize(("start", "filler"), [('{"a":"', "x"), ("", " "), ("", "["), ('{"a":[', "1,"), ("", "\0")])
def test_an_endless_line_is_refused(ag, run, start, filler):
    process = ag.spawn("emit-batch", bufsize=0)
    with pytest.raises(BrokenPipeError):  # noqa: PT012
        process.stdin.write(start.encode())
        for _ in range(2000):
            process.stdin.write(filler.encode() * 65536)
    assert process.wait() == 2
    assert b"line 1: " in process.stderr.read()


def test_names_stand_for_objects_and_events(ag, run):
    ag.batch(created("a"))
    ag.batch(
        created("a", **{"as": "one"}),
        created("b", {"note": "$one"}, caused_by="$one", **{"as": "two"}),
        related("$one", "r", "$two"),
        updated("$two", {"n": 1}),
        event("x.price", {"id": "$5", "src": "$one"}),
    )
    assert ag.edges() == [("a#2", "r", "b#1")]
    assert ag.objects()["b#1"] == {"note": "$one", "n": 1}
    assert ag.events()[3]["caused_by"] == 3
    assert ag.events()[-1]["payload"] == {"id": "$5", "src": "a#2"}


def test_a_name_is_given_once_and_must_fit_its_use(ag, run):
    named = event("x.a", **{"as": "n"})
    assert "line 1 already has" in ag.batch(named, named, status=2).message
    assert "not about an object" in ag.batch(named, updated("$n", {}), status=2).message


def test_a_retried_batch_finds_its_names_and_writes_nothing_twice(ag, run):
    first = created("a", idem="1", **{"as": "a"})
    ag.batch(first)
    lines = [first, related("$a", "r", "$a", idem="2"), related("$a", "r", "$a", idem="2")]
    assert ag.batch(*lines).json == {"run": run, "count": 1, "first_seq": 3, "last_seq": 3, "skipped": 2}
    assert ag.edges() == [("a#1", "r", "a#1")]


@pytest.mark.long
def test_a_batch_larger_than_the_memory_it_may_use(ag, run):
    lines = [created("a", {"pad": "x" * 4000, "n": n}, **{"as": f"n{n}"}) for n in range(25_000)]
    memory = limited(resource.RLIMIT_DATA, 90 << 20) if sys.platform == "linux" else None
    assert ag.batch(*lines, related("$n0", "r", "$n24999"), preexec_fn=memory).json["count"] == 25_001
    assert ag.events("--since", 25_001)[0]["payload"] == {"src": "a#1", "kind": "r", "dst": "a#25000"}


def test_a_misspelt_field_is_pointed_out_and_of_events_output_only_the_time(ag, run):
    assert "'causedby' is ignored" in ag.batch(event("x.a", causedby=1)).warnings[0]
    (warning,) = ag("emit-batch", stdin=ag("events", "--since", 1).out * 2).warnings
    assert "'ts_ms' is ignored" in warning


def test_a_slow_batch_holds_no_lock(ag, run):
    slow = ag.spawn("emit-batch")
    slow.stdin.write(GOOD * 20_000)
    slow.stdin.flush()
    assert ag.emit("x.b", env={"AG_BUSY_TIMEOUT_S": "0"}).json["seq"] == 2
    assert json.loads(slow.communicate()[0])["first_seq"] == 3


def test_a_stream_commits_as_lines_arrive_and_keeps_its_names(ag, run):
    stream = ag.spawn("emit-batch", "--stream", bufsize=0)
    stream.stdin.write(ndjson([created("a", **{"as": "a"})]).encode() + b'{"type":')
    until(ag.objects)
    ag.emit("x.between")
    out, _ = stream.communicate(b'"object.removed","payload":{"id":"$a"}}\n')
    assert json.loads(out) == {"run": run, "count": 2, "first_seq": 2, "last_seq": 4}
    assert ag.objects() == {}


@pytest.mark.parametrize("bad", [b"oops\n", b'{"type":"x.a","payload":{},"caused_by":99}\n', b"\xff\n"])
def test_a_stream_keeps_exactly_the_lines_before_a_bad_one(ag, run, bad):
    message = ag("emit-batch", "--stream", stdin=GOOD * 2 + bad + GOOD, status=2).message
    assert message.startswith("line 3: ")
    assert message.endswith("2 earlier events are stored, up to seq 3")
    assert len(ag.events()) == 3
