"""The jobs, each with its target."""

import json
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from beliefs import AT, sentence
from harness import COMMAND, PEERS, SHORT_TURNS, Bench, Cost, Store, in_turns, reported, timed, timed_quietly
from resuming import gateway, http, loops, shell_calls, snapshots, steps
from shared_log import postgres

_TICK = ("--type", "x.tick", "--payload", '{"i":1}')
_CLAIM = ("--type", "object.created", "--payload", '{"kind":"claim"}')


def start_up(bench: Bench) -> None:
    store = bench.filled(bench.events)
    store.time("graph", "--id", "claim#1")
    sides = {
        "One `emit`": partial(store.time, "emit", *_TICK),
        "One `fork`": partial(timed, *store.argv("fork", store.run, 5)),
        "One warm `graph --id`": partial(store.time, "graph", "--id", "claim#1"),
    }
    bare, *costs = in_turns(SHORT_TURNS, partial(timed, sys.executable, "-c", "pass"), *sides.values())
    for job, cost in zip(sides, costs, strict=True):
        bench.row(job, cost._replace(megabytes=0), "`python -c pass`", bare, most=2.5)


def served(bench: Bench) -> None:
    store = bench.filled(bench.events)
    call = partial(store.time, "call", "--name", "t", "--", "true")
    ours, theirs = in_turns(SHORT_TURNS, call, partial(store.time, "emit", *_TICK))
    bench.row("One served `call`", Cost(ours.seconds), "one `emit`", theirs, most=1.25)


def shell(bench: Bench) -> None:
    store = Store(bench.folder / "store")

    def loop(emit: str, count: int) -> Cost:
        script = f"""export AG_DIR=$1 AG_RUN=$2; source <("$0" shell)
        for ((i = 0; i < {count}; i++)); do {emit} --type x.tick --payload "{{\\"i\\":$i}}" || exit; done; ag_close"""
        return Cost(timed("bash", "-c", script, COMMAND, store.folder, store.run).seconds / count)

    ours, theirs = in_turns(bench.turns, partial(loop, "ag_emit", 1000), partial(loop, '"$0" emit', 40))
    bench.row("`ag_emit` in a loop of 1,000, start included", ours, "a process each", theirs, faster=15)


def ingest(bench: Bench) -> None:
    lines, printed, stores = bench.workload(bench.events), bench.folder / "events.ndjson", []

    def fill() -> Cost:
        stores.append(Store(bench.folder / "store"))
        return stores[-1].time("emit-batch", stdin=lines)

    theirs, bare, ours, reading, replaying = in_turns(
        bench.turns,
        lambda: timed(*PEERS, "eventsourcing_batch", bench.fresh_file(), stdin=lines),
        lambda: timed(*PEERS, "bare_inserts", Store(bench.folder / "bare").folder, stdin=lines),
        fill,
        lambda: stores[-1].time("events", stdout=printed),
        lambda: stores[-1].time("replay", "--strict", stdin=printed),
    )
    job = f"`emit-batch`, {bench.events:,} events: {ours.seconds / theirs.seconds:.2f} times eventsourcing"
    bench.row(job, ours, "bare inserts into our tables", bare, most=1.15)
    bench.row("`events`, the same", reading, "our ingest", ours, most=0.25)
    bench.row("`replay --strict`, the same", replaying, "our ingest", ours, most=1)


def check(bench: Bench) -> None:
    store, recording = bench.filled(bench.events), bench.folder / "recording.jsonl"
    store.time("export", stdout=recording)
    ours, theirs = in_turns(
        bench.turns,
        partial(timed_quietly, *store.argv("check", recording)),
        lambda: Store(bench.folder / "store").time("emit-batch", stdin=bench.workload(bench.events)),
    )
    bench.row(f"`check`, {bench.events:,} events", ours, "our ingest", theirs, most=4, megabytes=150)


def inspecting(bench: Bench) -> None:
    large, small = bench.filled(bench.events), bench.filled(10)
    for words in (["runs"], ["show"], ["calls", "--failed"]):
        ours, theirs = in_turns(SHORT_TURNS, *(partial(timed, *store.argv(*words)) for store in (large, small)))
        bench.row(f"`{' '.join(words)}`, on {bench.events:,} events", Cost(ours.seconds), "on 10", theirs, most=1.25)
    many, few, count = Store(bench.folder / "many"), Store(bench.folder / "few"), bench.events // 10
    timed(*PEERS, "start_runs", many.folder, count)
    timed(*PEERS, "start_runs", few.folder, 10)
    for words in (["runs", "--limit", "5"], ["show", "last"]):
        ours, theirs = in_turns(SHORT_TURNS, *(partial(timed, *store.argv(*words)) for store in (many, few)))
        bench.row(f"`{' '.join(words)}`, of {count:,} runs", Cost(ours.seconds), "of 10", theirs, most=1.25)


