"""A step that a signal cuts off has an unknown outcome, and what the orphans of `exec` do is not the run's result."""

import signal

import pytest
from support.agents import ran, script
from support.cli import until
from support.python_steps import agent_of, interrupted
from support.recorded import effects, events_of, exported, only_run

START = """
import signal, subprocess, threading, time
ONCE = "ONCE" in os.environ

def stall():
    effect("pay")
    open("pid", "w").write(str(os.getpid()))
    return 0 if os.path.exists("go") else 30

@step(once=ONCE)
def pay() -> str:
    time.sleep(stall())
    return "receipt"

@step(once=ONCE)
async def pay_later() -> str:
    await asyncio.sleep(stall())
    return "receipt"

@step
def tidy() -> None:
    effect("tidy")

async def main():
    try:
        print(await pay_later())
    finally:
        tidy()
"""
PLAIN = "try: print(pay())\nfinally: tidy()"
EXITS = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))\n"
RAISES = "class Stop(Exception): pass\ndef stop(number, frame): raise Stop\nsignal.signal(signal.SIGHUP, stop)\n"
CASES = {
    "ctrl-c": (signal.SIGINT, PLAIN),
    "exit": (signal.SIGTERM, EXITS + PLAIN),
    "exit 0": (signal.SIGTERM, EXITS.replace("143", "0") + PLAIN),
    "exception": (signal.SIGHUP, RAISES + PLAIN),
    "task": (signal.SIGINT, "asyncio.run(main())"),
    "task and exit": (signal.SIGTERM, EXITS + "asyncio.run(main())"),
}


@pytest.mark.parametrize("target", ["script", "exec"])
@pytest.mark.parametrize("case", CASES)
def test_a_step_that_was_cut_off_runs_again_whatever_came_after_it(ag, case, target):
    agent = agent_of(ag, START + CASES[case][1])
    assert interrupted(ag, agent, CASES[case][0], target) != 0
    assert ag("exec", "--key", "k", "--", *agent).out == "receipt\n"
    assert effects(ag) == ["pay", "tidy", "pay"]
    assert ag("check", exported(ag), "--", *agent).json["ok"]


@pytest.mark.parametrize("case", CASES)
def test_with_once_it_waits_to_be_settled(ag, case):
    agent = agent_of(ag, START + CASES[case][1])
    interrupted(ag, agent, CASES[case][0], "script", ONCE="1")
    ag("exec", "--key", "k", "--", *agent, env={"ONCE": "1"}, status=8)
    ag("settle", "--run", only_run(ag), 2, "--answer", "settled")
    assert ag("exec", "--key", "k", "--", *agent, env={"ONCE": "1"}).out == "settled\n"
    assert effects(ag) == ["pay", "tidy"]


def test_a_task_that_the_scripts_own_handler_cancelled_is_made_after_all(ag):
    handled = """
async def handled():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    try: await main()
    except asyncio.CancelledError: sys.exit(143)
asyncio.run(handled())"""
    agent = agent_of(ag, START + handled)
    interrupted(ag, agent, signal.SIGTERM, "script")
    assert ag("exec", "--key", "k", "--", *agent).out == "receipt\n"
    assert ag("check", exported(ag), "--", *agent).json["ok"]


def test_a_failure_that_the_signal_caused_in_another_thread_is_not_kept(ag):
    beside = """
@step(once=True)
def upload() -> None:
    subprocess.run(["sh", "-c", "echo $PPID > pid; exec sleep 30"], check=True)
signal.signal(signal.SIGTERM, lambda *_: None)
threading.Thread(target=upload).start()"""
    agent = agent_of(ag, START + beside)
    assert interrupted(ag, agent, signal.SIGTERM, "group") == 143
    ag("exec", "--key", "k", "--", *agent, status=8)


def test_a_steps_own_exit_and_a_failure_while_tidying_are_failures(ag):
    own = """
@step
def quit() -> None: sys.exit(3)
try: pay()
finally: quit()"""
    interrupted(ag, agent_of(ag, START + own), signal.SIGINT, "exec")
    assert [event["payload"]["error"] for event in events_of(ag, "tool.responded")] == ["SystemExit: 3"]


