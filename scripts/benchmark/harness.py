"""Timing processes, and printing what came of it."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

COMMAND = str(Path(sys.executable).with_name("active-graph"))
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
# How often a job of a few milliseconds is measured.
SHORT_TURNS = 40


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, max(self.megabytes, other.megabytes))

    def per(self, count: int) -> "Cost":
        return Cost(self.seconds / count, self.megabytes)

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" if self.seconds >= 0.5 else f"{1000 * self.seconds:.3g} ms"


def timed(*argv: object, stdin: Path | None = None, stdout: Path | None = None) -> Cost:
    """The memory is that of the largest process, as the OS reports it."""
    with open(stdin or os.devnull, "rb") as source, open(stdout or os.devnull, "wb") as sink:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in argv], stdin=source, stdout=sink)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{argv} exited {process.returncode}")
    return Cost(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def timed_quietly(*argv: object) -> Cost:
    """For a command that is right to give a warning."""
    return timed("sh", "-c", 'exec "$@" 2>/dev/null', "-", *argv)


def reported(*argv: object) -> Cost:
    """For a process that times its own work, and prints the seconds."""
    return Cost(float(subprocess.run([str(word) for word in argv], stdout=subprocess.PIPE, check=True).stdout))


def in_turns(count: int, *sides: Callable[[], Cost]) -> list[Cost]:
    rounds = [[side() for side in sides] for _ in range(count)]
    return [
        Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]


class Store:
    """A fresh store with one run."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self.folder = folder
        self.run = self.ask("run-start")["run"]

    def ask(self, *words: object) -> dict:
        return json.loads(subprocess.run(self.argv(*words), stdout=subprocess.PIPE, check=True).stdout)

    def argv(self, *words: object) -> list[str]:
        return [COMMAND, "--dir", str(self.folder), *map(str, words)]

    def time(self, command: str, *words: object, **streams: Path) -> Cost:
        return timed(*self.argv(command, "--run", self.run, *words), **streams)

    def forget_graph(self) -> None:
        for path in self.folder.glob("ag-proj.db*"):
            path.unlink()


class Bench:
    def __init__(self, folder: Path, events: int, turns: int) -> None:
        self.folder = folder
        self.events = events
        self.turns = turns
        self.missed = 0

    def workload(self, count: int) -> Path:
        path = self.folder / f"{count}.ndjson"
        if not path.exists():
            timed(sys.executable, Path(__file__).with_name("workload.py"), count, stdout=path)
        return path

    def fresh_file(self) -> Path:
        """Where a peer may make its database."""
        for path in self.folder.glob("peer.db*"):
            path.unlink()
        return self.folder / "peer.db"

    def filled(self, count: int) -> Store:
        store = Store(self.folder / f"store-{count}")
        store.time("emit-batch", stdin=self.workload(count))
        return store

    def figure(self, job: str, ours: Cost) -> None:
        """A row without a target."""
        memory = f"{ours.megabytes:.0f}" if ours.megabytes else ""
        print(f"| {job} | {ours} | {memory} | | | | |", flush=True)

    def row(
        self, job: str, ours: Cost, against: str, theirs: Cost, most: float = 0, faster: float = 0, megabytes: float = 0
    ) -> None:
        """The target is at `most` that many times their time, or that many times `faster`."""
        ratio = theirs.seconds / ours.seconds if faster else ours.seconds / theirs.seconds
        is_met = (ratio >= faster if faster else ratio <= most) and not 0 < megabytes < ours.megabytes
        self.missed += not is_met
        target = (f"≥ {faster:g}" if faster else f"≤ {most:g}") + (f", {megabytes:g} MB" if megabytes else "")
        memory = f"{ours.megabytes:.0f}" if ours.megabytes else ""
        peer = f"{against}: {theirs}" + (f", {theirs.megabytes:.0f} MB" if theirs.megabytes > 100 else "")
        cells = [
            job,
            ours,
            memory,
            peer,
            f"{ratio:.2f}{' faster' if faster else ''}",
            target,
            "met" if is_met else "MISSED",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
