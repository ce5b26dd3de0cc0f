"""Generated scripts, whose statements cover the ways in which a script can depend on its steps."""

import os
import re
import signal
import subprocess
from collections import Counter

from hypothesis import strategies as st

from support.cli import TIMEOUT_S, Cli
from support.packs import policy, write_pack

# `tick` is a place to be killed: the nth one of a folder kills the script's whole process group, if `kill.n` exists.
LIBRARY = r"""set -e
tick() {
  echo >> ticks
  local n=$(wc -l < ticks | tr -d ' ')
  # Two ticks at once may both count the later one.
  if rm "kill.$((n - 1))" 2>/dev/null || rm "kill.$n" 2>/dev/null; then kill -9 -- -$(cat group); sleep 1; fi
}
call() { active-graph call --name "$@" > /dev/null; local status=$?; tick; return $status; }
act() { call "$1" -- bash -c 'tick; sleep $1; echo "$0 $AG_STEP" >> effects; touch "did.$0"; tick' "$1" "${2-0}"; }
probe() { call "probe" --no-once -- test -e "did.$1"; }
poll() { call "$1" -- sh -c 'echo >> "polls.$0"; test $(wc -l < "polls.$0") -ge 3' "$1"; }
note() {
  active-graph emit --type object.created --payload "{\"kind\":\"${2-note}\",\"data\":\"$1\"}" > /dev/null; tick
}
item() { call "$1" -- bash -c 'echo "$0 $AG_STEP" >> effects; tick' "$1.$2"; }
export -f item tick call act probe poll note
active-graph pack-load ./guard > /dev/null
"""
STATEMENTS = {
    "call": "act aN",
    "emit": "note nN",
    "repeat": "act rN; act rN",
    "branch": "if ! probe makeN; then act makeN; act tellN; note madeN; else note foundN; fi",
    "test, mend, test": "probe mendN || { act mendN; probe mendN; act shipN; }",
    "fallback": "call firstN -- false || call firstN -- false || act secondN",
    "poll": "until poll readyN; do :; done",
    "nested": "call outerN -- bash -ec 'probe innerN || { act innerN; note innerN; }'",
    "parallel": "act leftN 0.2 & act rightN 0.1 & wait",
    "chains": "{ act slowN 0.5; act afterN; } & { act quickN; note quickN; } & wait",
    "xargs": "printf '%s\\n' 1 2 3 | xargs -P2 -n1 bash -c 'item itemN $0'",
    "react": "note jobN job; active-graph react --strict > /dev/null; tick",
    "held react": "note riskN risk; active-graph react --strict > /dev/null; tick",
    "held call": "call guarded -- bash -c 'echo \"guardedN $AG_STEP\" >> effects; tick'",
    "held emit": "note sealedN sealed",
    "child": "active-graph exec --key childN -- bash -ec 'act bornN; note bornN'; tick",
}
_BODY = """set -e; id=$(jq -r .key | tr -dc 0-9a-z)
if ! probe "$0$id"; then act "$0$id"; %s note "done $0"; fi"""
_GUARDED = """call guarded -- bash -c 'echo "body$0 $AG_STEP" >> effects; tick' "$id";"""

_UNSETTLED = re.compile(r"--run (\S+) (\d+) --retry")

kinds = st.lists(st.sampled_from(list(STATEMENTS)), min_size=2, max_size=4)


def statements(chosen):
    return [STATEMENTS[kind].replace("N", str(n)) for n, kind in enumerate(chosen)]


class Agent:
    """A generated script in a folder of its own, with the pack and the behaviours that it needs."""

    def __init__(self, folder, lines, env=None):
        folder.mkdir(parents=True)
        self.ag = ag = Cli(folder)
        ag.env |= env or {}
        self.write(lines)
        write_pack(ag, policy("approval", "guarded", ["call"]) + policy("approval", "sealed", ["create"]))
        for kind, more in (("job", ""), ("risk", _GUARDED)):
            subscription = ("--on", "object.created", "--match", f"(x:{kind})")
            ag("behavior-add", "--name", kind, *subscription, "--", "bash", "-c", _BODY % more, kind)

    def write(self, lines):
        (self.ag.cwd / "agent.sh").write_text(LIBRARY + "\n".join(lines) + "\n")

    def finish(self, kills=()):
        """Run it until it ends, approving what waits and retrying what was cut off. Returns how often it was killed."""
        ag, killed, settled = self.ag, 0, set()
        for tick in kills:
            (ag.cwd / f"kill.{tick}").touch()
        for _ in range(20):
            line = "echo $$ > group; exec active-graph exec --key agent -- bash agent.sh 2>> errors"
            process = ag.spawn("-c", line, program=("bash",), start_new_session=True, stdin=subprocess.DEVNULL)
            status = process.wait(TIMEOUT_S)
            assert status in (0, 8, -signal.SIGKILL), (ag.cwd / "errors").read_text()
            if not status:
                break
            killed += status < 0
            for patch in ag("pending", "--run", self.run).lines if status == 8 else ():
                ag("approve", "--run", self.run, patch["patch"], "--by", "reviewer")
            for run, seq in set(_UNSETTLED.findall((ag.cwd / "errors").read_text())) - settled:
                ag("settle", "--run", run, seq, "--retry")
                settled.add((run, seq))
        assert not status
        for left in ag.cwd.glob("kill.*"):
            os.unlink(left)
        return killed

    @property
    def run(self):
        return self.ag("runs", "--tag", "key:agent").json["run"]

    def effects(self):
        """How often each effect was had, with the tries of one step counted once, and how many tries were repeats."""
        path = self.ag.cwd / "effects"
        lines = path.read_text().splitlines() if path.exists() else []
        return Counter(line.split()[0] for line in set(lines)), len(lines) - len(set(lines))

    def notes(self):
        return Counter(self.ag.objects("--run", self.run).values())

    def check(self, *options, status=0):
        if not (self.ag.cwd / "run.jsonl").exists():
            self.ag("export", "--run", self.run, "-o", "run.jsonl")
        return self.ag("check", "run.jsonl", "--write", *options, "--", "bash", "agent.sh", status=status)
