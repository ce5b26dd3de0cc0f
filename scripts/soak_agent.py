"""The soak test's agent with workers: threads, forked processes and tasks that make identical requests, and a race.

It notes in the file EFFECTS each code that a worker is given, and each one that is sent, which must happen once.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed

from activegraph_cli import step, step_id

THREADS, FORKED, TASKS = ([f"{kind}-{n}" for n in range(3)] for kind in ("thread", "forked", "task"))
RECIPIENTS = [*THREADS, *FORKED, *TASKS, "shop"]


def note(what, who, *more):
    with open(os.environ["EFFECTS"], "a") as effects:
        effects.write(" ".join([what, f"{os.environ['JOB']}-{who}", *more]) + "\n")


@step(once=False)
def new_code() -> str:
    time.sleep(0.01)
    return os.urandom(6).hex()


@step
def send(who: str, code: str) -> None:
    time.sleep(0.01)
    note("sent", who, code, step_id())
    time.sleep(0.01)


@step(once=False)
def quote(shop: str) -> str:
    time.sleep(0.1 if shop == "slow" else 0.01)
    return shop


@step(once=False)
async def new_code_in_task() -> str:
    await asyncio.sleep(0.01)
    return os.urandom(6).hex()


@step
async def send_in_task(who: str, code: str) -> None:
    await asyncio.sleep(0.01)
    note("sent", who, code, step_id())
    await asyncio.sleep(0.01)


def work(who):
    code = new_code()
    note("given", who, code)
    send(who, code)


async def work_in_task(who):
    code = await new_code_in_task()
    note("given", who, code)
    await send_in_task(who, code)


async def work_in_tasks():
    await asyncio.gather(*map(work_in_task, TASKS))


def main():
    with open(os.environ["PID_FILE"], "w") as file:
        file.write(str(os.getpid()))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, THREADS))
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        list(pool.map(work, FORKED))
    asyncio.run(work_in_tasks())
    with ThreadPoolExecutor(2) as pool:
        send("shop", next(as_completed([pool.submit(quote, shop) for shop in ("slow", "quick")])).result())


if __name__ == "__main__":
    main()