def _first_projection(store: Store) -> Cost:
    store.forget_graph()
    return store.time("graph", "--id", "claim#1")


def projection(bench: Bench) -> None:
    store, path = bench.filled(bench.events), bench.fresh_file()
    timed(*PEERS, "reference_fill", path, stdin=bench.workload(bench.events))
    ours, theirs = in_turns(
        bench.turns, partial(_first_projection, store), partial(timed, *PEERS, "reference_load", path)
    )
    bench.row(f"First projection of {bench.events:,}", ours, "the reference's load", theirs, faster=8)


def forking(bench: Bench) -> None:
    def what_if(store: Store, seq: int) -> Cost:
        started = time.perf_counter()
        fork = store.ask("fork", store.run, seq)["run"]
        store.ask("emit", "--run", fork, *_CLAIM)
        store.ask("graph", "--run", fork, "--id", "claim#1")
        store.ask("diff", store.run, fork)
        return Cost(time.perf_counter() - started)

    seq = bench.events * 99 // 100
    large, small = bench.filled(bench.events), bench.filled(10)
    for store in (large, small):
        store.time("graph", "--id", "claim#1")
    ours, theirs = in_turns(SHORT_TURNS, partial(what_if, large, seq), partial(what_if, small, 9))
    bench.row(f"Fork at {seq:,}, emit, look-up, diff", ours, "a run of 10", theirs, most=1.25)


def _add_behavior(store: Store, *pattern: str) -> None:
    store.ask("behavior-add", "--name", "b", "--on", "object.created", "--match", *pattern, "--", "true")


def react(bench: Bench) -> None:
    tasks = bench.folder / "tasks.ndjson"
    tasks.write_text((json.dumps({"type": "object.created", "payload": {"kind": "task"}}) + "\n") * 1000)

    def fire_all() -> Cost:
        store = Store(bench.folder / "store")
        store.time("emit-batch", stdin=tasks)
        _add_behavior(store, "(t:task)")
        return store.time("react", "--strict")

    ours, theirs = in_turns(bench.turns, fire_all, partial(reported, *PEERS, "spawn_loop", 1000, "true"))
    bench.row("`react`, 1,000 matches, body `true`", ours, "a bare loop that spawns it", theirs, most=3)

    def fire_functions() -> Cost:
        store, pack = Store(bench.folder / "store"), bench.folder / "notes"
        if not pack.exists():
            store.ask("pack-new", pack)
        store.time("pack-load", pack)
        store.time("emit-batch", stdin=notes)
        return store.time("react", "--strict")

    notes = bench.folder / "notes.ndjson"
    notes.write_text('{"type":"object.created","payload":{"kind":"note","data":{"text":"a"}}}\n' * 5000)
    (ours,) = in_turns(bench.turns, fire_functions)
    job = f"`react`, 5,000 matches, the function of `pack-new`: {5000 / ours.seconds:,.0f}/s"
    bench.row(job, ours, "1,000 a second", Cost(5.0), most=1)

    def fire_one(store: Store) -> Cost:
        store.time("emit", "--type", "object.created", "--payload", '{"kind":"claim","data":{"confidence":2}}')
        started = time.perf_counter()
        assert store.ask("react", "--run", store.run)["fired"] == 1
        return Cost(time.perf_counter() - started)

    stores = bench.filled(bench.events), bench.filled(10)
    for store in stores:
        _add_behavior(store, "(c:claim)", "--where", "c.data ->> 'confidence' > 1", "--absent", "c<-[:supports]-")
        store.time("react")
    ours, theirs = in_turns(SHORT_TURNS, *(partial(fire_one, store) for store in stores))
    bench.row(f"`react` after one event, on {bench.events:,}", ours, "a run of 10", theirs, most=1.5)


def recall(bench: Bench) -> None:
    store = bench.filled(bench.events)
    store.time("recall", "index")
    queries = {
        "a rare word": "1234",
        "a very common word": "market",
        "a question of common words": "Which memo on the market risk did the audit agent log as a source?",
    }
    sides = [partial(store.time, "recall", query) for query in queries.values()]
    emit, *costs = in_turns(SHORT_TURNS, partial(store.time, "emit", *_TICK), *sides)
    for name, cost in zip(queries, costs, strict=True):
        bench.row(f"One warm `recall`, {name}", cost._replace(megabytes=0), "one `emit`", emit, most=3)


