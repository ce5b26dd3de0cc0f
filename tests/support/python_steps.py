"""Scripts that use `step`."""

import inspect
import os
import signal

from support.cli import until
from support.recorded import effects, exported, script

START = """
import asyncio, dataclasses, enum, os, sys, typing
from activegraph_cli import InvalidError, Store, step, step_id

def effect(*words):
    with open("effects", "a") as file:
        print(*words, file=file)
"""


def agent_of(ag, text, first_line=""):
    return script(ag, first_line + START + inspect.cleandoc(text))


def thrice(ag, text, first_line=""):
    """Run a script, resume it and check it. It prints the same each time, and its effects are those of the first."""
    agent = agent_of(
        ag, f'{inspect.cleandoc(text)}\nsys.stdout.flush()\nif "DIE" in os.environ: os.kill(os.getpid(), 9)', first_line
    )
    first = ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    made = effects(ag)
    assert ag("exec", "--key", "k", "--", *agent).out == first.out
    (ag.cwd / "printed").write_text(first.out)
    assert ag("check", "--write", exported(ag), "--stdout", "printed", "--", *agent).json["ok"]
    assert effects(ag) == made
    return first


def heed_ctrl_c():
    """A shell starts a background job, as this suite may be, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def interrupted(ag, agent, number, target, **env):
    ag.scripts_may_raise = True
    process = ag.spawn("exec", "--key", "k", "--", *agent, env=env, start_new_session=True, preexec_fn=heed_ctrl_c)
    pid = int(until(lambda: (ag.cwd / "pid").exists() and (ag.cwd / "pid").read_text()))
    os.kill({"exec": process.pid, "group": -process.pid, "script": pid}[target], number)
    process.communicate()
    (ag.cwd / "go").touch()
    return process.returncode
