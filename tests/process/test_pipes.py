"""The one loop that feeds and reads a subprocess, through each of its users."""

import os
import signal
import sys

import pytest
from support.agents import behavior
from support.packs import behavior as function_behavior
from support.packs import load

MANY_FILES = """
import os, resource, sys
from activegraph_cli import Store

resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
store, run = Store(env={"AG_LLM_VIA": "cat"}), os.environ["AG_RUN"]
assert store.call(run, "t", ["cat"], stdin=b"fed" * 100_000, timeout=30)["stdout"] == "fed" * 100_000
assert store.llm(run, "hello", model="m")["text"] == "hello"
assert store.react(run)["failed"] == 0
"""


def test_every_kind_of_subprocess_works_with_over_1024_open_files(ag, run):
    load(ag, function_behavior("b"), steps="def b(context):\n    return {'type': 'x.said', 'payload': {}}\n")
    behavior(ag, "plain", """echo '{"type":"x.said","payload":{}}'""", "--on", "object.created")
    ag.emit("object.created", {"kind": "note"})
    process = ag.spawn("-c", MANY_FILES, program=(sys.executable,))
    assert process.communicate()[1] == b""
    assert len(ag.events("--type", "x.said")) == 2


@pytest.mark.parametrize("status", [0, 3])
def test_a_command_that_has_exited_is_no_timeout(ag, run, status):
    command = f"sleep 100 2>/dev/null & echo $! > pid; echo started; exit {status}"
    done = ag("call", "--name", "server", "--timeout", 1.5, "--", "sh", "-c", command, status=status)
    os.kill(int((ag.cwd / "pid").read_text()), signal.SIGKILL)  # it was left alive
    assert done.out == "started\n"
    assert "redirect" in done.warnings[0]
    response = ag.events()[-1]["payload"]
    assert (response["exit"], response["stdout"], response.get("error")) == (status, "started\n", None)


def test_nor_is_a_model_or_a_body_that_has_exited(ag, run):
    assert ag("llm", "--model", "m", "--timeout", 0.8, "--via", "sleep 100 & echo fine", "hi").out == "fine\n"
    behavior(ag, "b", "sleep 100 &")
    ag.emit("x.go")
    ag("react", "--strict", env={"AG_BEHAVIOR_TIMEOUT_S": "0.8"})


@pytest.mark.parametrize("limit", [(), ("--timeout", 30)])
def test_what_a_child_prints_later_is_part_of_the_answer(ag, run, limit):
    done = ag("call", "--name", "t", *limit, "--", "sh", "-c", "(sleep 1.3; echo late) & echo early")
    assert (done.out, done.warnings) == ("early\nlate\n", [])


def test_a_command_that_closes_its_output_and_runs_on_does_time_out(ag, run):
    ag("call", "--name", "t", "--timeout", 0.3, "--", "sh", "-c", "exec >&-; sleep 100", status=124)
