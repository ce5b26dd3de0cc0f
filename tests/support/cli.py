"""Driving the real command."""

import contextlib
import json
import os
import pty
import resource
import shutil
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from activegraph_cli.db.driver import sqlite

ROOT = Path(__file__).resolve().parents[2]
COMMAND = str(Path(sys.executable).parent / "active-graph")
TIMEOUT_S = 60
# The commands that the current test has run with success, or has spawned. The quick tier must run each (tiers.py).
commands_run = set()


def note_command(args):
    if args and isinstance(args[0], str) and "--help" not in args:
        commands_run.add(args[0])


def event(type, payload=None, **more):
    return {"type": type, "payload": payload or {}, **more}


def created(kind, data=None, **more):
    return event("object.created", {"kind": kind, "data": data or {}}, **more)


def updated(object_id, patch, **more):
    return event("object.updated", {"id": object_id, "patch": patch}, **more)


def related(src, kind, dst, **more):
    return event("relation.created", {"src": src, "kind": kind, "dst": dst}, **more)


def ndjson(events):
    return "".join(json.dumps(item) + "\n" for item in events)


def until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def program(name):
    if not (path := shutil.which(name)):
        pytest.skip(f"{name} is not on PATH")
    return path


def on_terminal(ag, *args, env=None, columns=100):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, columns))
    env = {"TERM": "xterm-256color", "COLUMNS": "", "COLORTERM": "", **(env or {})}
    ag.spawn(*args, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 65536):
            shown += chunk
    except OSError:  # how Linux says that the other end has closed
        pass
    os.close(ours)
    return shown.decode()


def limited(kind, value):
    """A preexec_fn that sets a resource limit."""
    return lambda: resource.setrlimit(kind, (value, value))


class Outcome:
    def __init__(self, status, out, err, may_raise=False):
        self.status, self.out, self.err = status, out, err
        assert may_raise or "Traceback" not in err, err

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    @property
    def json(self):
        (only,) = self.lines
        return only

    @property
    def warnings(self):
        return [note["warning"] for note in map(json.loads, self.err.splitlines()) if "warning" in note]

    @property
    def error(self):
        return json.loads(self.err.splitlines()[-1])["error"]

    @property
    def message(self):
        return self.error["message"]


class Cli:
    def __init__(self, cwd, preloaded=None):
        self._preloaded = preloaded
        self.cwd = cwd
        self.store = cwd / "store"
        self.env = {**os.environ, "AG_DIR": str(self.store)}
        # An agent in Python ends with a traceback of its own when its SDK is refused.
        self.scripts_may_raise = False
        self._started = []

    def __call__(self, *args, stdin=b"", status=0, env=None, **options):
        argv = [COMMAND, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
        stdin, env = stdin.encode() if isinstance(stdin, str) else stdin, self.env | (env or {})
        ran = self._preloaded.run(argv, stdin, self.cwd, env, TIMEOUT_S) if self._preloaded and not options else None
        if ran is None:
            common = {"input": stdin, "capture_output": True, "cwd": self.cwd, "env": env, "timeout": TIMEOUT_S}
            done = subprocess.run(argv, check=False, **common, **options)
            ran = done.returncode, done.stdout, done.stderr
        outcome = Outcome(ran[0], ran[1].decode(), ran[2].decode(), self.scripts_may_raise)
        assert status is None or outcome.status == status, (outcome.status, outcome.out[:500], outcome.err)
        if outcome.status == 0:
            note_command(args)
        return outcome

    def spawn(self, *args, env=None, program=(COMMAND,), **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [*program, *map(str, args)]
        process = subprocess.Popen(argv, cwd=self.cwd, env=self.env | (env or {}), **pipes | options)
        self._started.append(process)
        if argv[0] == COMMAND:
            note_command(args)
        return process

    def stop_all(self):
        for process in self._started:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

    def shell(self, script, status=0, env=None):
        process = self.spawn("-c", script, program=("bash", "-o", "pipefail"), env=env)
        out, err = process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == status, (process.returncode, out, err)
        return Outcome(process.returncode, out.decode(), err.decode())

    def start(self, *args, **options):
        return self("run-start", *args, **options).json["run"]

    def fork(self, run, seq, *args):
        return self("fork", run, seq, *args).json["run"]

    def emit(self, type, payload=None, *args, **options):
        text = payload if isinstance(payload, (str, bytes)) else json.dumps(payload or {})
        return self("emit", "--type", type, "--payload", text, *args, **options)

    def batch(self, *events, run=None, **options):
        return self("emit-batch", *(["--run", run] if run else []), stdin=ndjson(events), **options)

    def events(self, *args):
        return self("events", *args).lines

    def objects(self, *args):
        return {node["id"]: node["data"] for node in self("graph", *args).lines}

    def edges(self, *args):
        return [(edge["src"], edge["kind"], edge["dst"]) for edge in self("graph", "--edges", *args).lines]

    def sql(self, name, statement, *values):
        with contextlib.closing(sqlite.connect(str(self.store / name), isolation_level=None)) as connection:
            connection.execute("PRAGMA ignore_check_constraints = ON")
            return connection.execute(statement, values).fetchall()

    def size(self):
        return sum(path.stat().st_size for path in self.store.iterdir())
