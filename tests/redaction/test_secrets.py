"""Secrets through the real command: what is stored, what is served, and what leaves the store."""

import json
import shlex

import pytest
from support.cli import COMMAND

VALUE, OTHER = "made-up-0123456789", "made-up-9876543210"
ONE, TWO = (f"ghp_{letter}q8madeupT4x9LmP2vB7cN1kR5wY3hJ6dF0s" for letter in "AB")
CALL = f"{shlex.quote(str(COMMAND))} call"


def holding(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def attempt(ag, script, status=0, **env):
    (ag.cwd / "agent.sh").write_text(f"set -e\n{script}\n")
    return ag("exec", "--key", "k", "--", "bash", "agent.sh", status=status, env=env)


def lines(ag, name):
    return (ag.cwd / name).read_text().splitlines() if (ag.cwd / name).exists() else []


def check(ag, status=0, **env):
    ag("export", "--run", "key:k", "-o", "r.jsonl")
    return ag("check", "r.jsonl", "--", "bash", "agent.sh", status=status, env=env)


@pytest.mark.parametrize("before", ["", r"printf '\0';", "head -c 1100000 /dev/zero | tr '\\0' x;"])
def test_a_served_secret_is_todays_value(ag, run, before):
    words = ("call", "--name", "t", "--out", "f", "--", "sh", "-c", f"{before} printenv A_TOKEN | tee f")
    ag(*words, env={"A_TOKEN": VALUE})
    (ag.cwd / "f").unlink()
    assert ag.shell(f"{shlex.join([str(COMMAND), *words])} | tail -c 19", env={"A_TOKEN": OTHER}).out == f"{OTHER}\n"
    assert (lines(ag, "f"), holding(ag.store, "made-up")) == ([OTHER], [])


def test_a_file_is_not_put_back_without_its_secret(ag, run):
    words = ("call", "--name", "t", "--out", "f", "--", "sh", "-c", "printenv A_TOKEN > f")
    ag(*words, env={"A_TOKEN": VALUE})
    (ag.cwd / "f").unlink()
    assert "A_TOKEN" in ag(*words, status=7).message
    assert [path.name for path in ag.cwd.iterdir()] == ["store"]


def test_a_marker_that_is_only_text_names_no_variable_and_stops_nothing(ag):
    (ag.cwd / "page").write_text(text := "[REDACTED:A_TOKEN] [REDACTED:OPENAI_API_KEY] [REDACTED:A_TOKEN~00000000]")
    script = f"""p=$({CALL} --name read -- cat page); test -e go; {CALL} --name send -- sh -c 'echo "$0" >sent' "$p" """
    attempt(ag, script, status=1, A_TOKEN=VALUE, OPENAI_API_KEY=OTHER)
    (ag.cwd / "go").touch()
    attempt(ag, script, A_TOKEN=VALUE, OPENAI_API_KEY=OTHER)
    assert lines(ag, "sent") == [text]


USES = {
    "argv": """CALL --name use -- sh -c 'echo "$0" >>sent' "$t" """,
    "variable": """T=$t CALL --name use -- sh -c 'echo "$T" >>sent'""",
    "pipe": """echo "$t" | CALL --name use -- sh -c 'cat >>sent'""",
    "file": """echo "$t" >f; CALL --name use --in f -- sh -c 'cat f >>sent'""",
}


@pytest.mark.parametrize("way", USES)
def test_a_lost_token_stops_a_call_until_it_is_given(ag, way):
    use = USES[way].replace("CALL", CALL)
    (ag.cwd / "token").write_text(ONE)
    script = f"t=$({CALL} --name login -- cat token); {use}; test -e go; {use}"
    attempt(ag, script, status=1)
    (ag.cwd / "go").touch()
    name = attempt(ag, script, status=7).err.partition("[REDACTED:")[2].partition("]")[0]
    assert lines(ag, "sent") == [ONE]
    attempt(ag, script, **{name: ONE})
    assert (lines(ag, "sent"), holding(ag.store, "madeup")) == ([ONE, ONE], [])
    check(ag)


@pytest.mark.parametrize("way", ["argv", "variable"])
def test_a_fresh_login_repeats_no_other_step(ag, way):
    use = USES[way].replace("CALL", CALL)
    note = f"""{COMMAND} emit --type x.in --payload '{{"t":"'$t'"}}' >/dev/null"""
    script = f"t=$({CALL} $FRESH --name login -- cat token); {use}; {note}; test -e go; {use}"
    (ag.cwd / "token").write_text(ONE)
    attempt(ag, script, status=1, FRESH="")
    (ag.cwd / "go").touch()
    (ag.cwd / "token").write_text(TWO)
    attempt(ag, script, FRESH="--fresh")
    assert lines(ag, "sent") == [ONE, TWO]
    assert len(ag.events("--run", "key:k", "--type", "x.in")) == 1
    check(ag)


@pytest.mark.parametrize("first", [{"T": VALUE}, {"T": VALUE, "A_TOKEN": VALUE}], ids=["clear", "another name"])
def test_a_step_is_the_same_whatever_its_secret_was_stored_as(ag, first):
    script = f"""{CALL} --name pay -- sh -c 'echo paid >>sent' "key=$T"
    {COMMAND} emit --type x.paid --payload '{{"t":"'$T'"}}' >/dev/null; test -e go"""
    attempt(ag, script, status=1, **first)
    (ag.cwd / "go").touch()
    attempt(ag, script, T=VALUE, B_SECRET=VALUE)
    assert (lines(ag, "sent"), len(ag.events("--run", "key:k", "--type", "x.paid"))) == (["paid"], 1)
    check(ag, T=VALUE, C_PASSWORD=VALUE)


@pytest.mark.parametrize("tokens", [(ONE, TWO), (VALUE, OTHER)])
def test_outside_a_script_two_tokens_are_two_calls_keys_and_events(ag, run, tokens):
    for token in (*tokens, *tokens):
        env = {"CUSTOMER_TOKEN": token}
        ag("call", "--name", "t", "--", "sh", "-c", 'echo "$0" >>sent', token, env=env)
        ag.emit("x.seen", {}, "--idem", token, env=env)
        ag("exec", "--key", token, "--", "sh", "-c", "echo >>jobs", env=env | {"AG_RUN": ""})
    assert (lines(ag, "sent"), len(lines(ag, "jobs"))) == (list(tokens), 2)
    assert len(ag.events("--type", "x.seen")) == 2
    assert holding(ag.store, tokens[0]) == []


def test_a_script_that_changes_its_order_gets_each_tokens_own_answer(ag):
    script = f"""for t in $ORDER; do {CALL} --name who -- sh -c 'echo $0 | cut -c5' $t; done; exit 3"""
    attempt(ag, script, status=3, ORDER=f"{ONE} {TWO}")
    assert attempt(ag, script, status=3, ORDER=f"{TWO} {ONE}").out == "B\nA\n"


def test_a_short_secret_is_refused_only_if_it_is_listed(ag):
    refused = ag("run-start", "--goal", "hunter", env={"AG_REDACT": "PIN", "PIN": "hunter"}, status=2)
    assert ("PIN" in refused.message, "hunter" in refused.err, ag.store.exists()) == (True, False, False)
    ag.env |= {"PGPASSWORD": "postgres", "DB_URL": "mysql://me:horse@db"}
    ag.env["AG_RUN"] = ag.start()
    for _ in range(2):
        made = ag("call", "--name", "t", "--", "printenv", "PGPASSWORD", "DB_URL")
        assert (made.out, made.err) == ("postgres\nmysql://me:horse@db\n", "")
    assert ag.events()[-1]["payload"]["stdout"] == "postgres\nmysql://me:[REDACTED:DB_URL]@db\n"


@pytest.mark.parametrize("before", ["", r"\0", "%0524279d%01000000d"], ids=["text", "binary", "in a value"])
@pytest.mark.parametrize("words", [("export",), ("export", "-o", "out"), ("report", "-o", "out")])
def test_a_file_that_would_hold_a_known_secret_is_refused(ag, run, before, words):
    head, _, tail = before.partition("d%")
    form = f"{head}d%s%{tail}" if tail else f"{before}%s"
    ag("call", "--name", "t", "--", "sh", "-c", f"printf '{form}' {'0' if tail else ''} $V >f; cat f", env={"V": VALUE})
    refused = ag(*words, env={"A_TOKEN": VALUE}, status=2)
    assert ("A_TOKEN" in refused.message, refused.out, (ag.cwd / "out").exists()) == (True, "", False)


def test_a_recording_has_no_stderr_unless_the_run_quotes_it(ag):
    script = f"""for word in unseen "quo\\"ted"; do
    {CALL} --name t -- sh -c 'echo "$0$0" >&2; exit 1' "$word" || :; done
    {COMMAND} emit --type x.told --payload '{{"said":"quo\\"tedquo\\"ted"}}' >/dev/null"""
    attempt(ag, script)
    check(ag)
    said = [json.loads(line).get("ctx", {}).get("stderr") for line in lines(ag, "r.jsonl")]
    assert list(filter(None, said)) == ['quo"tedquo"ted\n']
    ag("import", "r.jsonl")


def test_the_gateways_address_is_todays(ag):
    script = f"""{CALL} --name t -- sh -c 'echo t >>sent; echo "$0"' "$OPENAI_BASE_URL" >got
    test "$(cat got)" = "$OPENAI_BASE_URL"; exit 3"""
    (ag.cwd / "agent.sh").write_text(f"set -e\n{script}")
    for _ in range(2):
        ag("exec", "--gateway", "--key", "k", "--", "bash", "agent.sh", status=3)
    assert lines(ag, "sent") == ["t"]


def test_the_shell_library_knows_a_secret_that_is_exported_later(ag, run):
    script = r"""source <(active-graph shell); ag_emit --type x.a --payload '{}'
    export A_TOKEN='made-up-$1\2' B_SECRET=$'first line of it\nmade-up second'
    ag_emit --type x.b --payload '{"a":"made-up-$1\\2","b":"made-up second"}'; ag_close"""
    ag.shell(script)
    assert ag.events()[-1]["payload"] == {"a": "[REDACTED:A_TOKEN]", "b": "[REDACTED:B_SECRET.3]"}


PYTHON = """
import os, sys
from activegraph_cli import step

class Client:
    @step
    def pay(self, n: int) -> int:
        print(self.headers["Authorization"], file=open("sent", "a"))
        return n

step(lambda: 0, name="first")()
os.environ["LATE_TOKEN"] = open("late").read()
assert step(lambda: {"t": os.environ["LATE_TOKEN"]}, name="late")() == {"t": os.environ["LATE_TOKEN"]}
client = Client()
client.headers = {"Authorization": "Bearer " + step(lambda: open("token").read(), name="login")()}
client.pay(1)
os.path.exists("go") or sys.exit(3)
client.pay(2)
"""


def test_a_python_step_gets_its_secret_back_and_is_not_made_with_a_lost_one(ag):
    ag.scripts_may_raise = True
    for name, text in {"agent.py": PYTHON, "late": VALUE, "token": ONE}.items():
        (ag.cwd / name).write_text(text)
    attempt(ag, "python agent.py", status=3)
    (ag.cwd / "go").touch()
    assert "pay was not started, since it would be sent" in attempt(ag, "python agent.py", status=7).err
    attempt(ag, "python agent.py", ANY_NAME=ONE)
    assert (lines(ag, "sent"), holding(ag.store, "made")) == ([f"Bearer {ONE}"] * 2, [])
    check(ag)


def test_a_done_key_prints_its_secret_again_and_no_hint_shows_it(ag):
    words = ("exec", "--key", "k", "--", "sh", "-c", 'test -e go && echo "$0 [REDACTED:B_TOKEN]"', VALUE)
    ag.env |= {"A_TOKEN": VALUE, "B_TOKEN": OTHER}
    assert ag(*words, status=1).warnings[0].endswith(' "$A_TOKEN"')
    (ag.cwd / "go").touch()
    assert ag(*words).out == ag(*words).out == f"{VALUE} [REDACTED:B_TOKEN]\n"
    assert holding(ag.store, "made-up") == []


def test_the_gateway_looks_into_a_compressed_request(ag, model):
    script = """printf '{"model":"m","messages":[{"role":"user","content":"%s"}]}' "$A_TOKEN" | gzip |
    curl -s "$OPENAI_BASE_URL/chat/completions" -H content-encoding:gzip --data-binary @- >/dev/null || :"""
    attempt(ag, script, A_TOKEN=VALUE)
    assert "[REDACTED:A_TOKEN]" in ag("export", "--run", "key:k").out
