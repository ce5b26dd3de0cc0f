"""Scripts that use `step`."""

import inspect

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
    assert ag("check", exported(ag), "--stdout", "printed", "--", *agent).json["ok"]
    assert effects(ag) == made
    return first
