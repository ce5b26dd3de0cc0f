"""With no option a resume repeats nothing, exit 0 means done, and each stop can be got past."""

import json
import os
import pty
import re
import select
import signal

import pytest
from support.agents import behavior, ran, script
from support.cli import TIMEOUT_S, until
from support.models import Reply
from support.python_steps import agent_of
from support.recorded import effects

PAY = (
    "echo before; active-graph call --name pay {} -- sh -c 'echo pay >>ran; [ -e go ] || sleep 60; echo {}'; echo after"
)
DRAFT = (
    "active-graph call --name draft --out notes -- sh -c 'echo draft >>ran; echo draft >notes'; test -e go; cat notes"
)
REFUND = """x=$(active-graph llm --model m --via cat hi)
echo "$INPUT" | active-graph call --name refund --out slip -- sh -c 'cat >slip; echo refund >>ran; echo done'"""


def attempt(ag, agent, *options, **more):
    return ag("exec", "--key", "k", *options, *script(agent), **more)


def go(ag):
    (ag.cwd / "go").touch()


def killed(ag, agent):
    process = ag.spawn("exec", "--key", "k", *script(agent), start_new_session=True)
    until(lambda: ran(ag))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    go(ag)
    return agent


def way(stopped, words):
    """The one command of an error's hint that has these words. A script's own backticks would confuse this."""
    (line,) = [line for line in re.findall(r"`([^`]*)`", stopped.error["hint"]) if words in line]
    return line


def in_file(ag, agent):
    (ag.cwd / "agent.sh").write_text(script(agent)[-1])
    return ["--", "bash", "agent.sh"]


def answering(ag, agent, *answers):
    """Resume with a terminal for stdin and stderr, and type each answer when it is asked for."""
    ours, theirs = pty.openpty()
    process = ag.spawn("exec", "--key", "k", *script(agent), stdin=theirs, stderr=theirs, start_new_session=True)
    shown = ""
    for count, answer in enumerate(answers, 1):
        while len(re.findall(r"Q\] |return\? ", shown)) < count:
            assert select.select([ours], [], [], TIMEOUT_S)[0], shown
            shown += os.read(ours, 65536).decode()
        os.write(ours, answer.encode())
    out = process.communicate(timeout=TIMEOUT_S)[0].decode()
    os.close(ours)
    os.close(theirs)
    return process.returncode, out


@pytest.mark.parametrize(
    ("words", "count", "out"), [("--answer", 1, "before\nTEXTafter\n"), ("--retry", 2, "before\npaid\nafter\n")]
)
def test_a_killed_tool_stops_the_resume_and_each_printed_way_works(ag, words, count, out):
    agent = killed(ag, PAY.format("", "paid"))
    stopped = attempt(ag, agent, status=8)
    assert stopped.err.count(words) == 1
    assert ag("runs").json["state"] == "held"
    ag.shell(re.search(rf"`(active-graph settle [^`]*{words}[^`]*)`", stopped.error["hint"])[1])
    assert (attempt(ag, agent).out, len(ran(ag))) == (out, count)


@pytest.mark.parametrize(
    ("option", "printed", "options", "status"),
    [
        ("--no-once", "paid", (), 0),
        ("", "$AG_STEP", (), 0),
        ("", "$AG_STEPS", (), 8),
        ("--once", "$AG_STEP", (), 8),
        ("", "paid", ("--no-once",), 0),
        ("--once", "paid", ("--no-once",), 8),
    ],
)
def test_what_is_repeatable(ag, option, printed, options, status):
    attempt(ag, killed(ag, PAY.format(option, printed)), *options, status=status)
    assert len(ran(ag)) == (1 if status else 2)


def test_a_choice_is_kept_with_the_run_and_goes_to_its_children(ag):
    child = "active-graph call --name t --timeout 0.1 -- sh -c 'echo t >>ran; sleep 9'"
    agent = f"active-graph exec -- {child}"
    for options, status, tries in (
        ((), 124, 1),
        ((), 8, 1),
        (("--no-once",), 124, 2),
        ((), 124, 3),
        (("--once",), 8, 3),
    ):
        attempt(ag, agent, *options, status=status)
        assert len(ran(ag)) == tries


