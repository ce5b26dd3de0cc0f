"""What a script prints is recorded, printed again for a key that is done, and compared by a check."""

import json
import os

import pytest
from support.agents import script
from support.cli import on_terminal
from support.models import Reply
from support.recorded import exported

VERDICT = 'r=$(active-graph llm --model m --via "echo yes" Refund); [ "$r" {} yes ] && echo APPROVED || echo DENIED'
LONG = "seq 400000; printf '\\377\\0'"


def check(ag, agent, *options, status=0):
    return ag("check", "run.jsonl", *options, *script(agent), status=status)


def recorded(ag, agent):
    ag.shell('active-graph exec -- bash -c "$A" >/dev/null', env={"A": script(agent)[-1]})
    return ag.cwd / exported(ag)


def test_a_check_is_red_when_only_the_output_has_changed(ag):
    recorded(ag, VERDICT.format("="))
    assert not check(ag, VERDICT.format("=")).err
    assert "[-APPROVED-]{+DENIED+}" in check(ag, VERDICT.format("!="), status=7).message
    check(ag, VERDICT.format("!="), "--ignore", "stdout")
    assert check(ag, VERDICT.format("!="), "--update").json["files"][0]["updated"]
    check(ag, VERDICT.format("!="))
    check(ag, VERDICT.format("="), status=7)


def test_an_update_keeps_that_the_output_is_ignored(ag):
    recorded(ag, "ask a; date +%N")
    assert check(ag, "ask a; date +%N", "--update", "--ignore", "stdout").json["files"][0]["updated"]
    assert not check(ag, "ask a; date +%N").err
    check(ag, "ask a; note new; date +%N", "--update")
    check(ag, "ask a; note new; date +%N")


def test_a_long_binary_output_is_compared_and_updated(ag):
    recorded(ag, LONG)
    check(ag, LONG)
    changed = LONG.replace("400000", "400000 | sed s/^399999/other/")
    assert "[-399999-]{+other+}" in check(ag, changed, status=7).message
    check(ag, changed, "--update")
    check(ag, changed)
    check(ag, changed.replace("377", "376"), status=7)


def test_the_order_of_lines_counts_unless_steps_ran_side_by_side(ag):
    both = "active-graph call --name a -- sleep 0.4 & active-graph call --name b -- sleep 0.4 & wait; "
    for start, status in (("", 7), (both, 0)):
        ag("exec", *script(start + "echo 1; echo 2"))
        ag("export", "--run", "last", "-o", "run.jsonl")
        check(ag, start + "echo 2; echo 1", status=status)


def test_what_went_to_a_terminal_is_added_by_an_update(ag):
    assert "APPROVED" in on_terminal(ag, "exec", *script(VERDICT.format("=")))
    exported(ag)
    assert "--update" in check(ag, VERDICT.format("=")).warnings[0]
    check(ag, VERDICT.format("="), "--update")
    check(ag, VERDICT.format("!="), status=7)


def test_the_output_of_a_child_is_compared(ag):
    agent = "active-graph exec --key c -- echo {} >/dev/null; active-graph exec --key c -- echo {}"
    ag("exec", *script(agent.format("one", "one")))
    ag("export", "--run", ag("runs").lines[0]["run"], "-o", "run.jsonl")
    check(ag, agent.format("one", "one"))
    assert "child 'key:c'" in check(ag, agent.format("two", "two"), status=7).message


@pytest.mark.parametrize(
    "agent",
    ["ask a; echo bye", LONG, "exec > >(sleep 0.2; tee log); ask a; echo bye", "ask a; active-graph run-end; echo bye"],
)
def test_a_key_that_is_done_prints_the_same_again(ag, agent):
    line, env = 'active-graph exec --key k -- bash -c "$A" >', {"A": script("echo x >>starts; " + agent)[-1]}
    assert not ag.shell(f"{line}one && {line}two && cmp one two", env=env).err
    assert (ag.cwd / "two").read_bytes().endswith((b"bye\n", b"400000\n\xff\0"))
    assert (ag.cwd / "starts").read_text() == "x\n"


def test_a_reader_that_leaves_ends_the_script_as_it_would_without_exec(ag):
    assert ag.shell("active-graph exec -- yes | head -n 1", status=141).out == "y\n"


def test_output_that_cannot_be_written_fails_and_is_printed_by_the_same_command(ag):
    if not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    failed = ag.shell("active-graph exec --key k -- echo result >/dev/full", status=5)
    assert "No space" in json.loads(failed.err)["error"]["message"]
    assert ag("exec", "--key", "k", "--", "echo", "result").out == "result\n"


def test_a_time_limit_holds_when_nobody_reads_the_output(ag):
    assert ag.spawn("exec", "--timeout", "0.5", "--", "yes").wait(30) == 124


def test_json_that_the_gateway_serves_in_another_spelling_is_no_difference(ag, model):
    model.default = lambda _: Reply(body=json.dumps({"choices": [], "note": "é/"}, indent=2).encode() + b"\n")
    agent = """for _ in 1 2; do curl -sf $OPENAI_BASE_URL/chat/completions -d '{"model":"m"}'; done; echo end"""
    recorded(ag, agent)
    check(ag, agent)
    check(ag, agent + " | sed s/end/other/", status=7)


def test_a_secret_that_is_printed_is_neither_recorded_nor_a_difference(ag):
    ag.env["GITHUB_TOKEN"], agent = "madeup-github-0123456789", 'ask a; echo "with $GITHUB_TOKEN"'
    assert "madeup" not in recorded(ag, agent).read_text()
    assert "with madeup-github-0123456789" in ag("exec", "--run", "last", *script(agent)).out
    ag.env["GITHUB_TOKEN"] = "another-github-9876543210"
    check(ag, agent)
    ag.env["GH_TOKEN"] = ag.env.pop("GITHUB_TOKEN")
    check(ag, agent.replace("GITHUB_TOKEN", "GH_TOKEN"))
    assert "GITHUB_TOKEN" in ag("exec", "--run", "last", *script(agent), status=7).message
