"""`call`, by itself and in a firing, and secrets."""

import json
import os
import signal
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import PRELUDE, behavior, ran
from support.cli import COMMAND, event, ndjson, until
from support.rpc import request
from support.stores import holding

from activegraph_cli import Store
from activegraph_cli.errors import CUT_MARK
from activegraph_cli.jsontext.order import with_sorted_keys
from activegraph_cli.redaction import in_json, in_message

SECRET = 'sk-"é/\\0123456789abcdef'


def call(ag, *words, stdin=b"", env=None):
    done = subprocess.run(
        [COMMAND, "call", "--name", "t", *words],
        input=stdin,
        capture_output=True,
        cwd=ag.cwd,
        env=ag.env | (env or {}),
        check=False,
    )
    return done.returncode, done.stdout, done.stderr.decode()


@pytest.mark.parametrize("data", [b"", b"no line end", "é\r\n\x1b[0m\n\n".encode(), bytes(range(256)) * 2000], ids=len)
def test_bytes_pass_through_and_are_served_the_same(ag, run, data):
    words = ("--stdin", "--", "sh", "-c", "echo t >> ran; cat")
    assert call(ag, *words, stdin=data) == call(ag, "--offline", *words, stdin=data) == (0, data, "")
    assert call(ag, *words, stdin=data + b"!")[1] == data + b"!"
    assert ran(ag) == ["t", "t"]
    asked, answered = ag.events("--since", 1, "--limit", 2)
    assert (asked["type"], answered["type"], answered["caused_by"]) == ("tool.requested", "tool.responded", 2)
    assert ag("insights").json["by_tool"][0]["n"] == 4


def test_the_latest_success_of_the_lineage_is_served_and_a_failure_never(ag, run):
    (ag.cwd / "broken.a").touch()
    ag.shell(PRELUDE + "ask a", status=1)
    assert call(ag, "--", "true", env={"AG_OFFLINE": "1"})[0] == 7
    (ag.cwd / "broken.a").unlink()
    assert ag.shell(PRELUDE + "ask a; ask a; FRESH=1 ask a; ask a").out == "a 2\na 2\na 3\na 3\n"
    ag("run-end")
    assert ag.shell(PRELUDE + "ask a", env={"AG_RUN": ag.fork(run, 5)}).out == "a 2\n"
    assert ag.shell(PRELUDE + "ask a").out == "a 3\n"
    ag.shell(PRELUDE + "ask b", status=2)
    assert ran(ag) == ["a"] * 3


def test_stdin_is_left_alone_unless_asked_for_and_its_key_order_does_not_count(ag, run):
    assert ag.shell("echo mine | { active-graph call --name t -- true; cat; }").out == "mine\n"
    one, other = b'{"b": [{"y":1,"x":2}], "a": 1}\n', b'{"a": 1, "b": [{"x":2,"y":1}]}\n'
    assert call(ag, "--stdin", "--", "cat", stdin=one)[1] == call(ag, "--stdin", "--", "cat", stdin=other)[1] == one


@given(
    st.recursive(
        st.integers() | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )
)
def test_sorting_keys_changes_nothing_else(value):
    for indent in (None, 2):
        assert with_sorted_keys(json.dumps(value, indent=indent)) == json.dumps(value, indent=indent, sort_keys=True)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--", "sh", "-c", "exit 42"], 42),
        (["--", "sh", "-c", "kill -9 $$"], 137),
        (["--", "./nothing"], 127),
        (["--timeout", "0.2", "--", "sh", "-c", "sleep 100 & sleep 100"], 124),
    ],
)
def test_a_failure_is_passed_on_and_recorded(ag, run, words, status):
    assert call(ag, *words)[0] == ag.events()[-1]["payload"]["exit"] == status


def test_output_over_the_limit_reaches_the_caller_and_is_not_recorded(ag, run):
    small = {"AG_MAX_PAYLOAD": "1000", "AG_MAX_VALUE": "5000"}
    for _ in range(2):
        status, out, err = call(ag, "--no-once", "--", "head", "-c", "200000", "/dev/zero", env=small)
        assert (status, len(out)) == (2, 200_000)
        assert "not recorded" in err
        assert "raise AG_MAX_VALUE" in err
    assert ag.shell("active-graph call --name t -- yes 2> /dev/null | head -1 || true", env=small).out == "y\n"
    assert "AG_MAX_PAYLOAD" in ag.shell("yes | active-graph call --name t --stdin -- cat", status=2).message


def test_in_a_firing_a_call_is_caused_by_it_and_a_second_try_is_served_the_first_ones(ag, run):
    behavior(ag, "poller", "ask a >> seen; ask a >> seen; [ -e go ] || exec sleep 100")
    ag.emit("x.go")
    reactor = ag.spawn("react")
    until(lambda: len(ag.events("--type", "tool.responded")) == 2 and (ag.cwd / "seen").read_text().count("\n") == 2)
    reactor.terminate()
    reactor.wait()
    (ag.cwd / "go").touch()
    ag.emit("x.go")
    ag("react", "--strict")
    assert (ag.cwd / "seen").read_text().split("\n")[:-1] == ["a 1", "a 2", "a 1", "a 2", "a 3", "a 4"]
    started = [item["seq"] for item in ag.events("--type", "behavior.started")]
    calls = ag.events("--type", "tool.requested", "--actor", "poller")
    assert [item["caused_by"] for item in calls] == [started[0]] * 2 + [started[2]] * 2
    assert not list(ag.store.glob("*.tmp*"))


