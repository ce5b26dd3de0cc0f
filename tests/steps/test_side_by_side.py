"""Steps that ran side by side are served in their recorded order, and each worker gets its own answers."""

import pytest
from support.agents import ran, script
from support.python_steps import agent_of, thrice
from support.recorded import edit, effects, exported

CODES = """
import multiprocessing, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

@step
def new_code() -> str:
    time.sleep(0.2)
    return os.urandom(4).hex()

@step
def send(customer: str, code: str) -> None:
    effect(customer, code)

# The first attempt has them arrive in one order, and all later ones in the other.
DELAYS = dict(zip("abcd", (0, 0.02, 0.04, 0.06)[:: 1 if "DIE" in os.environ else -1]))

def work(customer):
    time.sleep(DELAYS[customer])
    send(customer, code := new_code())
    return code
"""
RACE = """
@step(once=False)
async def offer(shop: str, seconds: float) -> str:
    await asyncio.sleep(seconds)
    return shop

@step
async def buy(shop: str) -> None:
    effect("bought from", shop)

async def main():
    tasks = [asyncio.create_task(offer("slow", 0.6)), asyncio.create_task(offer("quick", 0.1))]
    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    LOSERS
    await buy(done.pop().result())

asyncio.run(main())
"""


@pytest.mark.parametrize(
    "pool",
    [
        "ThreadPoolExecutor(4)",
        "ProcessPoolExecutor(4, multiprocessing.get_context('fork'))",
        "multiprocessing.get_context('fork').Pool(4)",
    ],
)
def test_workers_that_make_one_request_keep_their_own_answers(ag, pool):
    thrice(ag, f"{CODES}\nwith {pool} as pool:\n    print(list(pool.map(work, 'abcd')))")
    assert len(effects(ag)) == 4


def test_tasks_that_never_overlapped_keep_their_own_answers(ag):
    thrice(
        ag,
        """
        @step
        async def new_code() -> str:
            return os.urandom(4).hex()

        async def work(customer):
            await asyncio.sleep(0.3 * ((customer == "ann") == ("DIE" in os.environ)))
            return await new_code()

        async def main():
            print(await asyncio.gather(work("ann"), work("bob")))

        asyncio.run(main())
        """,
    )


def test_a_worker_that_had_not_come_to_the_request_does_not_take_anothers_answer(ag):
    agent = agent_of(
        ag,
        CODES
        + """
def late(customer):
    if "DIE" in os.environ and customer == "d":
        while not os.path.exists("effects") or len(open("effects").readlines()) < 3:
            time.sleep(0.01)
        time.sleep(0.5)
        os.kill(os.getpid(), 9)
    return work(customer)

list(ThreadPoolExecutor(4).map(late, "abcd"))
""",
    )
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    ag("exec", "--key", "k", "--", *agent)
    assert sorted(line[0] for line in effects(ag)) == list("abcd")


def test_workers_that_cannot_be_told_apart_stop_before_an_effect_is_repeated(ag):
    agent = agent_of(
        ag,
        CODES
        + """
def hidden(customers):
    time.sleep(5 * DELAYS[customers[0]])
    send(customers[0], new_code())

threads = [threading.Thread(name='worker', target=hidden, args=([customer],)) for customer in "ab"]
[thread.start() for thread in threads], [thread.join() for thread in threads]
sys.exit(1)
""",
    )
    ag.scripts_may_raise = True
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=1)
    assert "swapped their answers" in ag("exec", "--key", "k", "--", *agent, status=7).error["hint"]
    assert len(effects(ag)) == 2


@pytest.mark.parametrize("losers", ["pass", "[task.cancel() for task in losers]", "await asyncio.wait(losers)"])
def test_a_race_has_the_same_winner(ag, losers):
    thrice(ag, RACE.replace("LOSERS", losers))
    assert effects(ag) == ["bought from quick"]


def test_a_loser_that_was_killed_does_not_win_when_it_runs_again(ag):
    race = RACE.replace("LOSERS", "pass").replace("sleep(seconds)", "sleep(seconds * 5 * ('DIE' in os.environ))")
    agent = agent_of(ag, race.replace("result())", "result())\n    'DIE' in os.environ and os.kill(os.getpid(), 9)"))
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    ag("exec", "--key", "k", "--", *agent)
    assert effects(ag) == ["bought from quick"]


def test_a_race_of_commands_has_the_same_winner(ag):
    agent = """offer() { active-graph call --name offer -- sh -c "sleep $2; echo $1" >> offers; }
    rm -f offers; offer slow 1 & offer quick 0.1 & wait; ask "buy-$(head -1 offers)"; test -e go"""
    for status in (1, 1):
        ag("exec", "--key", "k", *script(agent), status=status)
    assert ran(ag) == ["buy-quick"]


