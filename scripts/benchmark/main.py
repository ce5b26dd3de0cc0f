"""Prints a table of medians, ratios and peak memory. The two sides of each ratio are measured in turns."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Bench
from jobs import JOBS

ROOT = Path(__file__).resolve().parents[2]


def _missed_in(name: str, bench: Bench) -> int:
    JOBS[name](bench)
    return bench.missed


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; the default is all")
    parser.add_argument("--events", type=int, default=100_000, help="the size of the large run")
    parser.add_argument("--turns", type=int, default=5, help="how often each long job is measured")
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="a folder on the disk to measure")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no job {', '.join(unknown)}")
    for name in [name for name in os.environ if name.startswith("AG_")]:
        del os.environ[name]
    options.dir.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="bench-", dir=options.dir)).resolve()
    bench = Bench(folder, options.events, options.turns)
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Job | Ours | Peak MB | Against | Ratio | Target | |\n|---|---|---|---|---|---|---|", flush=True)
    try:
        # A process for each job, since the OS counts a parent's peak memory in that of every command it starts.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            missed = sum(pool.submit(_missed_in, name, bench).result() for name in options.jobs or JOBS)
    finally:
        shutil.rmtree(folder)
    print(f"\n{missed} targets missed.")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
