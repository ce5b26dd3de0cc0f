"""Generated scripts whose workers take steps side by side, and an operator who interrupts and resumes them.

A script writes what happens to the file `ledger`, as lines of the form `WHAT WHO DETAIL...`:

    made WHO            a repeatable step ran
    answered WHO        the script has had that step's answer, so it must never run again
    given WHO CODE      a worker has had its answer to the request that all workers make
    sent WHO CODE STEP  a step that must run once has had its effect

It also counts the points at which it can be interrupted. At the chosen one it waits until the signal has been sent.
"""

import os
import re
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from hypothesis import strategies as st

from support.cli import TIMEOUT_S, Cli

SIGNALS = ("KILL", "TERM", "INT", "HUP")
TARGETS = ("exec", "script", "group")
DIVERGED, HELD = 7, 8
_MAX_ATTEMPTS, _MAX_DIVERGENCES, _GRACE_S = 30, 8, 15

_PYTHON_STEPS = '''
import asyncio, faulthandler, multiprocessing, os, queue, signal, sys, threading, time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, ThreadPoolExecutor, as_completed, wait
from activegraph_cli import step, step_id

ATTEMPT, POINT = os.environ.get("ATTEMPT"), int(os.environ.get("POINT", 0))
DELAYS = {"a": 0.12, "b": 0.06}  # the first to start is the last to end
FORK, SPAWN = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")
faulthandler.register(signal.SIGUSR1)
here = threading.local()

def append(path, text):
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(file, text.encode())
    size = os.lseek(file, 0, os.SEEK_CUR)
    os.close(file)
    return size

def note(*words):
    append("ledger", " ".join(words) + "\\n")

def is_signalled():
    return os.path.exists(f"{ATTEMPT}.signalled")

def pauses(is_last=False):
    """How long to sleep at a point. The last point stands for all that the script does not come to."""
    if POINT and (append(f"{ATTEMPT}.points", ".") == POINT or is_last):
        append(f"{ATTEMPT}.reached", "")
        while not is_signalled():
            yield 0.01
        yield 0.2

def point(is_last=False):
    for seconds in pauses(is_last):
        time.sleep(seconds)

async def apoint():
    for seconds in pauses():
        await asyncio.sleep(seconds)

def losing(race):
    """The slow shop answers once the race is decided, so that a busy machine cannot make it a tie."""
    deadline = time.monotonic() + 5
    while not (os.path.exists(f"{race}.decided") or is_signalled()) and time.monotonic() < deadline:
        yield 0.01
    yield 0.05

def leave(number, _):
    sys.exit(128 + number)

def leave_quietly(number, _):
    """Exit 0 only from within a step. Anywhere else, nothing could tell that from a script that is done."""
    sys.exit(0 if getattr(here, "is_sending", False) else 128 + number)

def on_signals(handler):
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, handler)

@step(once=False)
def look_up(who: str) -> str:
    note("made", who); point(); time.sleep(DELAYS.get(who[0], 0))
    return who

@step(once=False)
def new_code() -> str:
    point()
    return os.urandom(4).hex()

@step
def send(who: str, code: str) -> str:
    here.is_sending = True
    try:
        point(); note("sent", who, code, step_id()); point()
    finally:
        here.is_sending = False
    return "receipt"

@step(once=False)
def decline(who: str) -> None:
    point()
    raise ValueError(who)

@step(once=False)
def quote(race: str, shop: str) -> str:
    point()
    for seconds in losing(race) if shop == "dear" else [0.05]:
        time.sleep(seconds)
    return shop

@step(once=False)
async def alook_up(who: str) -> str:
    note("made", who); await apoint(); await asyncio.sleep(DELAYS.get(who[0], 0))
    return who

@step(once=False)
async def anew_code() -> str:
    await apoint()
    return os.urandom(4).hex()

@step
async def asend(who: str, code: str) -> str:
    await apoint(); note("sent", who, code, step_id()); await apoint()
    return "receipt"

@step(once=False)
async def adecline(who: str) -> None:
    await apoint()
    raise ValueError(who)

@step(once=False)
async def aquote(race: str, shop: str) -> str:
    await apoint()
    for seconds in losing(race) if shop == "dear" else [0.05]:
        await asyncio.sleep(seconds)
    return shop

@step(once=False)
async def never(who: str) -> None:
    await apoint(); await asyncio.sleep(600)

def at_once(who):
    code = new_code(); note("given", who, code); point()
    send(who, code)

def work(who):
    look_up(who); note("answered", who)
    at_once(who)

def falling_back(who):
    try:
        decline(who)
    except Exception:
        at_once(who)

def closing(who):
    try:
        work(who)
    finally:
        send(who + "-closed", "-")

async def aat_once(who):
    code = await anew_code(); note("given", who, code); await apoint()
    await asend(who, code)

async def awork(who):
    await alook_up(who); note("answered", who)
    await aat_once(who)

async def afalling_back(who):
    try:
        await adecline(who)
    except Exception:
        await aat_once(who)

async def aclosing(who):
    try:
        await awork(who)
    finally:
        await asend(who + "-closed", "-")

def in_turn(job, names):
    for who in names:
        job(who)

def started(workers):
    for worker in workers:
        worker.start()
    return workers

def in_threads(job, names):
    for thread in started([threading.Thread(target=job, args=(who,)) for who in names]):
        thread.join()

def beside_main(job, names):
    threads = started([threading.Thread(target=job, args=(who,)) for who in names[1:]])
    job(names[0])
    for thread in threads:
        thread.join()

def from_queue(job, names):
    waiting = queue.SimpleQueue()
    in_turn(waiting.put, [*names, None, None])
    def drain():
        while who := waiting.get():
            job(who)
    for thread in started([threading.Thread(target=drain) for _ in range(2)]):
        thread.join()

def in_processes(job, names):
    for process in started([FORK.Process(target=job, args=(who,)) for who in names]):
        process.join()
        if process.exitcode:
            sys.exit(1)

def mapped(pool, job, names):
    with pool:
        list(pool.map(job, names))
        # Python can miss the SIGTERM that `terminate` sends to a worker with a handler, and then waits for ever.
        if hasattr(pool, "terminate"):
            pool.close(), pool.join()

def codes_first(pool, names):
    with pool:
        futures = [pool.submit(new_code) for _ in names]
        for who, future in zip(names, futures):
            send(who, future.result())

def race(pool, name):
    with pool:
        winner = next(as_completed([pool.submit(quote, name, shop) for shop in ("dear", "fast")])).result()
        append(f"{name}.decided", ""); send(name, winner)

async def gathered(job, names):
    await asyncio.gather(*map(job, names))

async def grouped(job, names):
    async with asyncio.TaskGroup() as group:
        for who in names:
            group.create_task(job(who))

async def to_threads(job, names):
    await asyncio.gather(*(asyncio.to_thread(job, who) for who in names))

async def arace(name, cancels):
    tasks = [asyncio.create_task(aquote(name, shop)) for shop in ("dear", "fast")]
    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    winner = next(task for task in tasks if task in done).result()
    for task in losers if cancels else ():
        task.cancel()
    append(f"{name}.decided", ""); await asend(name, winner)
    await asyncio.gather(*losers, return_exceptions=True)

async def timed(who):
    try:
        await asyncio.wait_for(never(who), 0.2)
    except TimeoutError:
        await asyncio.wait_for(aat_once(who), 600)
'''
_PYTHON_SCRIPT = """from steps import *
{handler}
if __name__ == "__main__":
    append(f"{{ATTEMPT}}.pid", str(os.getpid()))
    {body}
    point(is_last=True)
"""
_SHELL_STEPS = r"""
note() { echo "$*" >> ledger; }
point() {
  [ "${POINT:-0}" != 0 ] || return 0
  local n=1
  until (set -C; : > "$ATTEMPT.point.$n") 2>/dev/null; do n=$((n + 1)); done
  [ $n = "$POINT" ] || [ "$1" = last ] || return 0
  : > "$ATTEMPT.reached"
  until [ -e "$ATTEMPT.signalled" ]; do sleep 0.01; done
  sleep 0.2
}
look_up() {
  active-graph call --name look_up --no-once -- \
    bash -c 'note made $0; point; case $0 in a*) sleep 0.2; esac; echo $0' $1
}
new_code() { active-graph call --name new_code --no-once -- bash -c 'point; od -An -N4 -tx4 /dev/urandom' "$@"; }
send() { active-graph call --name send --once -- bash -c 'point; note sent $0 $1 $AG_STEP; point' $1 $2; }
at_once() { code=$(new_code $1); note given $1 $code; point; send $1 $code; }
work() { look_up $1 > /dev/null; note answered $1; at_once $1; }
alike() { look_up $1 > /dev/null; note answered $1; code=$(new_code); point; send $1 $code; }
falling_back() { active-graph call --name decline --no-once -- bash -c 'point; false' $1 || at_once $1; }
closing() ( trap "send $1-closed -" EXIT; work $1 )
in_jobs() {
  local job=$1 pids=; shift
  for who; do $job $who & pids="$pids $!"; done
  for pid in $pids; do wait $pid; done
}
export -f note point look_up new_code send at_once work alike falling_back closing
"""
_SHELL_SCRIPT = """set -e; source steps.sh
{handler}
echo $$ > "$ATTEMPT.pid"
{body}
point last
"""