def test_a_script_that_winds_down_and_exits_0_leaves_its_run_live(ag):
    agent = script("trap 'exit 0' TERM; ask a; [ -e go ] || { echo $$ > pid; sleep 30 >&- 2>&- & wait; }; ask b")[1:]
    assert interrupted(ag, agent, signal.SIGTERM, "group") == 143
    ag("exec", "--key", "k", "--", *agent)
    assert ran(ag) == ["a", "b"]


def test_once_exec_has_died_its_script_takes_no_step_but_a_finished_one_is_kept(ag):
    slow = "active-graph call --name slow -- sh -c 'echo slow >> ran; until [ -e go ]; do sleep 0.02; done'"
    agent = script(f"{slow}; set +e; note late; ask after")
    process = ag.spawn("exec", "--key", "k", *agent)
    until(lambda: ran(ag))
    process.kill()
    process.wait()
    (ag.cwd / "go").touch()
    assert process.communicate()[1].count(b"is over") == 2
    assert (ran(ag), events_of(ag, "object.created")) == (["slow"], [])
    ag("exec", "--key", "k", *agent)
    assert ran(ag) == ["slow", "after"]


def test_steps_of_a_thread_that_outlives_the_main_one_are_recorded(ag):
    late = """
async def both():
    threading.main_thread().join()
    print(await pay_later(), pay())
open("go", "w")
threading.Thread(target=lambda: asyncio.run(both())).start()"""
    assert ag("exec", "--", *agent_of(ag, START + late)).out == "receipt receipt\n"
    assert len(events_of(ag, "tool.responded")) == 2


def test_a_child_that_a_step_forks_does_not_answer_for_it(ag):
    forking = """
@step
def both() -> str:
    if not os.fork():
        sys.exit(5)
    os.wait()
    return "parent"
print(both())"""
    ag("exec", "--", *agent_of(ag, START + forking))
    assert [event["payload"]["result"] for event in events_of(ag, "tool.responded")] == ["parent"]


@pytest.mark.parametrize("asking", ["ask_model()", "tidy()"])
def test_a_step_that_made_do_without_its_dead_exec_is_not_the_runs_result(ag, model, asking):
    making_do = f"""
import urllib.request
def ask_model():
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b'{{"model":"m","messages":[]}}')
@step
def summary() -> str:
    open("pid", "w").write(str(os.getpid()))
    while not os.path.exists("go"):
        time.sleep(0.02)
    try: {asking}
    except Exception: return "none"
    return "whole"
open("summary", "w").write(told := summary())
print(told)"""
    model.default = lambda request: "an answer"
    command = ["exec", "--no-once", "--key", "k", "--", *agent_of(ag, START + making_do)]
    process = ag.spawn(*command)
    until((ag.cwd / "pid").exists)
    process.kill()
    process.wait()
    (ag.cwd / "go").touch()
    process.communicate()
    assert (ag.cwd / "summary").read_text() == "none"
    assert ag(*command).out == "whole\n"


def test_a_signal_to_the_group_reaches_the_script_once(ag):
    counting = """
came = []
signal.signal(signal.SIGTERM, lambda *_: came.append(1))
stall()
while not came: time.sleep(0.001)
time.sleep(0.6)
effect("signals", len(came))"""
    interrupted(ag, agent_of(ag, START + counting), signal.SIGTERM, "group")
    assert effects(ag) == ["pay", "signals 1"]


def test_a_handler_that_raises_at_any_moment_leaves_nothing_locked(ag):
    hammered = """
import faulthandler, itertools, random
faulthandler.dump_traceback_later(50, exit=True)
class Late(Exception): pass
def late(*_): raise Late
@step
def echo(n: int) -> int: return n
signal.signal(signal.SIGALRM, late)
began = time.monotonic(); [echo(-n) for n in range(1, 21)]; took = (time.monotonic() - began) / 20
for n in range(1500):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, min(took, 0.002)))
        echo(n)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except Late:
        pass
thread = threading.Thread(target=tidy); thread.start(); thread.join()
print(signal.getsignal(signal.SIGALRM) is not signal.SIG_DFL)"""
    assert ag("exec", "--", *agent_of(ag, START + hammered)).out == "True\n"
    assert effects(ag) == ["tidy"]
    ag("verify", "--all")