def test_a_lone_call_that_timed_out_is_not_repeated(ag, run):
    words = ("call", "--name", "t", "--timeout", "0.1", "--", "sh", "-c", "echo t >>ran; sleep 9")
    ag(*words, status=124)
    assert "settle" in ag(*words, status=8).error["hint"]
    assert ran(ag) == ["t"]


@pytest.mark.parametrize(
    ("answers", "status", "out", "count"),
    [
        (["r\n"], 0, "before\npaid\nafter\n", 2),
        (["x\n", "t\n", "receipt\n"], 0, "before\nreceipt\nafter\n", 1),
        (["\n"], 8, "before\n", 1),
        (["\x04"], 8, "before\n", 1),
    ],
)
def test_in_a_terminal_it_asks_and_prints_nothing_twice(ag, answers, status, out, count):
    assert answering(ag, killed(ag, PAY.format("", "paid")), *answers) == (status, out)
    assert len(ran(ag)) == count


@pytest.mark.parametrize(("answer", "count"), [("m\n", 1), ("g\n", 2)])
def test_in_a_terminal_a_changed_call_is_masked_or_made(ag, answer, count):
    agent = 'ask send "$(cat /proc/sys/kernel/random/uuid 2>/dev/null || uuidgen)"; test -e go'
    attempt(ag, agent, status=1)
    go(ag)
    assert (answering(ag, agent, answer)[0], len(ran(ag))) == (0, count)


def test_a_call_under_another_name_stops_too(ag):
    attempt(ag, "ask $TOOL; test -e go", env={"TOOL": "send"}, status=1)
    attempt(ag, "ask $TOOL; test -e go", env={"TOOL": "mail"}, status=7)
    assert ran(ag) == ["send"]


def test_what_was_done_about_a_timeout_stops_no_later_call(ag):
    agent = "active-graph call --name t --timeout 0.1 -- sleep 9 || { ask alert; ask page; exit 1; }; ask next"
    attempt(ag, agent, status=1)
    ag("settle", "--run", "last", 2, "--answer", "ok")
    attempt(ag, agent)
    assert ran(ag) == ["alert", "page", "next"]


def test_a_script_that_passes_over_a_recorded_call_is_not_done(ag):
    agent = in_file(ag, "[ -e go ] || { ask send; exit 1; }")
    ag("exec", *agent, status=1)
    go(ag)
    stopped = ag("exec", "--run", "last", *agent, status=7)
    assert ("'send'" in stopped.message, ag("runs").json["state"]) == (True, "stopped")
    ag.shell(way(stopped, "--no-strict"))
    assert ag("runs").json["state"] == "done"


@pytest.mark.parametrize(("words", "notes"), [("mv ", "draft\n"), ("--no-strict", "draft\nedit\n")])
def test_a_served_file_does_not_replace_an_edit(ag, words, notes):
    agent = in_file(ag, DRAFT)
    ag("exec", "--key", "k", *agent, status=1)
    (ag.cwd / "notes").write_text("draft\nedit\n")
    go(ag)
    assert ag.shell(way(ag("exec", "--key", "k", *agent, status=7), words)).out == notes
    assert "edit" in "".join(path.read_text() for path in ag.cwd.glob("notes*"))
    assert ran(ag) == ["draft"]


def test_a_served_file_replaces_what_its_command_replaced_and_what_a_later_call_made(ag):
    step = "active-graph call --name add --out notes -- sh -c 'echo {} >>notes'; "
    agent = '[ -z "${FILL-}" ] || echo template >notes; ' + step.format(1) + step.format(2) + "cat notes; exit 1"
    for env in ({"FILL": "1"}, {}, {"FILL": "1"}):
        assert attempt(ag, agent, env=env, status=1).out == "template\n1\n2\n"


def forked(ag, agent):
    ag("exec", "--key", "k", *agent, env={"INPUT": "5"})
    (ag.cwd / "slip").unlink()
    return ag("fork", "key:k", "--answer", "2=ho", "--take-key").json["run"]