def serve(bench: Bench) -> None:
    store, count = Store(bench.folder / "store"), 4000
    with (
        tempfile.TemporaryDirectory() as short,
        subprocess.Popen(store.argv("serve", "--socket", path := f"{short}/s"), stderr=subprocess.PIPE) as server,
    ):
        try:
            server.stderr.readline()
            theirs, *costs = in_turns(
                bench.turns,
                lambda: reported(*PEERS, "eventsourcing_singles", bench.fresh_file(), count).per(count),
                lambda: reported(*PEERS, "rpc_clients", path, store.run, 1, count).per(count),
                lambda: reported(*PEERS, "rpc_clients", path, store.run, 8, count).per(count),
            )
        finally:
            server.terminate()
    for clients, cost, target in zip(("1 client", "8 clients"), costs, (0.6, 1.25), strict=True):
        job = f"`serve`, durable emits, {clients}: {1 / cost.seconds:,.0f}/s"
        bench.row(job, cost, "eventsourcing in-process", theirs, faster=target)


def scale(bench: Bench) -> None:
    stores: dict[int, Store] = {}

    def fill(count: int) -> Cost:
        stores[count] = Store(bench.folder / f"store-{count}")
        return stores[count].time("emit-batch", stdin=bench.workload(count))

    commands = {
        "ingest": fill,
        "read": lambda count: stores[count].time("events"),
        "project": lambda count: _first_projection(stores[count]),
        "verify": lambda count: stores[count].time("verify"),
        "export": lambda count: stores[count].time("export", stdout=bench.folder / f"{count}.jsonl"),
        "import": lambda count: timed(*Store(bench.folder / "store").argv("import", bench.folder / f"{count}.jsonl")),
    }
    for name, step in commands.items():
        large, small = in_turns(min(bench.turns, 3), partial(step, 10 * bench.events), partial(step, bench.events))
        bench.row(f"{10 * bench.events:,} events: {name}", large, f"{bench.events:,}", small, most=12, megabytes=150)


def upkeep(bench: Bench) -> None:
    store, backup = bench.filled(bench.events), bench.folder / "backup"
    store.time("graph", "--id", "claim#1")
    small = store.ask("run-start")["run"]
    commands = {
        "report": ("--run", store.run, "-o", bench.folder / "report.html"),
        "verify": ("--all",),
        "backup": (backup,),
        "restore": (backup, "--force"),
        "purge": ("--run", small),
    }
    for name, words in commands.items():
        bench.figure(f"`{name}`, once, in a store of {bench.events:,} events", timed_quietly(*store.argv(name, *words)))


def beliefs(bench: Bench) -> None:
    chance = random.Random(1)

    def filled(count: int) -> Store:
        store, lines = Store(bench.folder / f"beliefs-{count}"), bench.folder / "beliefs.ndjson"
        timed(sys.executable, Path(__file__).with_name("beliefs.py"), count, stdout=lines)
        timed("env", "AG_ALLOW_EXPLICIT_ID=1", *store.argv("emit-batch", "--run", store.run), stdin=lines)
        store.time("pack-load", "beliefs")
        observe(store, 1)  # it builds the projection
        return store

    def observe(store: Store, count: int) -> Cost:
        text = ". ".join(sentence(chance) for _ in range(count))
        return timed(*store.argv("beliefs", "observe", "--run", store.run, "--at", AT, text))

    stores = filled(size := bench.events // 2), filled(500)
    # The second is few enough to leave the small run small, and shows the work that starting Python hides.
    for job, count, turns in (("One `beliefs observe`", 1, 9), ("The same, of 40 statements", 40, 3)):
        ours, theirs = in_turns(turns, *(partial(observe, store, count) for store in stores))
        bench.row(f"{job}, at {size:,} beliefs", ours, "at 500", theirs, most=2)


_OF_AGENTS = (steps, gateway, loops, http, snapshots, served, shell_calls, check, inspecting)
_OF_THE_LOG = (start_up, shell, ingest, projection, forking, react, recall, beliefs, serve, postgres, scale, upkeep)
JOBS = {job.__name__: job for job in (*_OF_AGENTS, *_OF_THE_LOG)}
