"""The log on a PostgreSQL server on this machine."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

from harness import Bench, Cost, Store, in_turns

sys.path.append(str(Path(__file__).resolve().parents[1]))
from local_postgres import LocalPostgres, programs

_EMITS = 2400
_WRITER = """
import sys
from activegraph_cli import Store
store, run = Store(sys.argv[1]), sys.argv[2]
run = run or store.run_start()["run"]
store.runs()
print(flush=True)
input()
for n in range(int(sys.argv[3])):
    store.emit(run, "x.tick", {"i": n})
print(flush=True)
"""


def _emits(bench: Bench, writers: int, run: str) -> Cost:
    """Each writer has a folder of its own, and without `run` a run of its own."""
    argvs = (
        [sys.executable, "-c", _WRITER, bench.folder / f"host{n}", run, str(_EMITS // writers)] for n in range(writers)
    )
    processes = [subprocess.Popen(argv, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for argv in argvs]
    for process in processes:
        process.stdout.readline()
    started = time.perf_counter()
    for process in processes:
        process.stdin.write(b"\n")
    assert all(process.stdout.readline() for process in processes)
    seconds = time.perf_counter() - started
    for process in processes:
        process.communicate()
    return Cost(seconds / _EMITS)


def postgres(bench: Bench) -> None:
    if not programs():
        print("| PostgreSQL is not installed, so it was left out | | | | | | |")
        return
    with LocalPostgres() as server:

        def ingest(is_shared: bool) -> Cost:
            with patch.dict(os.environ, AG_URL=server.new_store() if is_shared else ""):
                return Store(bench.folder / "store").time("emit-batch", stdin=bench.workload(bench.events))

        ours, theirs = in_turns(bench.turns, partial(ingest, True), partial(ingest, False))
        bench.row(f"PostgreSQL: `emit-batch`, {bench.events:,} events", ours, "SQLite", theirs, most=2)
        with patch.dict(os.environ, AG_URL=server.new_store()):
            counts = (1, 2, 4, 8)
            for told, run in (("one run", Store(bench.folder / "store").run), ("a run each", "")):
                costs = in_turns(min(bench.turns, 3), *(partial(_emits, bench, count, run) for count in counts))
                rates = ", ".join(f"{1 / cost.seconds:,.0f}" for cost in costs)
                print(
                    f"| PostgreSQL: emits a second by 1, 2, 4 and 8 writers, {told} | {rates} | | | | | |", flush=True
                )