def test_a_fork_stops_before_what_its_parent_has_done_since_and_may_take_that_answer(ag):
    forked(ag, agent := in_file(ag, REFUND))
    for _ in range(2):
        stopped = ag("exec", "--key", "k", *agent, env={"INPUT": "5"}, status=8)
    ag.shell(way(stopped, "--like-parent"))
    assert ag("exec", "--key", "k", *agent, env={"INPUT": "5"}).out == "done\n"
    assert (ran(ag), (ag.cwd / "slip").read_text()) == (["refund"], "5\n")
    ag("export", "--run", "key:k", "-o", "run.jsonl")
    ag("check", "run.jsonl", *agent, env={"INPUT": "5"})


@pytest.mark.parametrize(("options", "input"), [((), "6"), (("--no-once",), "5")])
def test_a_fork_makes_another_call_or_one_that_it_may_repeat(ag, options, input):
    forked(ag, agent := in_file(ag, REFUND))
    ag("exec", "--key", "k", *options, *agent, env={"INPUT": input})
    assert ran(ag) == ["refund", "refund"]


def test_a_fork_of_a_fork_stops_too(ag):
    second = ag.fork(forked(ag, agent := in_file(ag, REFUND)), 3)
    ag("exec", "--run", second, *agent, env={"INPUT": "5"}, status=8)


def test_a_fork_gives_a_repeatable_call_its_parents_idempotency_key(ag):
    agent = script("active-graph call --name pay -- printenv AG_STEP")
    first = ag("exec", *agent).out
    assert ag("exec", "--run", ag.fork("last", 1), *agent).out == first


def test_a_fork_does_not_repeat_a_childs_calls(ag):
    agent = script("ask a; active-graph exec -- bash -c 'ask mail'")
    first = ag("exec", "--key", "k", *agent).out
    assert ag("exec", "--run", ag.fork("key:k", 3), *agent).out == first
    assert ran(ag) == ["a", "mail"]


def test_a_command_that_has_stopped_in_this_folder_is_resumed_or_started_afresh_on_purpose(ag):
    agent = in_file(ag, "ask pay; test -e go")
    ag("exec", *agent, status=1)
    refused = ag("exec", *agent, status=2)
    assert len(ag("runs").lines) == 1
    ag.shell("mkdir other; cd other; cp ../agent.sh .; active-graph exec -- bash agent.sh", status=1)
    ag.shell(way(refused, "--run"), status=1)
    go(ag)
    ag.shell(way(refused, "--new"))
    ag("exec", *agent)
    assert ran(ag) == ["pay"] * 3


def test_a_program_that_was_missing_holds_neither_a_key_nor_a_command(ag):
    for words in (("--key", "k"), (), ()):
        ag("exec", *words, "--", "./mistyped", status=127)
    attempt(ag, "ask a")


def test_a_key_is_for_one_command_and_its_failed_run_is_not_done(ag):
    attempt(ag, "ask a; exit 3", status=3)
    refused = ag("exec", "--key", "k", "--", "touch", "other", status=2)
    assert not (ag.cwd / "other").exists()
    assert way(refused, "--run").endswith("-- touch other")
    ag("run-end", "--run", "key:k", "--status", "failed")
    ag.shell(way(attempt(ag, "ask a; exit 3", status=2), "fork"))
    attempt(ag, "ask a; exit 3", status=3)
    assert ran(ag) == ["a"]


def test_a_run_that_is_done_takes_no_second_script(ag, run):
    assert [ag("exec", "--", "echo", "first").out for _ in range(2)] == ["first\n"] * 2
    assert "AG_RUN" in ag("exec", "--", "echo", "second", status=2).error["hint"]
    assert ag("exec", "--new", "--", "echo", "second").out == "second\n"


def test_a_script_that_ends_its_run_as_failed_does_not_exit_0(ag):
    attempt(ag, "active-graph run-end --status failed", status=1)


