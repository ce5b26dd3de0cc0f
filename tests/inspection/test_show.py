"""The state of a run, its names, `show`, and what `exec` and `maintain` do about runs that are stuck."""

import json
import os
import signal
from contextlib import closing

import pytest
from support.cli import TIMEOUT_S, created, event, on_terminal, until
from support.mcp_client import talk
from support.recorded import effects, exported, script, warnings_in
from support.rpc import Server
from support.stores import sealed_run

from activegraph_cli import Store
from activegraph_cli.caller import Caller
from activegraph_cli.session import Session

LINT = (
    "active-graph call --name lint -- sh -c 'echo checked; test -e fixed || { echo line 3 is too long >&2; exit 3; }'"
)
WAIT = "active-graph call --name slow -- sh -c 'touch began; until test -e go; do sleep 0.02; done'"
PAY = "active-graph call --name pay -- sh -c 'echo paid >>effects'"


def job(ag, text, *options, status=0, key="nightly", **more):
    return ag("exec", "--key", key, *options, "--", "sh", "-ec", text, status=status, **more)


def states(ag, *options):
    return [run["state"] for run in ag("runs", *options).lines]


def test_a_failed_job_says_why_and_how_to_resume_it_from_anywhere(ag, on_each):
    ag.env |= {"AG_REDACT": "PIN", "PIN": "0123-4567-8901"}
    text = f'active-graph call --name grep -- false || true\n{LINT}; echo "it\'s" 0123-4567-8901'
    assert "line 3 is too long" in job(ag, text, "--timeout", "2h", status=3).err
    shown = ag("show").json
    assert shown == ag("show", "key:nightly").json == ag("show", "--run", "last").json
    assert (shown["state"], shown["calls"], shown["failed"]) == ("stopped", 2, 2)
    (attempt,) = shown["attempts"]
    assert (attempt["argv"][:2], attempt["folder"], attempt["exit"]) == (["sh", "-ec"], str(ag.cwd), 3)
    failed = shown["failed_call"]
    assert (failed["name"], failed["exit"], failed["stderr"]) == ("lint", 3, "line 3 is too long\n")
    assert ag.env["PIN"] not in json.dumps(shown)
    (ag.cwd / "fixed").touch()
    assert ag.shell(f"cd /; unset AG_DIR; {shown['resume']}; pwd").out == "checked\nit's 0123-4567-8901\n/\n"
    assert [ag("show").json[name] for name in ("state", "failed_call", "resume")] == ["done", None, None]


def test_each_state_is_told_from_the_others(ag, on_each):
    ag.start()
    job(ag, "exit 1", key="stopped", status=1)
    job(ag, PAY, "--approve", "pay", key="held", status=8)
    job(ag, "true", key="done")
    running = ag.spawn("exec", "--", "sh", "-c", WAIT, process_group=0)
    until((ag.cwd / "began").exists)
    assert states(ag) == ["idle", "stopped", "held", "done", "running"]
    assert states(ag, "--state", "held", "--state", "done") == ["held", "done"]
    assert states(ag, "--limit", 2) == ["done", "running"]
    assert states(ag, "--idle", "0", "--limit", 3) == ["stopped", "held", "running"]
    assert states(ag, "--idle", "1h") == []
    assert [call["name"] for call in ag("show").json["running"]] == ["slow"]
    os.killpg(running.pid, signal.SIGKILL)
    running.communicate(timeout=TIMEOUT_S)
    until(lambda: ag("show").json["failed_call"])
    shown = ag("show").json
    assert (shown["state"], shown["attempts"][0]["exit"], shown["failed_call"]["outcome"]) == (
        "stopped",
        None,
        "unanswered",
    )


def test_a_call_that_waits_to_be_settled_holds_its_run(ag):
    text = "active-graph call --name pay --once --timeout 0.05 -- sleep 9"
    job(ag, text, status=124)
    job(ag, text, status=8)
    shown = ag("show").json
    assert (shown["state"], "settle" in shown["attempts"][-1]["hint"]) == ("held", True)
    ag("settle", "--run", "last", 2, "--answer", "paid")
    assert (ag("show").json["state"], ag("calls", "--failed").lines) == ("stopped", [])
    assert [ag("stats").json[name] for name in ("calls", "failed")] == [1, 1]