def test_the_items_of_xargs_keep_their_own_answers(ag):
    item = """sleep 0.$(($1 * $WAY + 4))
    code=$(active-graph call --name code -- sh -c 'sleep 0.5; echo $$'); ask $1-$code"""
    (ag.cwd / "item").write_text(item)
    agent = script("seq 3 | xargs -n1 -P3 bash item; test -e go")
    ag("exec", "--key", "k", *agent, env={"WAY": "1"}, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "k", *agent, env={"WAY": "-1"})
    assert ag("check", "--write", exported(ag), *agent, env={"WAY": "-1"}).json["ok"]
    assert len(ran(ag)) == 3


def test_no_step_waits_for_ever_for_one_that_is_gone(ag):
    agent = agent_of(
        ag,
        """
        @step
        async def work(n: int) -> int:
            await asyncio.sleep(0.3 - n / 100)
            return n

        async def main():
            print(await asyncio.gather(*map(work, range(20))))

        asyncio.run(main())
        sys.exit(1)
        """,
    )
    ag("exec", "--key", "k", "--", *agent, status=1)
    edit(ag, "range(20)", "range(2)")
    assert ag("exec", "--key", "k", "--", *agent, status=1).out == "[0, 1]\n"


def test_more_tasks_may_wait_than_a_pool_has_threads(ag):
    thrice(
        ag,
        """
        @step
        async def work(n: int) -> int:
            arrived[0].set_result(None) if n == 599 else await arrived[0]
            return n

        async def main():
            arrived.append(asyncio.Future())
            print([await task for task in asyncio.as_completed([asyncio.create_task(work(n)) for n in range(600)])])

        arrived = []
        asyncio.run(main())
        """,
    )


@pytest.mark.parametrize("work", ["new_code", "lambda: new_code()"])
def test_work_that_a_pool_was_given_without_arguments_keeps_its_answer(ag, work):
    handed_out = f"""
with ThreadPoolExecutor(8) as pool:
    futures = [pool.submit({work}) for _ in range(24)]
for n, future in enumerate(futures):
    send(str(n), future.result())"""
    thrice(ag, CODES + handed_out)
    assert len(effects(ag)) == 24


def test_a_worker_that_takes_over_anothers_killed_try_keeps_that_answer_in_a_check(ag):
    taking_over = """
@step(once=False)
def slow_code() -> str:
    if "DIE" in os.environ: os.kill(os.getpid(), 9)
    time.sleep(0.4)
    return os.urandom(4).hex()

def late(customer):
    time.sleep(3 * DELAYS[customer])
    send(customer, slow_code())

with ThreadPoolExecutor(2) as pool:
    list(pool.map(late, "ad"))"""
    agent = agent_of(ag, CODES + taking_over)
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    ag("exec", "--key", "k", "--", *agent)
    assert ag("check", exported(ag), "--", "env", "DIE=1", *agent).json["ok"]


AHEAD = """
FIRST = "DIE" in os.environ
@step
async def code_later() -> str:
    return os.urandom(4).hex()

def delay_of(customer):
    return 0 if (customer == "a") == FIRST else 0.8

def ahead(customer):
    time.sleep(delay_of(customer))
    send(customer, new_code())
    if FIRST: os.kill(os.getpid(), 9)

async def task_ahead(customer):
    await asyncio.sleep(delay_of(customer))
    send(customer, await code_later())
    if FIRST: os.kill(os.getpid(), 9)

async def gathered():
    await asyncio.gather(*map(task_ahead, "ab"))
"""


@pytest.mark.parametrize("workers", ["list(ThreadPoolExecutor(2).map(ahead, 'ab'))", "asyncio.run(gathered())"])
def test_the_only_worker_that_had_taken_steps_keeps_its_answers(ag, workers):
    agent = agent_of(ag, CODES + AHEAD + workers)
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    ag("exec", "--key", "k", "--", *agent)
    assert [line[0] for line in effects(ag)] == ["a", "b"]
    assert ag("check", exported(ag), "--", *agent).json["ok"]


def test_if_that_worker_cannot_be_known_the_resume_stops_before_its_effect_is_repeated(ag):
    from_a_queue = """
def drain(customers):
    customer = customers.pop()
    time.sleep(delay_of(customer))
    send(customer, new_code())
    if FIRST: os.kill(os.getpid(), 9)
list(ThreadPoolExecutor(2).map(drain, [["a"], ["b"]]))"""
    agent = agent_of(ag, CODES + AHEAD + from_a_queue)
    ag("exec", "--key", "k", "--", *agent, env={"DIE": "1"}, status=137)
    ag.scripts_may_raise = True
    ag("exec", "--key", "k", "--", *agent, status=7)
    assert len(effects(ag)) == 1