WORKERS = """
@step
def new_code() -> str:
    time.sleep(0.2)
    return os.urandom(4).hex()
@step
def send(who: str, code: str) -> None:
    effect(who, code)
def work(who):
    time.sleep(0.3 + 0.05 * ("abc" if "FIRST" in os.environ else "cba").index(who))
    send(who, new_code())
threads = [threading.Thread(target=work, args=(who,)) for who in "abc"]
[thread.start() for thread in threads]
"""


def test_threads_that_go_on_after_a_signal_keep_their_own_answers(ag):
    agent = agent_of(ag, f"{START}{WORKERS}time.sleep(stall())")
    interrupted(ag, agent, signal.SIGINT, "group", FIRST="1")
    ag("exec", "--key", "k", "--", *agent)
    assert sorted(line.split()[0] for line in effects(ag)) == ["a", "b", "c", "pay", "pay"]


@pytest.mark.parametrize("target", ["script", "exec"])
def test_a_step_that_tidied_up_is_no_sign_that_workers_swapped_answers(ag, target):
    between_steps = "[thread.join() for thread in threads]\ntry: time.sleep(stall()); send('d', '')\nfinally: tidy()"
    agent = agent_of(ag, START + WORKERS + between_steps)
    interrupted(ag, agent, signal.SIGINT, target)
    ag("exec", "--key", "k", "--", *agent)
    assert [line.split()[0] for line in effects(ag)[3:]] == ["pay", "tidy", "pay", "d"]


CLOSING_WORKERS = """
step() { active-graph call --name $1 -- sh -c 'echo $0 $1 >>effects' $1 $2; }
close() {
  # Only a's trap gets its step in before the end, and by then its parent is gone.
  if [ -e go ]; then [ $1 = b ] || sleep 1; step send $1-closed
  elif [ $1 = a ]; then sleep 0.2; step send $1-closed; fi
}
closing() ( trap "close $1" EXIT; step open $1; touch $1.opened; [ -e go ] || sleep 30 )
export -f step close closing
trap 'sleep 2; exit 143' TERM
(until [ -e a.opened -a -e b.opened ]; do sleep 0.05; done; echo $$ >pid) &
printf '%s\\n' a b | xargs -P2 -n1 bash -ec 'closing $0; true'
"""


def test_the_trap_of_a_worker_whose_parent_has_died_stops_no_other_worker(ag):
    agent = ["bash", "-c", CLOSING_WORKERS]
    interrupted(ag, agent, signal.SIGTERM, "group")
    assert sorted(effects(ag)) == ["open a", "open b", "send a-closed"]
    ag("exec", "--key", "k", "--", *agent)
    assert effects(ag)[3:] == ["send b-closed"]


def test_a_task_that_is_left_pending_ends_quietly(ag):
    left = """
loop = asyncio.new_event_loop()
task = loop.create_task(pay_later())
async def begun():
    while not os.path.exists("pid"): await asyncio.sleep(0.01)
loop.run_until_complete(begun())
task.get_coro().close()"""
    ag.scripts_may_raise = True
    assert "Error" not in ag("exec", "--", *agent_of(ag, START + left)).err


def test_a_worker_that_had_no_errand_does_not_take_anothers_answer_in_a_check(ag):
    # A parent that does not show AG_EXEC is as good as one that has died.
    agent = script("""
        export CODE='sleep 1; od -An -N4 -tx4 /dev/urandom'
        code() { active-graph call --name code -- sh -c "$CODE"; }
        export -f code
        orphan() { env -u AG_EXEC KEPT="$AG_EXEC" bash -c 'AG_EXEC=$KEPT code; :'; }
        (sleep "$FIRST"; ask a "$(code)") &
        (sleep 0.3; ask b "$($SECOND)") &
        wait""")
    ag("exec", *agent, env={"FIRST": "0", "SECOND": "orphan"})
    assert ag("check", exported(ag), "--ignore", "stdout", *agent, env={"FIRST": "0.8", "SECOND": "code"}).json["ok"]