# Each runs a JOB for each of the NAMES.
_PYTHON_WORKERS = {
    "one thread": "in_turn(JOB, NAMES)",
    "threads": "in_threads(JOB, NAMES)",
    "threads and main": "beside_main(JOB, NAMES)",
    "queue": "from_queue(JOB, NAMES)",
    "thread pool": "mapped(ThreadPoolExecutor(2), JOB, NAMES)",
    "gather": "asyncio.run(gathered(aJOB, NAMES))",
    "task group": "asyncio.run(grouped(aJOB, NAMES))",
    "to_thread": "asyncio.run(to_threads(JOB, NAMES))",
    "processes": "in_processes(JOB, NAMES)",
    "forked pool": "mapped(FORK.Pool(2), JOB, NAMES)",
    "forked executor": "mapped(ProcessPoolExecutor(2, FORK), JOB, NAMES)",
    "spawned pool": "mapped(SPAWN.Pool(2), JOB, NAMES)",
    "spawned executor": "mapped(ProcessPoolExecutor(2, SPAWN), JOB, NAMES)",
}
_PYTHON_OTHERS = {
    "codes from threads": "codes_first(ThreadPoolExecutor(2), NAMES)",
    "codes from processes": "codes_first(ProcessPoolExecutor(2, FORK), NAMES)",
    "race of threads": "race(ThreadPoolExecutor(2), NAME)",
    "race of processes": "race(ProcessPoolExecutor(2, FORK), NAME)",
    "race of tasks": "asyncio.run(arace(NAME, cancels=False))",
    "race that cancels": "asyncio.run(arace(NAME, cancels=True))",
    "timeouts": "asyncio.run(gathered(timed, NAMES))",
}
_SHELL_WORKERS = {
    "jobs": "in_jobs JOB NAMES",
    "xargs": "printf '%s\\n' NAMES | xargs -P2 -n1 bash -ec 'JOB $0'",
    "jobs that ask alike": "in_jobs alike NAMES",
}
PYTHON, SHELL = _PYTHON_WORKERS | _PYTHON_OTHERS, _SHELL_WORKERS
JOBS = ("work", "at_once", "falling_back", "closing")
# What a script does about TERM, INT and HUP, in Python and in the shell.
HANDLERS = {
    "none": ("", ""),
    "exit": ("on_signals(leave)", "trap 'exit 143' TERM INT HUP"),
    "exit 0": ("on_signals(leave_quietly)", ""),
}
# A command cannot see what its shell is busy with, so a resume may pair these wrongly, and stop with exit 7.
_ALIKE = ("jobs that ask alike",)
_POINTS_PER_STATEMENT = 12


