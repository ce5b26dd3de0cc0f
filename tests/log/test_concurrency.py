import fcntl
import json
import random
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from support.cli import ROOT, created, event, limited, ndjson, until

# Writes until it is refused or killed, and prints each result as the command would.
WRITER = """
import itertools, json, os, sys
from support.inprocess import call
for n in itertools.count():
    line = json.dumps({"type": "object.created", "payload": {"kind": "a", "data": [sys.argv[1], n]}}) + "\\n"
    done = call(os.environ["AG_DIR"], "emit-batch", "--run", os.environ["AG_RUN"], stdin=line * int(sys.argv[2]),
                status=None, AG_SYNC="full", AG_CHAIN="1")
    if done.status:
        sys.exit(done.status)
    os.write(1, done.out.encode())
"""


def writer(ag, name, batch_size):
    return ag.spawn("-c", WRITER, name, batch_size, program=(sys.executable,), env={"PYTHONPATH": str(ROOT / "tests")})


def test_64_writers_make_one_store(ag):
    with ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda _: ag("run-start"), range(64)))
    assert [done.err for done in runs] == [""] * 64
    assert {done.json["run"] for done in runs} == {row["run"] for row in ag("runs").lines}
    assert ag("stats").json["events"] == 64


def test_eight_writers_beside_forks_reads_and_ends(ag):
    ag.env["AG_CHAIN"] = "1"
    run = ag.env["AG_RUN"] = ag.start()
    writers = [writer(ag, f"w{n}", 1 + n % 3) for n in range(8)]
    firsts = [process.stdout.readline() for process in writers]

    def meddle(_):
        seen = ag.events()
        assert [item["seq"] for item in seen] == list(range(1, len(seen) + 1))
        fork = ag.fork(run, len(seen))
        assert ag.emit("object.created", {"kind": "a"}, "--run", fork).json["id"] == f"a#{len(seen)}"
        assert len(ag.objects("--run", fork)) == len(seen)
        ag("run-end", "--run", fork)

    with ThreadPoolExecutor(11) as pool:
        rests = [pool.submit(process.stdout.read) for process in writers]
        try:
            list(pool.map(meddle, range(6)))
        finally:
            ag("run-end")
    assert [process.wait() for process in writers] == [2] * 8
    receipts = [
        json.loads(line) for text in (*firsts, *(rest.result() for rest in rests)) for line in text.splitlines()
    ]
    stored = ag.events()
    assert sorted(seq for r in receipts for seq in range(r["first_seq"], r["last_seq"] + 1)) == [*range(2, len(stored))]
    assert [item["payload"]["id"] for item in stored[1:-1]] == [f"a#{n}" for n in range(1, len(stored) - 1)]
    assert stored[-1]["type"] == "run.ended"
    ag("verify", "--chain")


def test_a_killed_writer_loses_nothing_acknowledged_and_leaves_no_half_batch(ag, run):
    rng, size = random.Random(1), 150
    for n in range(20):
        process = writer(ag, f"w{n}", size)
        first = process.stdout.readline()
        time.sleep(rng.random() * 0.03)
        process.kill()
        acknowledged = json.loads((first + process.stdout.read()).splitlines()[-1])["last_seq"]
        last_seq = ag("runs").json["last_seq"]
        assert last_seq in (acknowledged, acknowledged + size)
    assert list(ag.objects()) == [f"a#{n}" for n in range(1, last_seq)]
    assert ag.sql("seg-000001.db", "PRAGMA integrity_check") == [("ok",)]


def test_a_batch_killed_while_it_holds_the_lock_leaves_nothing(ag, run):
    process = ag.spawn("emit-batch", env={"AG_CACHE_KB": "64"})
    process.stdin.write(ndjson([created("a")]).encode() * 100_000)
    process.stdin.close()
    wal = ag.store / "seg-000001.db-wal"
    until(lambda: wal.exists() and wal.stat().st_size > 200_000)
    process.kill()
    process.wait()
    assert ag.emit("object.created", {"kind": "a"}).json["id"] == "a#1"


def test_a_held_lock_is_exit_4_for_writers_and_nothing_to_readers(ag, run):
    with (ag.store / "ag-1.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ag.env["AG_BUSY_TIMEOUT_S"] = "0.1"
        assert ag.emit("goal.created", status=4).error["code"] == -32000
        ag("run-start", status=4)
        assert (len(ag("runs").lines), len(ag.events()), ag.objects()) == (1, 1, {})


def test_a_stalled_reader_does_not_pin_the_wal(ag, run):
    ag.batch(*[event("x.a", {"pad": "x" * 100})] * 9000)
    ag.spawn("events").stdout.readline()
    ag.emit("x.a")
    assert until(lambda: ag.sql("seg-000001.db", "PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0)


def test_a_full_disk_is_exit_5_and_the_store_stays_sound(ag, run):
    full = limited(resource.RLIMIT_FSIZE, 300_000)
    for count in (3000, 30_000):  # the second fills the spool
        lines = [created("a", {"pad": "x" * 200})] * count
        assert str(ag.store) in ag.batch(*lines, preexec_fn=full, status=5).message
    assert ag.emit("x.a").json["seq"] == 2
    ag("verify")
    ag("run-start", "--dir", "new", preexec_fn=limited(resource.RLIMIT_FSIZE, 20_000), status=5)
    ag("run-start", "--dir", "new")