@pytest.mark.parametrize("then", ["", "; ask after"])
def test_a_failed_firing_keeps_the_run_live_and_the_resume_runs_it_again(ag, then):
    behavior(ag, "work", "ask work >&2")
    agent = "active-graph emit --type x.go --payload '{}'; active-graph react" + then
    (ag.cwd / "broken.work").touch()
    assert "'work|" in attempt(ag, agent, status=1).message
    attempt(ag, agent, status=1)
    (ag.cwd / "broken.work").unlink()
    attempt(ag, agent)
    assert sorted(ran(ag)) == ["after"] * bool(then) + ["work"] * 3
    ag("export", "--run", "key:k", "-o", "run.jsonl")
    ag("check", "run.jsonl", *script(agent))


def test_a_change_that_waits_for_approval_keeps_the_run_live(ag):
    agent = f"echo '{json.dumps({'type': 'x.a', 'payload': {}})}' | active-graph propose || true"
    assert "p1" in attempt(ag, agent, status=8).message
    ag("approve", "p1", "--run", "key:k", "--by", "me")
    attempt(ag, agent)


@pytest.mark.parametrize("then", ["", "; active-graph run-start", "; exit 3"])
def test_a_script_that_deletes_the_store_fails(ag, then):
    assert "was deleted" in attempt(ag, f'ask a; rm -r "$AG_DIR"{then}', status=5).message


def test_lone_calls_with_other_input_still_run_side_by_side(ag, run):
    waiting = "sh -c 'cat >>ran; until [ $(wc -l <ran) = 4 ]; do sleep 0.02; done'"
    ag.shell(f"for n in 1 2 3 4; do echo $n | active-graph call --name t -- {waiting} & p+=($!); done; wait ${{p[@]}}")
    assert sorted(ran(ag)) == list("1234")


def test_a_bodys_call_that_was_cut_off_stops_the_script_too(ag):
    behavior(ag, "work", "active-graph call --name pay -- sh -c 'echo pay >>ran; [ -e go ] || kill -9 $$' >&2")
    agent = "active-graph emit --type x.go --payload '{}' >&2; active-graph react >&2; echo end"
    attempt(ag, agent, status=1)
    go(ag)
    assert answering(ag, agent, "r\n") == (0, "end\n")
    assert ran(ag) == ["pay", "pay"]


@pytest.mark.parametrize(("path", "body", "status"), [("batches", "{}", 8), ("chat/completions", '{"model":"m"}', 0)])
def test_a_request_that_makes_something_at_the_provider_is_not_sent_twice(ag, model, path, body, status):
    model.default = lambda _: Reply(body={})
    model.queue(Reply(body={}, fault="hang"))
    agent = script(f"curl -sf $OPENAI_BASE_URL/{path} -d '{body}'")
    process = ag.spawn("exec", "--key", "k", *agent, start_new_session=True)
    until(lambda: model.requests)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    if stopped := ag("exec", "--key", "k", *agent, status=status).status:
        ag("settle", "--run", "last", 2, "--answer", '{"id":"batch_1"}')
        assert ag("exec", "--key", "k", *agent).json == {"id": "batch_1"}
    assert len(model.requests) == (1 if stopped else 2)


def test_all_calls_that_a_kill_cut_off_are_settled_in_one_pass(ag):
    call = "active-graph call --name {} -- sh -c 'echo $0 >>ran; [ -e go ] || sleep 60' {} & "
    agent = "".join(call.format(name, name[0]) for name in ("a", "b", "c --no-once")) + "wait"
    process = ag.spawn("exec", "--key", "k", *script(agent), start_new_session=True)
    until(lambda: len(ran(ag)) == 3)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    go(ag)
    assert attempt(ag, agent, status=8).error["hint"].count("--retry") == 2
    assert answering(ag, agent, "r\n", "r\n")[0] == 0
    assert sorted(ran(ag)) == list("aabbcc")