class Interruption(NamedTuple):
    """A signal at the nth point that an attempt comes to. Unless `is_hasty`, orphans get a moment before the resume."""

    signal: str
    target: str
    point: int
    is_hasty: bool = True


class Script(NamedTuple):
    """Each of the `statements` is a kind of workers and their job."""

    statements: list[tuple[str, str]]
    handler: str = "none"

    @property
    def is_shell(self):
        return self.statements[0][0] in SHELL

    @property
    def text(self):
        lines = []
        for n, (kind, job) in enumerate(self.statements):
            names = " ".join(_names(n)) if self.is_shell else repr(_names(n))
            line = (PYTHON | SHELL)[kind].replace("JOB", job)
            lines.append(line.replace("NAMES", names).replace("NAME", repr(f"race{n}")))
        in_python, in_shell = HANDLERS[self.handler]
        if self.is_shell:
            return _SHELL_SCRIPT.format(handler=in_shell, body="\n".join(lines))
        return _PYTHON_SCRIPT.format(handler=in_python, body="\n    ".join(lines))

    @property
    def recipients(self):
        """Those to whom a whole run sends something, once each."""
        found = []
        for n, (kind, job) in enumerate(self.statements):
            line = (PYTHON | SHELL)[kind]
            found += _names(n) if "NAMES" in line else [f"race{n}"]
            if job == "closing" and "JOB" in line:
                found += [f"{who}-closed" for who in _names(n)]
        return found


