"""Writers, readers, maintain and backup on tiny segments, killed at random. Reports what was lost.

Each worker is a process that runs command after command, so that a kill lands in real work and not in start-up.
"""

import argparse
import io
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from activegraph_cli.doors.cli import main
from activegraph_cli.doors.cli.streams import Streams

BUSY, GONE = 4, 3


class Captured(Streams):
    for_people = False

    def __init__(self, stdin):
        super().__init__()
        self.read, self.out, self.error = io.BytesIO(stdin.encode()).read, "", None

    def print(self, text):
        self.out += text

    def fail(self, error):
        self.error = error


class Soak:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {"AG_DIR": str(folder / "store"), "AG_SEG_MAX_BYTES": "262144", "AG_CHAIN": "1"}
        self.journal = os.open(folder / "journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, **entry):
        os.write(self.journal, b"\n" + json.dumps(entry).encode() + b"\n")

    def call(self, *args, stdin="", tolerated=(BUSY,)):
        streams = Captured(stdin)
        status = main.run([str(arg) for arg in args], self.environment, streams)
        if status and status not in tolerated:
            self.note(fault=f"{args[0]}: {streams.error}")
        return None if status else [json.loads(line) for line in streams.out.splitlines()]

    def write(self, rng):
        word = rng.choice(["kept", "kept", "SCRAP"])
        origin, ended = [], self.call("runs", "--tag", word, "--status", "done") if word == "kept" else None
        if ended and rng.random() < 0.3:
            origin = ["--parent", (parent := rng.choice(ended))["run"], "--at-seq", rng.randint(0, parent["last_seq"])]
        if not (started := self.call("run-start", "--tags", json.dumps([word]), *origin)):
            return
        run = started[0]["run"]
        for _ in range(rng.randint(1, 8)):
            batch, size = f"{rng.getrandbits(64):x}", rng.randint(1, 6)
            data = [{"batch": batch, "of": size, "pad": f"{word} {n}" * rng.randrange(300)} for n in range(size)]
            lines = [json.dumps({"type": "object.created", "payload": {"kind": "a", "data": item}}) for item in data]
            if (receipt := self.call("emit-batch", "--run", run, stdin="\n".join(lines))) and word == "kept":
                self.note(run=run, batch=batch, first=receipt[0]["first_seq"], last=receipt[0]["last_seq"])
        self.call("run-end", "--run", run)

    def read(self, rng):
        if runs := [row for row in self.call("runs") or () if row["status"] != "purged"]:
            run = rng.choice(runs[-30:])["run"]
            seqs = [event["seq"] for event in self.call("events", "--run", run, tolerated=(BUSY, GONE)) or ()]
            if seqs != list(range(1, len(seqs) + 1)):
                self.note(fault=f"events: {run} has a gap")
            self.call("graph", "--run", run, tolerated=(BUSY, GONE))
            self.call("stats")

    def maintain(self, rng):
        self.call("maintain", "--older-than", 0, "--keep-tag", "kept")
        if rng.random() < 0.3:
            self.call("backup", self.folder / "backup")

    def end_abandoned_runs(self, workers_started_ms):
        for row in self.call("runs", "--status", "live") or ():
            if row["started_ms"] < workers_started_ms:
                self.call("run-end", "--run", row["run"], "--status", "failed", tolerated=(2, GONE, BUSY))

    def spawn(self, work, seed):
        if not (pid := os.fork()):
            try:
                rng, parent = random.Random(seed), os.getppid()
                while os.getppid() == parent:
                    work(rng)
            except Exception as cause:
                self.note(fault=repr(cause))
            finally:
                os._exit(1)
        return pid, work, time.time_ns() // 1_000_000

    def play(self, kills, rng):
        self.call("init")
        roles = [self.write, self.write, self.write, self.read, self.maintain, self.maintain]
        workers = [self.spawn(role, rng.random()) for role in roles]
        try:
            for done in range(kills):
                time.sleep(rng.random() * 0.15)
                pid, work, _ = workers.pop(rng.randrange(len(workers)))
                kill(pid)
                workers.append(self.spawn(work, rng.random()))
                if done % 20 == 0:
                    self.end_abandoned_runs(min(started for _, role, started in workers if role == self.write))
        finally:
            for pid, _, _ in workers:
                kill(pid)

    def report(self, kills):
        self.end_abandoned_runs(float("inf"))
        self.call("maintain", "--older-than", 0, "--keep-tag", "kept", tolerated=())
        verified = self.call("verify", "--all", tolerated=())
        if (self.folder / "backup" / "ag-backup.json").exists():
            self.call("restore", self.folder / "backup", "--dir", self.folder / "restored", tolerated=())
        stored, sizes = defaultdict(list), {}
        for row in self.call("runs", "--tag", "kept"):
            for event in self.call("events", "--run", row["run"], "--since", row["fork_seq"] or 0) or ():
                if data := event["payload"].get("data"):
                    stored[data["batch"]].append((row["run"], event["seq"]))
                    sizes[data["batch"]] = data["of"]
        # A kill can cut an entry short.
        entries = [json.loads(line) for line in (self.folder / "journal").read_text().split("\n") if line[-1:] == "}"]
        promised = [
            (e["batch"], (e["run"], seq)) for e in entries if "batch" in e for seq in range(e["first"], e["last"] + 1)
        ]
        return {
            "kills": kills,
            "segments": verified and verified[0]["segments"],
            "acknowledged": len(promised),
            "stored": sum(map(len, stored.values())),
            "lost": sum(place not in stored.get(batch, ()) for batch, place in promised),
            "partial_or_doubled_batches": sum(len(stored[batch]) != size for batch, size in sizes.items()),
            "files_with_erased_bytes": sum(b"SCRAP" in path.read_bytes() for path in (self.folder / "store").iterdir()),
            "faults": dict(Counter(entry["fault"] for entry in entries if "fault" in entry)),
        }


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        soak = Soak(Path(scratch))
        soak.play(options.kills, random.Random(options.seed))
        result = soak.report(options.kills)
    print(json.dumps(result))
    sys.exit(any(result[name] for name in ("lost", "partial_or_doubled_batches", "files_with_erased_bytes", "faults")))
