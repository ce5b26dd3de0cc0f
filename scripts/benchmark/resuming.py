"""The jobs of a script under `exec`: steps, the gateway, snapshots, and calls from the shell library."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from agents import UNFINISHED
from harness import COMMAND, PEERS, SHORT_TURNS, Bench, Cost, Store, in_turns, reported, timed, timed_quietly

_AGENTS = [sys.executable, str(Path(__file__).with_name("agents.py"))]


def _under_exec(store: Store, *words: object) -> tuple[Cost, Cost]:
    """What the script reports, and the time of the whole command."""
    started = time.perf_counter()
    done = subprocess.run(store.argv("exec", "--key", "k", *words), capture_output=True, check=False)
    assert done.returncode == UNFINISHED, done.stderr
    return Cost(float(done.stdout)), Cost(time.perf_counter() - started)


@contextmanager
def _provider() -> Iterator[None]:
    with subprocess.Popen([*_AGENTS, "provider"], stdout=subprocess.PIPE, text=True) as provider:
        try:
            with patch.dict(os.environ, OPENAI_BASE_URL=f"http://127.0.0.1:{provider.stdout.readline().strip()}/v1"):
                yield
        finally:
            provider.terminate()


def steps(bench: Bench) -> None:
    count, stores, made = 5000, [], []

    def make() -> Cost:
        stores.append(Store(bench.folder / "store"))
        made.append(_under_exec(stores[-1], "--", *_AGENTS, "steps", count))
        return made[-1][0].per(count)

    theirs, ours, whole, resumed = in_turns(
        bench.turns,
        lambda: reported(*PEERS, "dbos_steps", bench.fresh_file(), 1000).per(1000),
        make,
        lambda: made[-1][1],
        lambda: _under_exec(stores[-1], "--", *_AGENTS, "steps", count)[1],
    )
    bench.row("A durable `step`", ours, "a DBOS step", theirs, faster=3)
    bench.row(f"A resume of {count:,} steps, all served, start included", resumed, "making them", whole, faster=3)


def gateway(bench: Bench) -> None:
    stores = []

    def through(size: tuple[int, ...], is_new: bool) -> Cost:
        if is_new:
            stores.append(Store(bench.folder / "store"))
        return _under_exec(stores[-1], "--", *_AGENTS, "turns", *size)[0]

    def added(*size: int) -> list[Cost]:
        """What it adds to a turn that is made, the whole time of one that is served, and that of an emit."""
        direct, made, served, emit = in_turns(
            bench.turns,
            partial(reported, *_AGENTS, "turns", *size[:2]),
            partial(through, size, is_new=True),
            partial(through, size, is_new=False),
            lambda: reported(*_AGENTS, "emits", bench.folder / "emits", 1000).per(1000),
        )
        return [Cost(made.seconds - direct.seconds), served, emit]

    with _provider():
        (*usual, emit), large, late = added(100, 40), added(1000, 40), added(100, 40, 1000)
        _gateway_start(bench)
    for how, most, ours, tenfold, later in zip(("made", "served"), (7.6, 4.4), usual, large, late, strict=False):
        bench.row(f"What the gateway adds to a turn of 100 KB, {how}", ours, "one `Store.emit`", emit, most=most)
        bench.row(f"To one of 1 MB, {how}", tenfold, "100 KB", ours, most=10)
        bench.row(f"To one of 100 KB after 1,000 turns, {how}", later, "at the start", ours, most=1.25)


def _gateway_start(bench: Bench) -> None:
    store = Store(bench.folder / "store")
    bare, plain, ours = in_turns(
        SHORT_TURNS,
        partial(timed, sys.executable, "-c", "pass"),
        partial(timed_quietly, *store.argv("exec", "--no-gateway", "--", sys.executable, "-c", "pass")),
        partial(timed_quietly, *store.argv("exec", "--", sys.executable, "-c", "pass")),
    )
    bench.row("What the gateway adds to a script", Cost(ours.seconds - plain.seconds), "`python -c pass`", bare, most=3)


def loops(bench: Bench) -> None:
    stores = []

    def loop(count: int, *options: str) -> Cost:
        if not options:
            stores.append(Store(bench.folder / "store"))
        return _under_exec(stores[-1], "--no-files", *options, "--", *_AGENTS, "own_tools", count)[1]

    with _provider():
        for count in (30, 300):
            made, skipped = in_turns(bench.turns, partial(loop, count), partial(loop, count, "--continue"))
            bench.row(f"`--continue` past {count} turns, start included", skipped, "making them", made, most=1)


def http(bench: Bench) -> None:
    stores = []

    def through(url: str, is_new: bool) -> Cost:
        if is_new:
            stores.append(Store(bench.folder / "store"))
        return _under_exec(stores[-1], "--http", url.partition("//")[2], "--", *_AGENTS, "posts", url, 200)[0]

    with _provider():
        url = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
        direct, made, served, emit = in_turns(
            bench.turns,
            partial(reported, *_AGENTS, "posts", url, 200),
            partial(through, url, is_new=True),
            partial(through, url, is_new=False),
            lambda: reported(*_AGENTS, "emits", bench.folder / "emits", 1000).per(1000),
        )
    bench.row("What `--http` adds to a POST", Cost(made.seconds - direct.seconds), "one `Store.emit`", emit, most=10)
    bench.row("A POST that is served", served, "one `Store.emit`", emit, most=10)


def snapshots(bench: Bench) -> None:
    count = 5000

    def filled(root: Path) -> Path:
        for n in range(count):
            (folder := root / f"package{n // 500}" / f"module{n // 20}").mkdir(parents=True, exist_ok=True)
            (folder / f"file{n}.py").write_text(f"value = {n}\n" * 300)
        return root

    def turn(root: Path, turns: int, *options: object) -> Cost:
        with chdir(root):
            return _under_exec(Store(bench.folder / "store"), *options, "--", *_AGENTS, "turns", 1, turns, 0, "sh")[0]

    repository = filled(bench.folder / "repository")
    commit = "git init -q && git add . && git -c user.name=bench -c user.email=bench@localhost commit -qm files"
    subprocess.run(commit, shell=True, cwd=repository, check=True)
    # Not in the folder that is measured, which may lie in a work tree.
    with _provider(), TemporaryDirectory() as outside:
        for where, root in (("in git", repository), ("outside git", filled(Path(outside)))):
            sides = [
                partial(turn, root, turns, *options)
                for turns in (20, 1)
                for options in (["--files", "."], ["--no-files"])
            ]
            later, plain, first, plain_first = (cost.seconds for cost in in_turns(bench.turns, *sides))
            job = f"What a snapshot of {count:,} unchanged files adds to a turn, {where}"
            bench.row(job, Cost(later - plain), "the bound", Cost(0.1), most=1)
            bench.figure(f"The first one, {where}", Cost(first - plain_first))


def shell_calls(bench: Bench) -> None:
    store, count = Store(bench.folder / "store"), 200

    def loop(call: str) -> Cost:
        script = f"""source <("$0" shell); ag_open; TIMEFORMAT=%R
        {{ time for ((i = 0; i < {count}; i++)); do {call} --name t -- echo $i >/dev/null || exit; done; }} 2>&1
        ag_close; exit {UNFINISHED}"""
        return _under_exec(store, "--", "bash", "-c", script, COMMAND)[0].per(count)

    loop('"$0" call')
    ours, theirs = in_turns(min(bench.turns, 3), partial(loop, "ag_call"), partial(loop, '"$0" call'))
    bench.row("A served `ag_call`", ours, "a process each", theirs, faster=8)
