"""After one flipped bit, a resume does what it would have done, or reports the damage before it does anything."""

import collections
import os
import random
import shutil

import pytest
from support.scale import sized
from support.stores import CATALOG, segment

from activegraph_cli.db.database import Database

SEGMENT = segment(1)
PAY = ("call", "--name", "pay", "--once", "--", "sh", "-c", "echo paid >>ledger; echo receipt")
SCRIPT = """
set -e
active-graph emit --type object.created --payload '{"kind":"bill","data":{"amount":"EUR100"}}'
active-graph call --name pay --once -- sh -c 'echo paid >>ledger; active-graph emit --type x.paid --payload {}'
active-graph call --name mail --once -- sh -c 'echo mailed >>ledger; echo sent' "$(cat day)"
active-graph call --name list -- sh -c 'echo listed >>ledger; seq 300'
test -e go
active-graph call --name close --once -- sh -c 'echo closed >>ledger'
"""
RESUME = ("exec", "--key", "bill-7", "--", "sh", "script.sh")
# A damaged file, and a changed schema.
REPORTED = (5, 65)


@pytest.fixture
def half_done(ag):
    """A run that has paid and mailed, between two others. Its next attempt needs the mask that is in its notes."""
    (ag.cwd / "script.sh").write_text(SCRIPT)
    (ag.cwd / "day").write_text("day-1")
    ag("exec", "--key", "bill-6", "--", "active-graph", "call", "--name", "pay", "--", "true")
    ag("exec", "--mask", "day-[0-9]", *RESUME[1:], status=1)
    run = ag("runs").lines[-1]["run"]
    ag.emit("x.other", {}, "--run", ag.start())
    (ag.cwd / "day").write_text("day-2")
    (ag.cwd / "go").touch()
    (ag.cwd / "ledger").unlink()
    return run


def ledger(ag):
    path = ag.cwd / "ledger"
    lines = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def flip(path, place, bit=0):
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << bit
    path.write_bytes(data)


def pages_of(path):
    """Where the first page of each table and index lies in a file. In a small store that is all of it."""
    with Database(str(path)) as database:
        size = database.value("PRAGMA page_size")
        roots = database.rows("SELECT name, rootpage FROM sqlite_schema WHERE rootpage")
    return {name: range((page - 1) * size, page * size) for name, page in [("sqlite_schema", 1), *roots]}


def flip_in(ag, name, table, text, offset=-1):
    """Flip the lowest bit of one byte of a text, wherever a table or an index holds it last."""
    page = pages_of(ag.store / name)[table]
    start = (ag.store / name).read_bytes().index(text, page.start, page.stop)
    flip(ag.store / name, start + offset % len(text))


def places_in_use(store):
    """By file and b-tree, the places of the bytes that are not empty room."""
    found = {}
    for name in (CATALOG, SEGMENT):
        data = (store / name).read_bytes()
        for table, page in pages_of(store / name).items():
            found[name, table] = [place for place in page if any(data[max(place - 3, page.start) : place + 1])]
    return found


def test_no_flipped_bit_changes_what_a_resume_does(ag, half_done):
    sound = shutil.copytree(ag.store, ag.cwd / "sound")
    places = places_in_use(ag.store)
    right = (0, ag(*RESUME).out, ledger(ag), len(ag("events", "--run", half_done).lines))
    assert right[2] == ["closed"]
    # The root gives the small indexes their share, beside the long texts.
    weights = [len(found) ** 0.5 * (1 + 3 * (table in ("run_events", "runs"))) for (_, table), found in places.items()]
    verdicts, silent = collections.Counter(), []
    for seed in range(int(os.environ.get("FLIP_SEEDS", sized(12, 300)))):
        rng = random.Random(seed)
        ((name, table),) = rng.choices(list(places), weights)
        place, bit = rng.choice(places[name, table]), rng.randrange(8)
        shutil.rmtree(ag.store)
        flip(shutil.copytree(sound, ag.store) / name, place, bit)
        resumed, effects = ag(*RESUME, status=None), ledger(ag)
        if resumed.status in REPORTED and not effects:
            verdicts["reported"] += 1
        elif (resumed.out, effects) == right[1:3] and resumed.status in REPORTED:
            verdicts["reported by a new write"] += 1
        elif (resumed.status, resumed.out, effects) == right[:3] and last_seq(ag, half_done) == right[3]:
            verdicts["harmless"] += 1
        else:
            around = (sound / name).read_bytes()[place - 8 : place + 8]
            silent.append((seed, table, place, bit, around, resumed.status, effects, resumed.err[-200:]))
    print(dict(verdicts), len(silent), "silent", *silent, sep="\n")
    assert not silent


def last_seq(ag, run):
    return len(ag("events", "--run", run, status=None).lines)
