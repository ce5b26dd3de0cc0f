"""`exec`: resuming a script."""

import os
import signal

from support.agents import PRELUDE, behavior, ran, say, script
from support.cli import ROOT, until
from support.scale import sized


def only_run(ag):
    (run,) = ag("runs").lines
    ag.env["AG_RUN"] = run["run"]
    return run


def test_a_resume_serves_calls_in_order_repeats_no_emit_and_runs_what_failed(ag):
    agent = script("ask poll; ask poll; note same; note same; active-graph frame-open; ask flaky; note end")
    (ag.cwd / "broken.flaky").touch()
    first = ag("exec", "--key", "nightly", "--goal", "g", *agent, status=1)
    run = only_run(ag)
    assert run["status"] == "live"
    assert f"active-graph exec --run {run['run']} -- bash" in first.warnings[0]
    (ag.cwd / "broken.flaky").unlink()
    second = ag("exec", "--key", "nightly", *agent)
    assert second.out.startswith(first.out)
    assert first.out.startswith("poll 1\npoll 2\n")
    assert ran(ag) == ["poll", "poll", "flaky", "flaky"]
    assert list(ag.objects().values()) == ["same", "same", "end"]
    assert only_run(ag)["status"] == "done"
    assert ag("exec", "--key", "nightly", *agent).out == second.out
    assert not list(ag.store.glob("*.tmp*"))


def test_a_fork_resumes_from_its_cut(ag):
    agent = script("""ask a; note one; active-graph emit --type x.a --payload '{}' --idem mine
    echo '{"type":"x.b","payload":{}}' | active-graph emit-batch; ask b; note two""")
    ag("exec", *agent)
    fork = ag.fork(run := only_run(ag)["run"], 6)
    ag("exec", "--run", fork, "--no-once", *agent)
    assert ran(ag) == ["a", "b", "b"]
    assert [item["type"] for item in ag.events("--run", fork)] == [item["type"] for item in ag.events("--run", run)]


def test_reads_see_the_run_as_it_was_at_that_step(ag, run):
    ag.emit("object.created", {"kind": "given"}, "--idem", "setup")
    behavior(
        ag,
        "echo",
        """echo '{"type":"object.created","payload":{"kind":"echo"}}'""",
        "--on",
        "object.created",
        "--match",
        "(n:note)",
    )
    agent = script("""source <(active-graph shell)
    look() { echo $(ag_graph | wc -l) $(active-graph query '(x)' | wc -l) $(ag_events | wc -l); }
    for n in 1 2; do look; note $n; look; active-graph react; look; ask a; done
    look; ask flaky; ag_emit --type x.end --payload '{}' > /dev/null; look""")
    (ag.cwd / "broken.flaky").touch()
    first = ag("exec", *agent, status=1).out
    assert first.startswith("1 1 2\n")
    assert ag("exec", *agent, status=1).out == first
    (ag.cwd / "broken.flaky").unlink()
    assert ag("exec", *agent).out == first + "flaky 3\n5 5 21\n"


def test_calls_and_emits_under_xargs_survive_a_kill(ag):
    agent = script(
        """seq 24 | xargs -P4 -I{} bash -c 'set -e; note "$(ask q$(({} % 12)))" > /dev/null; note same > /dev/null'"""
    )
    process = ag.spawn("exec", "--key", "k", *agent, start_new_session=True)
    until(lambda: len(ran(ag)) >= 12)
    ag.shell(f"kill -9 -- -{process.pid}")
    process.wait()
    only_run(ag)
    answered = len(ag.events("--type", "tool.responded"))
    before = len(ran(ag))
    ag("exec", "--key", "k", "--no-once", *agent)
    assert len(ran(ag)) - before == 24 - answered
    notes = list(ag.objects().values())
    assert (len(notes), notes.count("same")) == (48, 24)


def test_a_signal_goes_to_the_script_and_a_second_exec_stays_out(ag, run):
    process = ag.spawn("exec", *script("trap 'exit 9' TERM; touch started; while sleep 0.05; do :; done"))
    until((ag.cwd / "started").exists)
    assert "another exec" in ag("exec", "--", "true", env={"AG_BUSY_TIMEOUT_S": "0"}, status=4).message
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 9
    ag("exec", "--", "./missing", status=127)
    assert only_run(ag)["status"] == "live"