def test_a_stopped_script_that_keeps_asking_is_ended_only_when_its_running_calls_are_over(ag):
    agent = """active-graph call --name slow -- sh -c 'touch began; sleep 1.5; echo slow >>ran' &
    until [ -e began ]; do sleep 0.02; done
    while :; do active-graph call --name t --timeout 0.05 -- sleep 9 || true; done"""
    attempt(ag, agent, status=8)
    assert (ran(ag), ag("calls").lines[0]["outcome"]) == (["slow"], "ok")


@pytest.mark.long
def test_a_stopped_script_that_hangs_is_ended(ag):
    agent = "for _ in 1 2; do active-graph call --name t --timeout 0.05 -- sleep 9 || true; done; sleep 99"
    attempt(ag, agent, status=8)


def test_a_check_is_green_beside_an_edited_file_and_with_write_does_not_replace_it(ag):
    go(ag)
    ag("exec", *(agent := in_file(ag, DRAFT)))
    ag("export", "--run", "last", "-o", "run.jsonl")
    (ag.cwd / "notes").write_text("mine\n")
    ag("check", "run.jsonl", *agent)
    assert "has not recorded" in ag("check", "run.jsonl", "--write", *agent, status=7).err
    assert (ag.cwd / "notes").read_text() == "mine\n"


def test_a_script_that_its_budget_has_stopped_is_not_done(ag):
    agent = "active-graph budget --calls 1; for n in 1 2; do ask mail $n || true; done"
    for _ in range(2):
        assert "budget" in attempt(ag, agent, status=6).message
    ag("budget", "--run", "key:k", "--calls", 2)
    attempt(ag, agent)
    assert ran(ag) == ["mail", "mail"]


@pytest.mark.parametrize("when", ["EXIT", "ERR"])
def test_the_steps_of_a_trap_do_not_stop_an_unchanged_script(ag, when):
    agent = in_file(ag, f"trap 'ask alert; ask unlock' {when}; ask lock; test -e go; ask pay")
    ag("exec", "--key", "k", *agent, status=1)
    go(ag)
    ag("exec", "--key", "k", *agent)
    assert ran(ag) == ["lock", "alert", "unlock", "pay"]


def test_nor_do_those_of_a_finally_block(ag):
    text = """
        @step
        def do(what: str) -> None: effect(what)
        @step
        def unlock() -> None: effect("unlock")
        try:
            do("lock")
            os.path.exists("go") or sys.exit(1)
            do("pay")
        finally:
            unlock()
    """
    ag("exec", "--key", "k", "--", *(agent := agent_of(ag, text)), status=1)
    go(ag)
    ag("exec", "--key", "k", "--", *agent)
    assert effects(ag) == ["lock", "unlock", "pay"]


def test_each_of_a_loops_cut_off_calls_is_named_by_what_it_was_asked(ag):
    agent = "seq 3 | xargs -P3 -I{} active-graph call --name pay -- sh -c 'echo $0 >>ran; sleep 60' order-{}"
    process = ag.spawn("exec", "--key", "k", *script(agent), start_new_session=True)
    until(lambda: len(ran(ag)) == 3)
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate()
    error = attempt(ag, agent, status=8).error
    assert sorted(re.findall(r'"order-(\d)"', error["message"] + error["hint"])) == list("123")


def test_a_script_is_not_done_while_its_child_is_held_but_is_if_that_has_failed(ag):
    agent = "active-graph exec -- false || true; active-graph exec --key c --approve mail -- bash -c 'ask mail' || true"
    assert "has stopped" in attempt(ag, agent, status=8).message
    ag("approve", "--run", "key:c", "p1", "--by", "me")
    attempt(ag, agent)
    assert ran(ag) == ["mail"]


def test_a_timeout_that_the_script_went_on_from_stops_no_later_call_of_its_name(ag):
    fetch = "active-graph call --name fetch --timeout 0.2 -- sh -c 'echo $0 >>ran; sleep $0' {} || true; "
    agent = fetch.format(9) + fetch.format(0) + "[ -e go ] || kill -9 $$; " + fetch.format(0.01)
    attempt(ag, agent, status=137)
    go(ag)
    attempt(ag, agent)
    assert ran(ag) == ["9", "0", "0.01"]