def _names(n):
    return [f"{letter}{n}" for letter in "abc"]


def scripts(kinds):
    statement = st.tuples(st.sampled_from(list(kinds)), st.sampled_from(JOBS))
    return st.builds(Script, st.lists(statement, min_size=1, max_size=3), st.sampled_from(list(HANDLERS)))


def interruptions(script):
    points = st.sampled_from(range(1, _POINTS_PER_STATEMENT * len(script.statements) + 1))
    one = st.builds(Interruption, st.sampled_from(SIGNALS), st.sampled_from(TARGETS), points, st.booleans())
    return st.lists(one, min_size=1, max_size=3)


def _default_signals():
    """A test that was started by `nohup`, or with `&`, would pass on that it ignores some."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def _has_exited(process):
    """This does not reap it, so its id is still that of our group when that is killed."""
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)


def _waited(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return found


class Operator:
    """Runs a script to its end as a person would, and keeps the story of that, which a failure shows."""

    def __init__(self, folder, script, preloaded=None, env=None):
        self.ag = ag = Cli(folder, preloaded)
        ag.env |= env or {}
        ag.scripts_may_raise = True
        self.script = script
        self.signals_sent = []
        self.divergences = 0
        self._attempts = []
        self._story = []
        self._argv = ("bash", "agent.sh") if script.is_shell else ("python", "agent.py")
        (folder / self._argv[1]).write_text(script.text)
        (folder / ("steps.sh" if script.is_shell else "steps.py")).write_text(
            _SHELL_STEPS if script.is_shell else _PYTHON_STEPS
        )
        (folder / "ledger").touch()
        self.run = ag.start("--tags", '["key:agent"]')

    def __enter__(self):
        return self

    def __exit__(self, _, failure, __):
        self.end_orphans()
        if failure:
            told = [f"In {self.ag.cwd}:", self.script.text, *self._story, "The ledger:", self._read("ledger")]
            failure.add_note("\n".join(told))

    def _read(self, name):
        return (self.ag.cwd / name).read_text()

    def ledger(self, *kinds):
        return [words for words in map(str.split, self._read("ledger").splitlines()) if words[0] in kinds]

    def finish(self, interruptions):
        """Make attempts until the run has ended. Each interruption is for the next attempt that comes to its point."""
        waiting = list(interruptions)
        for _ in range(_MAX_ATTEMPTS):
            sent_before = len(self.signals_sent)
            status, errors = self._attempt(waiting[0] if waiting else None)
            if was_signalled := len(self.signals_sent) > sent_before:
                waiting.pop(0)
            if self.ag("runs", "--tag", "key:agent").json["status"] == "done":
                assert status == 0 or was_signalled
                return
            assert status != 0, "exec exited 0, and the run has not ended"
            if was_signalled:
                continue
            assert status in (HELD, DIVERGED), "an attempt failed that was not interrupted"
            if status == HELD:
                self._settle(int(re.findall(r"settle [^`]* (\d+) --retry", errors)[-1]))
            else:
                self.divergences += 1
                assert any(kind in _ALIKE for kind, _ in self.script.statements), "exit 7, though nothing is in doubt"
                assert self.divergences <= _MAX_DIVERGENCES, "the run is stuck at exit 7"
        raise AssertionError("the run never ends")

    def _attempt(self, interruption):
        """Returns the exit status of `exec`, and what was printed until then."""
        name = f"attempt{len(self._attempts) + 1}"
        self._note_in_ledger(name)
        with open(self.ag.cwd / f"{name}.errors", "a") as errors:
            process = self.ag.spawn(
                *("exec", "--key", "agent", "--", *self._argv),
                env={"ATTEMPT": name, "POINT": str(interruption.point if interruption else 0)},
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                start_new_session=True,
                preexec_fn=_default_signals,
            )
        self._attempts.append(process)
        reached = self.ag.cwd / f"{name}.reached"
        _waited(lambda: _has_exited(process) or reached.exists(), TIMEOUT_S)
        is_signalled = reached.exists() and not _has_exited(process)
        if is_signalled:
            self._send(interruption, process, int(self._read(f"{name}.pid")))
        (self.ag.cwd / f"{name}.signalled").touch()
        has_hung = not _waited(lambda: _has_exited(process), _GRACE_S if is_signalled else 0)
        if has_hung:
            os.killpg(process.pid, signal.SIGUSR1)  # each Python process prints its stacks
            time.sleep(1)
            os.killpg(process.pid, signal.SIGKILL)
        ended = _waited(lambda: _has_exited(process), TIMEOUT_S)
        status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        errors = self._read(f"{name}.errors")
        shown = errors if has_hung else "\n".join(line for line in errors.splitlines() if not line.startswith(" "))
        self._story.append(f"{name}: {interruption if is_signalled else 'no signal'}, exit {status}\n{shown}")
        # Python's own pools and locks can hang when a signal lands in them. A person then kills the script.
        is_pythons_own = (
            is_signalled and not self.script.is_shell and "doors/step" not in errors.partition("recent call first")[2]
        )
        assert not has_hung or is_pythons_own, "the attempt is stuck"
        if is_signalled and not interruption.is_hasty:
            time.sleep(0.5)
        return status, errors

    def _note_in_ledger(self, line):
        with open(self.ag.cwd / "ledger", "a") as ledger:
            ledger.write(f"{line}\n")

    def _send(self, interruption, process, script_pid):
        number = signal.Signals[f"SIG{interruption.signal}"]
        self._note_in_ledger(f"{number.name} to {interruption.target}")
        self.signals_sent.append(interruption)
        with suppress(ProcessLookupError):  # the script may have been stopped meanwhile, for a step to be settled
            if interruption.target == "group":
                os.killpg(process.pid, number)
            elif interruption.target == "exec":
                os.kill(process.pid, number)
            elif os.getsid(script_pid) == process.pid:
                os.kill(script_pid, number)

    def _settle(self, seq):
        (request,) = (event for event in self.ag.events("--run", self.run) if event["seq"] == seq)
        took_effect = any(words[-1] == request["ctx"]["step_id"] for words in self.ledger("sent"))
        how = ("--answer", '"receipt"') if took_effect else ("--retry",)
        self._story.append(f"settle {seq} {how[0]}: {request['payload']}")
        self.ag("settle", "--run", self.run, seq, *how)

    def end_orphans(self):
        """The idle workers of a pool whose script was killed never end by themselves."""
        while self._attempts:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._attempts.pop().pid, signal.SIGKILL)
        self.ag.stop_all()

    def assert_each_effect_once(self):
        sent = self.ledger("sent")
        counts, wanted = Counter(who for _, who, *_ in sent), Counter(self.script.recipients)
        assert not counts - wanted, f"effects were repeated: {list(counts - wanted)}"
        assert not wanted - counts, f"effects were lost: {list(wanted - counts)}"
        answered = set()
        for what, who in self.ledger("made", "answered"):
            assert what == "answered" or who not in answered, f"the finished step of {who} ran again"
            if what == "answered":
                answered.add(who)

    def assert_each_worker_kept_its_answer(self):
        codes = {who: code for _, who, code, _ in self.ledger("sent") if re.fullmatch("[0-9a-f]{8}", code)}
        assert len(set(codes.values())) == len(codes), "two workers were given one answer"
        for _, who, code in self.ledger("given"):
            assert code == codes[who], f"{who} was given {code}, and sent {codes[who]}"

    def assert_checks_are_green(self, times):
        self.ag("export", "--run", self.run, "-o", "run.jsonl")
        made = self.ledger("made", "sent")
        for n in range(times):
            checked = self.ag(
                "check", "run.jsonl", "--write", "--timeout", TIMEOUT_S - 10, "--", *self._argv, status=None
            )
            assert checked.status == 0, f"check {n + 1} is red: {checked.out}{checked.err}"
        assert self.ledger("made", "sent") == made, "a check ran a step"