def test_a_failed_firing_and_an_unfinished_inner_run_are_shown(ag, run):
    ag("behavior-add", "--name", "b", "--on", "x.a", "--", "sh", "-c", "echo no disk >&2; exit 1")
    ag.emit("x.a")
    ag("exec", "--", "sh", "-ec", "active-graph react; active-graph exec -- false", status=1)
    shown = ag("show").json
    assert "no disk" in shown["failed_firing"]["error"]
    assert [child["state"] for child in shown["unfinished_children"]] == ["stopped"]


def test_names_stand_for_runs_wherever_one_is_wanted(ag, on_each):
    assert "no run yet" in ag("show", status=3).message
    job(ag, "true", key="a b")
    first, gone = ag("runs").json["run"], ag.start()
    ag("run-end", "--run", "last")
    ag("purge", "--run", gone)
    assert ag("fork", "last", 1).json["forked_from"] == ag("digest", env={"AG_RUN": "key:a b"}).json["run"] == first
    assert ag("diff", "key:a b", "last").json["a"] == first
    ag("import", "-", stdin=ag("export", "--run", first).out)
    assert ag("show", "key:a b").json["run"] == first
    assert "no run has the key 'b'" in ag("events", "--run", "key:b", status=3).message
    assert "last, or key:KEY" in ag("events", "--run", "key:", status=2).message


def test_a_timeout_ends_all_that_the_script_started(ag):
    text = f"{PAY}; (sleep 30; touch late) & echo $! >child; {WAIT}"
    assert "timed out" in job(ag, text, "--timeout", "2", status=124).err
    assert not ag.shell("ps -o stat= -p $(cat child) | grep -v Z || true").out
    shown = ag("show").json
    assert (shown["state"], shown["failed_call"]["name"]) == ("stopped", "slow")
    assert "--timeout" in shown["attempts"][0]["error"]
    (ag.cwd / "go").touch()
    job(ag, f"{PAY}; {WAIT}", "--timeout", "1m", "--no-strict", "--no-once")
    assert effects(ag) == ["paid"]


def test_approve_holds_a_call_without_a_pack_until_it_is_approved(ag):
    text = f"active-graph call --name look -- true; {PAY} || true; echo after"
    job(ag, text, "--approve", "pa*", status=8)
    job(ag, text, status=8)
    job(ag, f"active-graph exec -- {PAY}", "--approve", "pay", key="outer", status=8)
    first, inner = ag("pending", "--all-runs").lines
    assert (first["diff"][0]["kind"], inner["run"] != first["run"], effects(ag)) == ("pay", True, [])
    ag.shell(ag("show", "key:nightly").json["pending"][0]["approve"], env={"USER": "ann"})
    assert ag("show", "key:nightly").json["state"] == "stopped"
    assert job(ag, text).out == "after\n"
    ag("check", "--write", exported(ag), "--", "sh", "-ec", text)
    assert effects(ag) == ["paid"]
    assert "held nothing" in warnings_in(job(ag, PAY, "--approve", "pya", key="typo"))[0]


def test_approve_shows_a_functions_whole_arguments(ag):
    ag.scripts_may_raise = True
    agent = script(ag, "from activegraph_cli import step\nstep(lambda text: 1, name='send')('word ' * 200)")
    ag("exec", "--approve", "send", "--", *agent, status=8)
    assert ag("pending", "--run", "last").json["diff"][0]["request"]["args"] == {"text": "word " * 200}


def test_runs_that_nobody_touches_are_abandoned_and_then_collected(ag):
    old, kept = ag.start(), ag.start("--tags", '["golden"]')
    ag("exec", "--run", old, "--", "false", status=1)
    running = ag.spawn("exec", "--", "sh", "-c", WAIT)
    until((ag.cwd / "began").exists)
    assert ag("maintain", "--abandon-after", "7d").json["abandoned"] == []
    words = ("maintain", "--abandon-after", "0", "--keep-tag", "golden")
    assert ag(*words, "--dry-run").json["abandoned"] == ag(*words).json["abandoned"] == [old]
    assert states(ag) == ["failed", "idle", "running"]
    assert ag("maintain", "--older-than", "0").json["erased"] == [old]
    (ag.cwd / "go").touch()
    assert (running.wait(TIMEOUT_S), ag("show", kept).json["state"]) == (0, "idle")


