"""Times a warm `emit`: `speed.py BINARY INSTALLED`. Fails if the binary takes over twice as long."""

import json
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 100
MAX_RATIO = 2.0


def emit_ms(command: str, store: str, run: str) -> float:
    argv = [command, "--dir", store, "emit", "--run", run, "--type", "x.tick", "--payload", "{}"]
    started = time.perf_counter()
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - started) * 1000


def main(binary: str, installed: str) -> int:
    with tempfile.TemporaryDirectory() as store:
        run = json.loads(subprocess.check_output([binary, "--dir", store, "run-start"]))["run"]
        # By turns, so that other load on the machine falls on both alike.
        rounds = [[emit_ms(command, store, run) for command in (binary, installed)] for _ in range(ROUNDS)]
    binary_ms, installed_ms = map(statistics.median, zip(*rounds, strict=True))
    ratio = binary_ms / installed_ms
    print(f"emit, median of {ROUNDS}: binary {binary_ms:.1f} ms, installed {installed_ms:.1f} ms, ratio {ratio:.2f}")
    return ratio > MAX_RATIO


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
