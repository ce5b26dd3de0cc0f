"""Writers, readers, agents, maintain and backup on tiny segments, killed at random. Reports what was lost or repeated.

Each worker is a process that runs command after command, so that a kill lands in real work and not in start-up.
One agent is a shell script behind the gateway. The other, soak_agent.py, has workers of its own. It also gets TERM,
INT and HUP, and each signal goes to its `exec`, to its script or to their group.
"""

import argparse
import io
import json
import os
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import soak_agent

from activegraph_cli.doors.cli import main
from activegraph_cli.doors.cli.streams import Streams

BUSY, GONE, HELD = 4, 3, 8
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
WORKERS_AGENT = (sys.executable, soak_agent.__file__)
MAX_CHECKS = 20
MUST_BE_NONE = (
    "lost", "repeated_steps", "partial_or_doubled_batches", "files_with_erased_bytes", "faults",
    "stuck_jobs", "repeated_effects", "lost_effects", "swapped_answers", "red_checks",
)  # fmt: skip
STEPS = 3
# Each step notes that it is made, and the script notes that it has the answer. After that, it must not be made again.
AGENT = """
set -e
for n in 1 2 3; do
  active-graph call --name work --no-once -- sh -c 'echo "made $0" >>"$EFFECTS"' "$JOB-tool-$n"
  echo "answered $JOB-tool-$n" >>"$EFFECTS"
  curl -sSf --noproxy '*' -o /dev/null "$OPENAI_BASE_URL/chat/completions" -H 'content-type: application/json' \\
    -d '{"model":"m","messages":[{"role":"user","content":"'"$JOB-model-$n"'"}]}'
  echo "answered $JOB-model-$n" >>"$EFFECTS"
  active-graph emit --type x.step --payload "{\\"n\\":$n}" >/dev/null
done
"""


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][0]["content"]
        with open(self.server.effects, "a") as effects:
            effects.write(f"made {asked}\n")
        body = json.dumps({"choices": [{"message": {"role": "assistant", "content": asked}}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Its clients are killed all the time."""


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
        self.agent_kills = 0
        self.signals = Counter()
        self.pid_file = folder / "script.pid"
        self.error = None
        self.effects = folder / "effects"
        self.effects.touch()
        self.model = ModelServer(("127.0.0.1", 0), Model)
        self.model.effects = self.effects

    def serve_model(self, _):
        self.model.serve_forever()

    def act(self, rng):
        """Runs the first job that is not done, which after a kill is a resume."""
        job = self.next_job("shell")
        self.environment |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{self.model.server_port}/v1", "no_proxy": "*"}
        self.call("exec", "--key", job, "--", "sh", "-c", AGENT)

    def act_with_workers(self, rng):
        # Its script prints a traceback at each interruption, and so do the orphans whose steps are refused.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        self.attempt(self.next_job("workers"))

    def attempt(self, job):
        """Runs the agent with workers once, and settles the step at which it stops by what that step really did."""
        # An interrupted script may exit with any status, so only an error of `exec` itself is a fault.
        self.call("exec", "--key", job, "--", *WORKERS_AGENT, tolerated=range(256))
        if not self.error or self.error.status == BUSY:
            return
        if self.error.status != HELD:
            self.note(fault=f"exec: {self.error}")
            return
        run, seq = re.search(r"--run (\S+) (\d+) --retry", self.error.hint).groups()
        if events := self.call("events", "--run", run, "--since", int(seq) - 1):
            took_effect = events[0]["ctx"]["step_id"] in self.effects.read_text()
            self.call("settle", "--run", run, seq, *(("--answer", "null") if took_effect else ("--retry",)))

    def jobs(self, agent, status):
        return self.call("runs", "--tag", agent, "--status", status, tolerated=()) or []

    def next_job(self, agent):
        job = f"{agent}{len(self.jobs(agent, 'done'))}"
        if not self.call("runs", "--tag", f"key:{job}"):
            self.call("run-start", "--tags", json.dumps([f"key:{job}", "agent", agent, "kept"]))
        self.environment |= {"PATH": os.environ["PATH"], "JOB": job, "EFFECTS": str(self.effects)}
        self.environment |= {"PID_FILE": str(self.pid_file)}
        return job

    def note(self, **entry):
        os.write(self.journal, b"\n" + json.dumps(entry).encode() + b"\n")

    def call(self, *args, stdin="", tolerated=(BUSY,)):
        streams = Captured(stdin)
        status = main.run([str(arg) for arg in args], self.environment, streams)
        self.error = streams.error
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
            if row["started_ms"] < workers_started_ms and "agent" not in row["tags"]:
                self.call("run-end", "--run", row["run"], "--status", "failed", tolerated=(2, GONE, BUSY))

    def spawn(self, work, seed):
        # A child that was interrupted before its `try` would go on as the parent, and remove the folder.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        if not (pid := os.fork()):
            try:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
                os.setpgid(0, 0)
                rng, parent = random.Random(seed), os.getppid()
                while os.getppid() == parent:
                    work(rng)
            except Exception as cause:
                self.note(fault=repr(cause))
            finally:
                os._exit(1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        with suppress(OSError):  # whichever of the two comes first
            os.setpgid(pid, pid)
        return pid, work, time.time_ns() // 1_000_000

    def interrupt(self, pid, rng):
        """Signals the agent with workers, whose `exec` is this process. Returns whether the signal was KILL."""
        number, target = rng.choice(SIGNALS), rng.choice(["exec", "script", "group"])
        try:
            if target == "group":
                os.killpg(pid, number)
            elif target == "exec":
                os.kill(pid, number)
            elif os.getpgid(script := int(self.pid_file.read_text())) == pid:
                os.kill(script, number)
            else:
                return False
        except (OSError, ValueError):  # no script is running
            return False
        self.signals[f"{number.name} {target}"] += 1
        return number == signal.SIGKILL

    def play(self, kills, rng):
        self.call("init")
        roles = [self.write, self.write, self.write, self.read, self.maintain, self.maintain, self.act]
        workers = [self.spawn(role, rng.random()) for role in roles]
        model = self.spawn(self.serve_model, 0)
        # The last is the `exec` of the agent with workers. The others are dead, and their orphans may still be at work.
        execs = [self.spawn(self.act_with_workers, 0)[0]]
        done = 0
        try:
            while done < kills:
                time.sleep(rng.random() * 0.1)
                if os.waitid(os.P_PID, execs[-1], os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    execs.append(self.spawn(self.act_with_workers, 0)[0])
                if len(execs) > 3:
                    kill(execs.pop(0))
                if rng.random() < 0.06:
                    done += self.interrupt(execs[-1], rng)
                    continue
                # An agent takes a second to start, and so is given longer to live.
                (place,) = rng.choices(range(len(workers)), [0.15 if w[1] == self.act else 1 for w in workers])
                pid, work, _ = workers.pop(place)
                self.agent_kills += work == self.act
                kill(pid)
                workers.append(self.spawn(work, rng.random()))
                if done % 20 == 0:
                    self.end_abandoned_runs(min(started for _, role, started in workers if role == self.write))
                done += 1
        finally:
            for pid in (*execs, *(pid for pid, _, _ in (*workers, model))):
                kill(pid)

    def effects_of(self, *kinds):
        return [words for words in map(str.split, self.effects.read_text().splitlines()) if words[0] in kinds]

    def report_on_workers(self):
        """Lets the agent with workers finish its last job in peace, and compares what it did with what it should."""
        job = self.next_job("workers")
        for _ in range(len(soak_agent.RECIPIENTS) + 1):  # each step may have to be settled
            self.attempt(job)
        jobs = self.jobs("workers", "done")
        sent = self.effects_of("sent")
        counts, codes = Counter(words[1] for words in sent), {words[1]: words[2] for words in sent}
        wanted = Counter(f"workers{n}-{who}" for n in range(len(jobs)) for who in soak_agent.RECIPIENTS)
        swapped = {who for _, who, code in self.effects_of("given") if codes.get(who, code) != code}
        checked, red = jobs[:: len(jobs) // MAX_CHECKS + 1], 0
        self.environment["EFFECTS"] = os.devnull
        for row in checked:
            self.call("export", "--run", row["run"], "-o", self.folder / "run.jsonl", tolerated=())
            red += self.call("check", self.folder / "run.jsonl", "--", *WORKERS_AGENT, tolerated=()) is None
        return {
            "signals_to_workers": dict(sorted(self.signals.items())),
            "jobs_of_workers": len(jobs),
            "stuck_jobs": len(self.jobs("workers", "live")),
            "repeated_effects": sum(count - 1 for count in counts.values()),
            "lost_effects": len(wanted - counts),
            "swapped_answers": len(swapped),
            "checks": len(checked),
            "red_checks": red,
        }

    def report(self, kills):
        on_workers = self.report_on_workers()
        self.end_abandoned_runs(float("inf"))
        self.call("maintain", "--older-than", 0, "--keep-tag", "kept", tolerated=())
        verified = self.call("verify", "--all", tolerated=())
        if (self.folder / "backup" / "ag-backup.json").exists():
            self.call("restore", self.folder / "backup", "--dir", self.folder / "restored", tolerated=())
        stored, sizes = defaultdict(list), {}
        for row in self.call("runs", "--tag", "kept"):
            for event in self.call("events", "--run", row["run"], "--since", row["fork_seq"] or 0) or ():
                if event["type"] == "object.created" and (data := event["payload"]["data"]):
                    stored[data["batch"]].append((row["run"], event["seq"]))
                    sizes[data["batch"]] = data["of"]
        # A kill can cut an entry short.
        entries = [json.loads(line) for line in (self.folder / "journal").read_text().split("\n") if line[-1:] == "}"]
        promised = [
            (e["batch"], (e["run"], seq)) for e in entries if "batch" in e for seq in range(e["first"], e["last"] + 1)
        ]
        answered, repeated = set(), 0
        for what, step in self.effects_of("made", "answered"):
            repeated += what == "made" and step in answered
            answered |= {step} if what == "answered" else set()
        jobs = [row["run"] for row in self.jobs("shell", "done")]
        return {
            "kills": kills,
            "of_agents": self.agent_kills,
            "jobs_done": len(jobs),
            "repeated_steps": repeated
            + sum(len(self.call("events", "--run", run, "--type", "x.step")) != STEPS for run in jobs),
            **on_workers,
            "segments": verified and verified[0]["segments"],
            "acknowledged": len(promised),
            "stored": sum(map(len, stored.values())),
            "lost": sum(place not in stored.get(batch, ()) for batch, place in promised),
            "partial_or_doubled_batches": sum(len(stored[batch]) != size for batch, size in sizes.items()),
            "files_with_erased_bytes": sum(b"SCRAP" in path.read_bytes() for path in (self.folder / "store").iterdir()),
            "faults": dict(Counter(entry["fault"] for entry in entries if "fault" in entry)),
        }


def kill(pid):
    with suppress(ProcessLookupError, PermissionError):  # on macOS, a group whose members are all dead
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder, and leave it to look at")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.keep:
            options.keep.mkdir()
        soak = Soak(Path(options.keep or scratch).absolute())
        soak.play(options.kills, random.Random(options.seed))
        result = soak.report(options.kills)
    print(json.dumps(result))
    sys.exit(any(result[name] for name in MUST_BE_NONE))