def test_a_runs_cost_is_the_same_from_a_checkpoint_and_in_a_fork(ag, on_each):
    run = ag.start()
    paid = event("llm.responded", {"model": "m"}, ctx={"estimated_cost_usd": 0.25})
    ag.batch(*[paid] * 600, run=run)
    assert ag("runs").json["cost_usd"] == 150
    ag.batch(paid, run=run)
    ag.fork(run, 5), ag.fork(run, 602)
    assert [listed["cost_usd"] for listed in ag("runs").lines] == [150.25, 0, 0]
    assert [ag("show", listed["run"]).json["cost_usd"] for listed in ag("runs").lines] == [150.25, 1, 150.25]


def test_the_end_of_stderr_is_kept_redacted_and_erased(ag, run):
    secret = {"AG_REDACT": "PIN", "PIN": "0123-4567-8901"}
    text = 'seq 100000 >&2; printf "\\377 pin 0123-" >&2; sleep 0.1; echo 4567-8901 telltale$0 >&2'
    process = ag.spawn("call", "--name", "t", "--", "sh", "-c", text, "word", env=secret)
    err = process.communicate(timeout=TIMEOUT_S)[1]
    assert (err.startswith(b"1\n2\n"), err.endswith(b"\xff pin 0123-4567-8901 telltaleword\n")) == (True, True)
    kept = ag("calls", 2).json["stderr"]
    assert (kept.endswith("100000\n\ufffd pin [REDACTED:PIN] telltaleword\n"), len(kept) <= 2000) == (True, True)
    ag("run-end")
    ag("purge")
    assert not any(b"telltaleword" in path.read_bytes() for path in ag.store.iterdir() if path.is_file())


def test_stderr_comes_as_it_is_written_and_a_child_may_keep_it(ag, run):
    text = "echo early >&2; read -r _; (until test -e go; do sleep 0.02; done; echo late >&2) >/dev/null &"
    process = ag.spawn("call", "--name", "t", "--", "sh", "-c", text)
    assert process.stderr.readline() == b"early\n"
    process.stdin.write(b"\n")
    process.stdin.close()
    assert process.wait(TIMEOUT_S) == 0
    (ag.cwd / "go").touch()
    assert process.stderr.readlines()[-1] == b"late\n"


def test_a_terminal_stays_one_and_other_doors_keep_stderr_too(ag, run):
    assert "is a terminal" in on_terminal(
        ag, "call", "--name", "t", "--", "sh", "-c", "test -t 2 && echo is a terminal >&2"
    )
    ag("llm", "--model", "m", "--via", "echo no weights >&2; exit 1", "hi", status=1)
    ag.scripts_may_raise = True
    agent = script(ag, "from activegraph_cli import step\n@step\ndef divide():\n    return 1 / 0\ndivide()")
    ag("exec", "--", *agent, status=1)
    said = [ag("calls", row["seq"]).json["stderr"] for row in ag("calls").lines]
    assert said[:2] == ["is a terminal\n", "no weights\n"]
    assert ("line 4, in divide" in said[2], "activegraph_cli" in said[2]) == (True, False)


def test_a_check_ignores_stderr(ag):
    text = "active-graph call --name t -- sh -c 'echo $$ >&2'"
    job(ag, text)
    assert ag("check", exported(ag), "--", "sh", "-ec", text).json["ok"]


@pytest.mark.parametrize("columns", [80, 120])
def test_the_views_fit_a_terminal_and_keep_text_as_text(ag, columns):
    text = """active-graph call --name '[red]t' -- sh -c 'printf "\\033]0;title\\007 bad" >&2; exit 3' """ + "x" * 150
    job(ag, text, status=3)
    fork = ag("fork", "last", "--answer", "2=good").json["run"]
    resume = ag("show", "key:nightly").json["resume"]
    for words in (
        ["runs"],
        ["show", "key:nightly"],
        ["calls", "--run", "key:nightly"],
        ["calls", "--run", "key:nightly", 2],
        ["diff", "--calls", "key:nightly", fork],
    ):
        shown = on_terminal(ag, *words, env={"NO_COLOR": "1"}, columns=columns)
        assert "\x1b" not in shown
        assert words == ["runs"] or "[red]t" in shown
        assert [line.strip() for line in shown.splitlines() if len(line) > columns] == [resume] * (words[0] == "show")