def test_many_starts_with_one_key_make_one_run(ag):
    starts = [ag.spawn("exec", "--key", "k", *script("ask a")) for _ in range(6)]
    assert [process.wait() for process in starts] == [0] * 6
    assert (only_run(ag)["tags"], ran(ag)) == (["key:k"], ["a"])


def test_a_body_under_exec_writes_to_its_firing(ag, run):
    behavior(ag, "b", "note inside; ask a >&2; " + say("{}"))
    ag(
        "exec",
        *script("""for n in 1 2; do active-graph emit --type x.go --payload '{}'; active-graph react --strict; done"""),
    )
    assert (list(ag.objects().values()), ran(ag)) == (["inside"] * 2, ["a"] * 2)


def test_the_example_agent_is_killed_at_seven_tenths_and_repeats_no_finished_call(ag):
    total = sized(50, 500)
    ledger, agent = ag.cwd / "ledger", ["--", ROOT / "examples" / "quiz" / "agent.sh"]
    ag.env |= {"LEDGER": str(ledger), "QUESTIONS": str(total)}
    ledger.touch()
    process = ag.spawn("exec", "--key", "quiz", *agent, start_new_session=True)
    for count in (total * tenths // 10 for tenths in (2, 4, 6, 7)):
        until(lambda count=count: ledger.read_text().count("\n") >= count)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    only_run(ag)
    finished, asked = len(ag.events("--type", "tool.responded")), ledger.read_text().count("\n")
    assert total * 7 // 10 - 1 <= finished < total
    assert ag("exec", "--key", "quiz", *agent).out.split() == [str(total), "answers"]
    assert ledger.read_text().splitlines()[asked:] == [f"{n} * {n}" for n in range(finished + 1, total + 1)]
    assert [answer["value"] for answer in ag.objects().values()] == [n * n for n in range(1, total + 1)]


def test_a_call_that_outlives_a_terminated_exec_is_still_recorded(ag, run):
    agent = script(
        "active-graph call --name t -- sh -c 'echo t >> ran; until [ -e go ]; do sleep 0.02; done; echo late'; :"
    )
    process = ag.spawn("exec", *agent)
    until(lambda: ran(ag))
    process.terminate()
    assert process.wait() == 143
    (ag.cwd / "go").touch()
    process.communicate()
    assert (ag("exec", *agent).out, ran(ag)) == ("late\n", ["t"])


def test_a_fresh_answer_takes_the_place_of_the_one_that_it_renews(ag, run):
    assert ag("exec", *script("ask a; ask a; exit 1"), status=1).out == "a 1\na 2\n"
    assert ag("exec", *script("FRESH=1 ask a; ask a; exit 1"), status=1).out == "a 3\na 2\n"
    assert ag("exec", *script("ask a; ask a; exit 1"), status=1).out == "a 3\na 2\n"
    assert ag.shell(PRELUDE + "FRESH=1 ask a").out == "a 4\n"
    assert ag("exec", *script("ask a; ask a; ask a")).out == "a 4\na 2\na 5\n"


def test_what_a_served_calls_command_wrote_is_passed_with_it(ag, run):
    agent = script("""look() { active-graph graph | wc -l; }
    within 'note same; ask a; within "note deep"'; look; ask flaky; note same; ask a; look""")
    (ag.cwd / "broken.flaky").touch()
    first = ag("exec", *agent, status=1).out
    assert ag("exec", *agent, status=1).out == first
    (ag.cwd / "broken.flaky").unlink()
    assert ag("exec", *agent).out.split("\n")[-3:] == ["a 2", "3", ""]
    assert list(ag.objects().values()) == ["same", "deep", "same"]


def test_a_command_that_runs_again_resumes_its_own_steps(ag, run):
    agent = script("within 'note one; ask a; ask flaky; note two'")
    (ag.cwd / "broken.flaky").touch()
    ag("exec", *agent, status=1)
    (ag.cwd / "broken.flaky").unlink()
    ag("exec", *agent)
    assert (list(ag.objects().values()), ran(ag)) == (["one", "two"], ["a", "flaky", "flaky"])


def test_a_traps_emit_does_not_pass_for_the_step_after_a_react(ag, run):
    behavior(ag, "b", say("{}"))
    agent = "trap 'note sorry' ERR; active-graph emit --type x.go --payload '{}'; test -e go; active-graph react"
    ag("exec", *script(agent), status=1)
    (ag.cwd / "go").touch()
    ag("exec", *script(agent))
    assert len(ag.events("--type", "x.said")) == 1
