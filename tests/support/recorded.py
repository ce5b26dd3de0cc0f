"""Running a script under `exec`, and checking its recording."""

import json
import sys
import textwrap


def script(ag, text, name="agent.py"):
    """Write a Python script, and return the command that runs it."""
    (ag.cwd / name).write_text(textwrap.dedent(text))
    return [sys.executable, name]


def edit(ag, old, new, name="agent.py"):
    text = (ag.cwd / name).read_text()
    assert old in text
    (ag.cwd / name).write_text(text.replace(old, new))


def only_run(ag):
    return ag("runs").lines[0]["run"]


def exported(ag, name="run.jsonl"):
    ag("export", "--run", only_run(ag), "-o", name)
    return name


def events_of(ag, type):
    return ag.events("--run", only_run(ag), "--type", type)


def warnings_in(outcome):
    """Ours, among whatever else the script has printed."""
    return [json.loads(line)["warning"] for line in outcome.err.splitlines() if line.startswith('{"warning"')]


def effects(ag):
    path = ag.cwd / "effects"
    return path.read_text().splitlines() if path.exists() else []