def test_the_readers_are_offered_to_rpc_mcp_and_python(ag):
    job(ag, LINT, status=3)
    ag.batch(created("a"), run="last")
    shown, rows, whole = ag("show").json, ag("calls").lines, ag("calls", 2).json
    with Store(ag.store) as store:
        assert (store.show(), list(store.calls(failed=True)), store.calls("last", 2)) == (shown, rows, whole)
        assert store.runs(state="stopped", limit=1) == ag("runs").lines
    client = Server(ag).client()
    assert (client("show"), client("calls", run="key:nightly")["calls"], client("calls", seq=2)) == (shown, rows, whole)
    fork = client("fork", run="last", answer="2=@not-a-file")["run"]
    client.close()

    async def conversation(call, tools):
        assert (await call("show", run="key:nightly"))["failed_call"] == shown["failed_call"]
        assert (await call("calls", run=fork, seq=2))["answer"] == "@not-a-file"
        assert (await call("diff", a="key:nightly", b=fork, calls=True))["parted_at"] == {"a": 2, "b": 2}

    talk(ag, conversation)


DEPLOY = "set -e; active-graph call --name a -- echo 1; test -e go; active-graph call --name deploy -- touch deployed"


@pytest.mark.parametrize("where", [("--answer", "2=2"), ("3",)])
def test_a_fork_keeps_an_approval_that_came_later_and_taking_the_key_ends_the_parent(ag, where):
    ag("exec", "--key", "k", "--", "sh", "-c", DEPLOY, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "k", "--approve", "deploy", "--", "sh", "-c", DEPLOY, status=8)
    fork = ag("fork", "key:k", *where, "--take-key").json["run"]
    ag("exec", "--key", "k", "--", "sh", "-c", DEPLOY, status=8)
    assert [run["state"] for run in ag("runs").lines] == ["forked", "held"]
    assert [patch["run"] for patch in ag("pending", "--all-runs").lines] == [fork]
    ag("reject", "--run", fork, "p1", "--by", "me", "--reason", "no")
    assert ag("show").json["settled"] == {"status": "rejected", "patch": "p1", "by": "me", "reason": "no"}
    assert not (ag.cwd / "deployed").exists()


def test_a_call_that_the_time_limit_ends_keeps_its_stderr(ag):
    hangs = ("active-graph", "call", "--name", "slow", "--", "sh", "-c", "echo waiting on a lock >&2; sleep 60")
    ag("exec", "--timeout", "3", "--", *hangs, status=124)
    failed = ag("show").json["failed_call"]
    assert (failed["outcome"], failed["stderr"]) == ("unanswered", "waiting on a lock\n")


def test_a_failure_that_the_script_went_on_from_is_told_apart_and_an_abandoned_key_fails(ag):
    script = "active-graph call --name probe -- false; active-graph call --name ok -- true; exit 9"
    ag("exec", "--key", "k", "--", "sh", "-c", script, status=9)
    assert ag("show").json["failed_call"]["went_on"]
    assert "one answer" in ag("fork", "last", "--answer", "2=x", "--answer", "4=y", status=2).message
    fork = ag("fork", "last", "--answer", "2=exit status 1").json["run"]
    changed = ag("diff", "--calls", "key:k", fork).json["calls"][0]
    assert changed["answer"] == "[-[failed: exit status 1]-]{+exit status 1+}"
    ag("maintain", "--abandon-after", "0")
    assert "abandoned" in ag("show", "key:k").json["reason"]
    assert "--take-key" in ag("exec", "--key", "k", "--", "true", status=2).error["hint"]


def test_a_script_that_a_signal_ended_is_not_said_to_have_failed_by_itself(ag):
    ag("exec", "--", "sh", "-c", "kill -9 $$", status=137)
    assert "as it does when SIGKILL ends it" in on_terminal(ag, "show")


def test_a_run_that_is_erased_while_runs_are_listed_is_not_taken_for_damage(ag):
    erased = sealed_run(ag)
    with closing(Session({"AG_DIR": str(ag.store)}, Caller())) as session:
        listed = session.log.runs.summaries(None, None)
        next(listed)
        ag("maintain", "--older-than", 0)
        assert [run["status"] for run in listed if run["run"] == erased] == ["purged"]