def test_a_secret_reaches_no_file_through_any_door(ag):
    ag.env |= {"OPENAI_API_KEY": SECRET, "AG_REDACT": "DB_PASSWORD,PIN", "DB_PASSWORD": "correct-horse-battery"}
    both = {"key": SECRET, "nested": json.dumps({"k": SECRET}), "correct-horse-battery": 1}
    ag.env["AG_RUN"] = run = ag.start("--goal", SECRET, "--tags", json.dumps([SECRET]))
    ag.emit("x.a", both, "--ctx", json.dumps(both), "--idem", "correct-horse-battery")
    ag("emit-batch", stdin=ndjson([event("x.a", both)]).replace("0123", "\\u0030123"))
    ag("rpc-child", stdin=request("emit", run=run, type="x.a", payload=both))
    with Store(ag.store, env=ag.env) as api:
        api.emit(run, "x.a", both)
    ag.shell('source <(active-graph shell); ag_emit --type x.a --payload "$P"; ag_close', env={"P": json.dumps(both)})
    ag("frame-open")
    ag("frame-close", "--frame", "f1", "--result", json.dumps(both))
    behavior(ag, "leaky", 'echo "$OPENAI_API_KEY" >&2; exit 1', "--on", "frame.closed")
    ag("react")
    leak = ("--stdin", "--", "sh", "-c", r'cat; printf "\377%s" "$DB_PASSWORD"', SECRET)
    assert call(ag, *leak, stdin=SECRET.encode())[1] == SECRET.encode() + b"\xffcorrect-horse-battery"
    other = {"OPENAI_API_KEY": "sk-another-key-entirely"}
    served = call(ag, *leak[:-1], other["OPENAI_API_KEY"], stdin=other["OPENAI_API_KEY"].encode(), env=other)[1]
    assert served == b"sk-another-key-entirely\xffcorrect-horse-battery"
    (ag.store / "export").write_text(ag("export").out)
    assert holding(ag.store, "456789abcdef") == holding(ag.store, "correct-horse") == []
    assert [item["payload"]["key"] for item in ag.events("--type", "x.a")] == ["[REDACTED:OPENAI_API_KEY]"] * 5


@given(st.text(min_size=12, max_size=16).map(lambda text: f"k{text}k"), st.text('\\n"u0 '), st.booleans())
def test_redacted_json_is_json_without_the_secret(secret, around, escaped):
    text = json.dumps([around + secret, json.dumps(secret, ensure_ascii=escaped), around, 1.5], ensure_ascii=escaped)
    first, quoted, *rest = json.loads(in_json(text, {secret: "K"}))
    assert (first, rest) == (around + "[REDACTED:K]", [around, 1.5])
    assert quoted in ('"[REDACTED:K]"', '"[REDACTED:K:json]"', '"[REDACTED:K:utf8]"')


def test_a_slow_reader_does_not_use_up_the_timeout(ag, run):
    line = "active-graph call --name t --timeout 1 -- head -c 500000 /dev/zero | { sleep 2; wc -c; }"
    assert ag.shell(line).json == 500_000


@pytest.mark.parametrize("words", [("call", "--name", "t", "--", "sh", "-c"), ("llm", "--model", "m", "hi", "--via")])
def test_a_command_with_a_timeout_does_not_outlive_a_killed_caller(ag, run, words):
    process = ag.spawn(words[0], "--timeout", 30, *words[1:], "touch started; sleep 20; :", start_new_session=True)
    until((ag.cwd / "started").exists)
    time.sleep(0.2)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=10)  # the command holds stderr open


def test_what_a_command_with_a_timeout_leaves_in_the_background_lives_on(ag, run):
    call(ag, "--timeout", "30", "--", "sh", "-c", "(sleep 0.5; touch later) > /dev/null 2>&1 &")
    until((ag.cwd / "later").exists)


@pytest.mark.parametrize(
    "body",
    [
        'printf "%s%01980d" "$TOKEN" 0 >&2; exit 1',
        'printf %.30s "$TOKEN" >&2; sleep 0.1; printf "%s%01980d" "${TOKEN:30}" 0 >&2; exit 1',
        'for n in $(seq 3000); do printf %s "$TOKEN"; done >&2; exit 1',
        """echo '{"type":"'"$TOKEN"'","payload":{}}'""",
    ],
    ids=["cut", "in two writes", "many", "quoted from bad output"],
)
def test_shortening_a_bodys_error_leaves_no_part_of_a_secret(ag, run, body):
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": "hunter2-" * 30 + "end"}
    behavior(ag, "leaky", body)
    ag.emit("x.go")
    ag("react")
    error = ag.events()[-1]["payload"]["error"]
    assert "hunter2" not in error
    assert "TOKEN]" in error


@pytest.mark.parametrize("size", [4, 9, 15])
def test_a_message_that_is_cut_short_within_a_secret_shows_none_of_it(size):
    secret = "hunter2-0123456789abcdef"
    assert in_message(f"got {secret[:size]}{CUT_MARK}", {secret: "KEY"}) == f"got [REDACTED:KEY]{CUT_MARK}"
