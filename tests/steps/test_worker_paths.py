"""A worker keeps to its own recorded steps through failures, signals and time limits, and goes on from their end."""

import signal

import pytest
from support.python_steps import agent_of, interrupted, thrice
from support.recorded import effects, exported

START = """
import multiprocessing, signal, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

FIRST = not os.path.exists("go")
FORKED = multiprocessing.get_context("fork")

@step
def new_code() -> str:
    time.sleep(0.1)
    return os.urandom(4).hex()

@step
def send(customer: str, code: str) -> None:
    effect(customer)
"""


def test_an_identical_request_that_failed_for_one_worker_fails_for_it_again(ag):
    thrice(
        ag,
        START
        + """
@step
def busy_code() -> str:
    try:
        os.mkdir("failed once")
    except FileExistsError:
        return new_code()
    time.sleep(0.05)
    raise OSError("busy")

def work(customer):
    try: code = busy_code()
    except OSError: code = "none"
    send(customer, code)
    return code

print(list(ThreadPoolExecutor(3).map(work, "abcdef")))""",
    )
    assert sorted(effects(ag)) == list("abcdef")


@pytest.mark.parametrize("pool", ["ProcessPoolExecutor(3, FORKED)", "ThreadPoolExecutor(3)"])
def test_a_pool_goes_on_after_ctrl_c(ag, pool):
    work = f"""
def work(customer):
    code = new_code()
    if FIRST and customer == "e":
        open("pid", "w").write(str(os.getpid()))
        time.sleep(1)
    send(customer, code)

with {pool} as pool:
    list(pool.map(work, "abcdefghijkl"))"""
    agent = agent_of(ag, START + work)
    assert interrupted(ag, agent, signal.SIGINT, "group") != 0
    ag("exec", "--key", "k", "--no-once", "--", *agent)
    assert set(effects(ag)) == set("abcdefghijkl")
    # Only a step that the signal cut off may run twice, and that is one for each worker at most.
    assert len(effects(ag)) <= 12 + 3
    assert ag("check", exported(ag), "--", *agent).json["ok"]


@pytest.mark.parametrize(
    "limited", ["return await asyncio.wait_for(quick(), 0.5)", "async with asyncio.timeout(0.5): return await quick()"]
)
def test_a_step_that_is_held_back_for_another_does_not_run_out_of_time(ag, limited):
    thrice(
        ag,
        f"""
        @step
        async def other() -> None:
            await asyncio.sleep(0.1)

        @step
        async def quick() -> str:
            await asyncio.sleep(0.2)
            return os.urandom(4).hex()

        async def late():
            await asyncio.sleep(0 if "DIE" in os.environ else 1.5)
            await other()

        async def limited():
            {limited}

        async def main():
            print(await asyncio.gather(late(), limited()))

        asyncio.run(main())
        """,
    )


def test_a_workers_fallback_is_not_taken_again_with_the_answer_of_a_step_that_now_succeeds(ag):
    work = """
@step
def look_up(customer: str) -> str:
    if FIRST and customer == "a":
        raise OSError("busy")
    time.sleep(0.2)
    return "found"

def work(customer):
    try: code = look_up(customer)
    except OSError: code = "unknown"
    send(customer, code)

list(ThreadPoolExecutor(2).map(work, "ab"))
sys.exit(1)"""
    agent = agent_of(ag, START + work)
    ag.scripts_may_raise = True
    ag("exec", "--key", "k", "--", *agent, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "k", "--strict", "--", *agent, status=7)
    assert sorted(effects(ag)) == ["a", "b"]


def test_a_stopped_script_that_keeps_asking_is_ended_with_its_workers(ag):
    work = """
pool = ProcessPoolExecutor(2, FORKED)
list(pool.map(time.sleep, [0, 0]))
while True:
    try: sys.exit(send("a" if FIRST else "b", "code") or 1)
    except Exception: time.sleep(0.1)"""
    agent = agent_of(ag, START + work)
    ag("exec", "--key", "k", "--", *agent, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "k", "--strict", "--", *agent, status=7)
    assert effects(ag) == ["a"]


def test_a_job_that_is_past_its_steps_takes_no_answer_of_one_that_waits_for_a_place_in_the_pool(ag):
    agent = agent_of(
        ag,
        """
        import multiprocessing, time

        @step
        def look_up(who: str) -> None:
            time.sleep(0.2)

        @step
        def new_code() -> str:
            return os.urandom(4).hex()

        @step
        def send(who: str, code: str) -> None:
            print(who, code, flush=True)

        def work(who):
            look_up(who)
            if not (who == "a" and sys.argv[1] == "3"):
                code = new_code()
                if who == "c" or sys.argv[1] == "1":
                    send(who, code)

        with multiprocessing.get_context("fork").Pool(int(sys.argv[1])) as pool:
            pool.map(work, "abc", chunksize=1)
        sys.exit(sys.argv[1] == "3")
        """,
    )
    sent = (
        ag("exec", "--key", "k", "--", *agent, "3", status=1).out + ag("exec", "--run", "last", "--", *agent, "1").out
    )
    codes = dict(map(str.split, sent.splitlines()))
    assert (sorted(codes), len(set(codes.values())), len(sent.splitlines())) == (list("abc"), 3, 3)
