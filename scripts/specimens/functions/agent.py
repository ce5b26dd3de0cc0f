"""Python steps of each kind. The last but one runs another step before its own effect."""

import asyncio
import os
import subprocess
from dataclasses import dataclass

from activegraph_cli import step, step_id


@dataclass
class Seat:
    row: int
    letters: tuple[str, ...]


class SoldOutError(Exception):
    pass


def effect(name):
    return subprocess.check_output(["sh", "effect.sh", name], env=os.environ | {"AG_STEP": step_id()}, text=True)


@step(key="the-key")
def keyed(pid: int) -> str:
    return effect("keyed")


@step(key=lambda order, pid: order)
def keyed_by_order(order: str, pid: int) -> str:
    return effect("keyed-by-order")


@step
def reserve(wanted: Seat, price: float = 9.5) -> Seat:
    effect("reserve")
    return Seat(wanted.row + 1, wanted.letters)


@step
def upgrade() -> None:
    effect("upgrade")
    raise SoldOutError("no seats in first class")


@step
def summarise(text: str, lines: list[dict]) -> str:
    return effect("summarise") + text.upper()


@step
async def awaited(name: str) -> str:
    return effect(name)


class Shop:
    @step
    def open(self, name: str) -> str:
        return effect(name)


@step
def inner(name: str) -> str:
    return effect(name)


@step
def outer(name: str) -> str:
    return inner(f"inside-{name}") + effect(name)


print(keyed(os.getpid()), keyed_by_order("A1", os.getpid()))
print(reserve(Seat(11, ("A", "B"))))
try:
    upgrade()
except SoldOutError as error:
    print(repr(error))
print(summarise("a long text, é. " * 30, [{"line": n, "of": "a long list"} for n in range(40)]))
print(asyncio.run(awaited("awaited")), Shop().open("method"))
print(outer("first"), outer("second"), inner("last"))
