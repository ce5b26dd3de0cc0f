"""An agent whose one tool is a shell, in a git repository, with a model that follows a plan."""

import json
import os
import subprocess
from pathlib import Path

from support.models import Reply

# It prints where it works. With the file $OUT/fail it fails once its plan is done, so that its run stays live.
AGENT = """
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": f"Work in {os.getcwd()}"}]
tools = [{"type": "function", "function": {"name": "sh"}}]
while True:
    body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
    answer = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    messages.append(answer["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    for call in messages[-1]["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        status = subprocess.call(["sh", "-ec", command, "sh", *sys.argv[1:]], stdout=sys.stderr)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"exit {status}"})
print(os.getcwd())
sys.exit(3 if os.path.exists(os.environ["OUT"] + "/fail") else 0)
"""


class Project:
    """`root` is the repository, and the working folder of `ag`. The store and all else lie beside it, in `out`."""

    def __init__(self, ag, model):
        self.ag, self.model, self.out = ag, model, ag.cwd
        self.root = ag.cwd = self.out / "project"
        self.root.mkdir()
        (self.out / "agent.py").write_text(AGENT)
        self.argv = ["python", str(self.out / "agent.py")]
        ag.env |= {"OUT": str(self.out), "XDG_STATE_HOME": str(self.out / "state"), "GIT_CONFIG_GLOBAL": os.devnull}

    def sh(self, script, cwd=None):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=cwd or self.ag.cwd, env=self.ag.env, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace")

    def init(self, files="printf 'one\\ntwo\\n' >a.txt; echo b >b.txt; echo build/ >.gitignore"):
        self.sh(f"git init -qb main; git config user.name a; git config user.email a@b; {files}")
        self.sh("git add -A; git commit -qm start")

    def plan(self, *commands):
        def reply(request):
            turn = sum(message["role"] == "assistant" for message in request.body["messages"])
            return Reply(None, calls=[("sh", {"command": commands[turn]})]) if turn < len(commands) else "Done."

        self.model.default = reply

    def exec(self, *options, status=0):
        return self.ag("exec", "--key", "k", *options, "--", *self.argv, status=status)

    def work(self, *commands, options=(), fails=False):
        self.plan(*commands)
        if fails:
            (self.out / "fail").touch()
        outcome = self.exec(*options, status=3 if fails else 0)
        (self.out / "fail").unlink(missing_ok=True)
        return outcome

    def calls(self, run="key:k"):
        return self.ag("calls", "--run", run).lines

    def diffs(self, run="key:k"):
        return [self.ag("calls", "--run", run, call["seq"]).json.get("diff", "") for call in self.calls(run)]

    def edits(self, *options, run="key:k", status=0):
        return self.ag("edits", "--run", run, *options, status=status)

    def fork(self, turn, command, run="key:k"):
        """A fork whose model has this command run in that turn, counted from 0."""
        arguments = json.dumps({"command": command})
        call = {"id": "call_x", "type": "function", "function": {"name": "sh", "arguments": arguments}}
        answer = json.dumps({"role": "assistant", "content": None, "tool_calls": [call]})
        return self.ag("fork", run, "--answer", f"{self.calls(run)[turn]['seq']}={answer}").json

    def go_on(self, line):
        """Run a command that was printed, and return the folder in which the agent worked."""
        return Path(self.sh(line).splitlines()[-1])


def picture(folder, with_times=False):
    """All below a folder, by path."""
    found = {}
    for path in sorted(folder.rglob("*")):
        name, status = str(path.relative_to(folder)), path.lstat()
        if with_times:
            found[name] = (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
        elif ".git" not in path.relative_to(folder).parts and (path.is_symlink() or path.is_file()):
            found[name] = os.readlink(path) if path.is_symlink() else (path.read_bytes(), status.st_mode & 0o100)
    return found


def way_on(outcome, words):
    """The command on the line of a hint that has these words."""
    return next(line for line in outcome.error["hint"].splitlines() if words in line).split("`")[1]
