"""Running an agent that has tools of its own, and killing it half way."""

import os
import shutil
import signal
import sys

from support.cli import ROOT, TIMEOUT_S, until


def on_sdks(ag, *args):
    """The command of tests/loop_agents/on_sdks.py, in the test's folder."""
    shutil.copy(ROOT / "tests" / "loop_agents" / "on_sdks.py", ag.cwd)
    ag.scripts_may_raise = True
    return ["--", sys.executable, "on_sdks.py", *args]


def noting(*words):
    """A plan for that agent. Words with a + between them are noted in one turn."""
    return [*([("note", {"word": word}) for word in turn.split("+")] for turn in words), "Done."]


def killed(ag, when, *args, env=None):
    """Start `exec --key k`, and kill all of it once the condition holds."""
    with open(ag.cwd.parent / f"{ag.cwd.name}.err", "w+") as err:
        process = ag.spawn("exec", "--key", "k", *args, env=env, process_group=0, stdout=err, stderr=err)
        until(lambda: when() or process.poll() is not None)
        err.seek(0)
        assert process.poll() is None, err.read()
    os.killpg(process.pid, signal.SIGKILL)
    process.wait(TIMEOUT_S)


def killed_at_turn(ag, model, turn, *args, env=None):
    model.hanging.clear()
    model.hang_at = turn
    killed(ag, model.hanging.is_set, *args, env=env)


def killed_in_tool(ag, word, *args):
    """The tool has had its effect by then."""
    (ag.cwd / f"stall.{word}").touch()
    killed(ag, (ag.cwd / "stalled").exists, *args)
    (ag.cwd / "stalled").unlink()


def results_in(model):
    """The results that the model was sent with its last request, as text."""
    return [str(part.text) for part in model.conversations[-1] if part.kind == "result"]
