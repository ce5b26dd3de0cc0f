"""Agents that know nothing of us are killed, continued, forked and checked, and each of their effects happens once."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import dotenv
import pytest
from support.cli import ROOT, program
from support.loops import killed, killed_at_turn
from support.models import ModelServer
from support.planned_model import PlannedModel

AGENTS = ROOT / "tests" / "loop_agents"
SUBMIT = [("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})]


def command_of(name):
    if name == "node":
        return [program("node"), AGENTS / "on_node.mjs"]
    if name == "langgraph":
        return [sys.executable, AGENTS / "on_langgraph.py", "stream"]
    if not (mini := shutil.which("mini", path=ROOT / ".tools" / "mini" / "bin")):
        pytest.skip("mini-swe-agent is not in .tools/mini")
    return [mini, "-y", "--exit-immediately", "-m", "openai/gpt-4o", "-t", "Add a note."]


def git(ag, *words, folder=None):
    done = subprocess.run(["git", *words], cwd=folder or ag.cwd, env=ag.env, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


@pytest.fixture
def project(ag, tmp_path_factory):
    """A repository as the working folder, and a home elsewhere."""
    program("git")
    home = tmp_path_factory.mktemp("home")
    ag.store = home / "store"
    ag.env |= {
        "AG_DIR": str(ag.store),
        "HOME": str(home),
        "MSWEA_GLOBAL_CONFIG_DIR": str(home),
        "PAUSE": str(home / "pause"),
    }
    ag.env |= dotenv.dotenv_values(AGENTS / "mini.env")
    ag.env |= {f"GIT_{who}_{what}": "tester" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    ag.scripts_may_raise = True
    (ag.cwd / "notes.txt").write_text("start\n")
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        git(ag, *words)
    return home


@pytest.mark.parametrize("name", ["mini", "node", "langgraph"])
def test_it_is_killed_continued_forked_and_checked(ag, project, name):
    agent, pause = ["--", *command_of(name)], Path(ag.env["PAUSE"])
    with ModelServer(lambda _: "thanks") as shop:
        post = f"""curl -so /dev/null -d '{{"messages":[]}}' {shop.url}/v1/chat/completions"""
        commands = [
            "echo note >>notes.txt",
            'git commit -am "Add a note"; if [ -e "$PAUSE" ]; then rm "$PAUSE"; sleep 60; fi',
            post,
        ]
        plan = [*([("bash", {"command": command})] for command in commands), SUBMIT if name == "mini" else "Done."]
        with PlannedModel(plan, foreign_calls=True) as model:
            ag.env |= model.openai_env
            pause.touch()
            killed(ag, lambda: not pause.exists(), *agent)
            assert "bash (2 calls)" in ag("exec", "--key", "k", *agent, status=8).message
            killed_at_turn(ag, model, 4, "--continue", *agent)
            assert "skipped 3 turns" in ag("exec", "--key", "k", *agent).err
            assert (ag.cwd / "notes.txt").read_text() == "start\nnote\n"
            assert (git(ag, "log", "--format=%s"), len(shop.requests)) == (["Add a note", "Start"], 1)
            assert (model.answered, model.refusals) == ([1, 2, 3, 4], [])

            calls = [call for call in ag("calls", "--run", "key:k").lines if call["outcome"] == "ok"]
            other = 'echo other >>notes.txt; git commit -am "Add two notes"; pwd >"$HOME/fork"'
            answer = json.dumps({"tool_calls": [{"function": {"name": "bash", "arguments": {"command": other}}}]})
            fork = ag("fork", "key:k", "--answer", f"{calls[1]['seq']}={answer}").json
            ag.shell(fork["resume"])
            folder = Path((project / "fork").read_text().strip())
            assert (folder / "notes.txt").read_text() == "start\nnote\nother\n"
            assert git(ag, "log", "--format=%s", folder=folder) == ["Add two notes", "Start"]
            assert (git(ag, "log", "--format=%s"), git(ag, "status", "--short")) == (["Add a note", "Start"], [])
            assert (model.answered[4:], model.refusals, len(shop.requests)) == ([3, 4], [], 2)

            git(ag, "reset", "-q", "--hard", "HEAD~")
            ag("export", "--run", "key:k", "-o", recording := project / "run.jsonl")
            assert ag("check", recording, "--ignore", "tool-results", *agent).json["ok"]
            assert (git(ag, "log", "--format=%s"), len(shop.requests), len(model.answered)) == (["Start"], 2, 6)
