"""After one flipped bit, a resume does what it would have done, or reports the damage before it does anything."""

import collections
import json
import os
import random
import shutil
import sys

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
AGENT = """
import subprocess
from activegraph_cli import step

subprocess.run(["active-graph", "emit", "--type", "x.bill", "--payload", '{"amount":"EUR100"}'], check=True)
step(name="cities")(lambda: "Oslo " * 300)()
raise SystemExit(1)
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
    """Flip the lowest bit of one byte of a text, at its first place in the page of a table or an index."""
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


@pytest.mark.parametrize(
    ("name", "table", "text", "offset", "said"),
    [
        (SEGMENT, "run_events", b"EUR100", -1, "seq 2 breaks the hash chain"),
        (SEGMENT, "run_events", b"sent\\n", 0, "seq 7 does not match its hash"),
        (SEGMENT, "run_events", b"in_call", -1, "seq 4 does not match the checksum"),
        (SEGMENT, "run_events", b"step:", 0, "seq 4 is not as the store's indexes list it"),
        (SEGMENT, "idx_re_idem", b"step:", -1, "seq 2 is not as the store's indexes list it"),
        (SEGMENT, "blobs", b"299", -1, "does not match its hash"),
        (CATALOG, "runs", b"bill-7", 0, "can no longer be found by its key"),
        (CATALOG, "config", b"day-[0-9]", 0, "its notes do not match"),
        (CATALOG, "config", b"~notes:2", 1, "lost the notes"),
    ],
)
def test_a_resume_and_verify_name_the_damage(ag, half_done, name, table, text, offset, said):
    flip_in(ag, name, table, text, offset)
    message = ag(*RESUME, status=5).message
    assert (said in message, half_done in message, ledger(ag)) == (True, True, []), message
    ag("verify", "--all", status=1)


@pytest.mark.parametrize(("name", "table"), [(SEGMENT, "run_events"), (CATALOG, "runs")])
def test_a_page_that_has_lost_its_last_rows_is_not_taken_for_a_shorter_history(ag, name, table):
    ag("exec", "--key", "k", "--", "sh", "-c", '"$@"; false', "-", "active-graph", *PAY, status=1)
    # The fifth byte of a page is the low one of its number of rows, which is 3 for the events and 1 for the runs.
    flip(ag.store / name, pages_of(ag.store / name)[table][4], bit=int(name == SEGMENT))
    ag("exec", "--key", "k", "--", "active-graph", *PAY, status=5)
    assert ledger(ag) == ["paid"]


def killed_after_paying(ag):
    """The arguments of an `exec` that has been killed, so that its commits are still in the WALs."""
    script = '"$@" && { test -e go || kill -9 $PPID; }'
    line = ("exec", "--key", "k", "--", "sh", "-c", script, "-", "active-graph", *PAY)
    ag(*line, status=-9)
    (ag.cwd / "go").touch()
    return line


@pytest.mark.parametrize(("name", "text"), [(SEGMENT, b"ledger"), (CATALOG, b"key:k"), (CATALOG, b"~notes:")])
def test_commits_that_a_damaged_wal_has_dropped_are_missed(ag, name, text):
    line, wal = killed_after_paying(ag), ag.store / f"{name}-wal"
    flip(wal, wal.read_bytes().index(text))
    for _ in range(2):
        assert "is damaged" in ag(*line, status=5).message
    assert ledger(ag) == ["paid"]


def test_a_killed_attempt_says_nothing_of_a_store_that_was_restored(ag):
    ag("exec", "--key", "k", "--", "./missing", status=127)
    ag("backup", "kept")
    line = killed_after_paying(ag)
    ag("restore", "--force", "kept")
    ag(*line)
    assert ledger(ag) == ["paid", "paid"]


@pytest.mark.parametrize(
    ("table", "text", "status"),
    [
        ("run_events", b"exit\x130", 5),
        ("run_events", b"Gcall", 5),
        ("idx_re_reqhash", None, 0),
        ("idx_re_idem", None, 0),
    ],
)
def test_a_lone_call_is_not_made_again(ag, run, table, text, status):
    ag(*PAY)
    if text:
        flip_in(ag, SEGMENT, table, text)
    else:
        flip(ag.store / SEGMENT, pages_of(ag.store / SEGMENT)[table][-12])
    assert (ag(*PAY, status=status).out, ledger(ag)) == ("" if status else "receipt\n", ["paid"])


def test_a_firing_does_not_make_a_call_again(ag, run):
    ag(
        "behavior-add",
        "--name",
        "b",
        "--on",
        "x.due",
        "--",
        "sh",
        "-c",
        '"$@" >&2; test -e go',
        "-",
        "active-graph",
        *PAY,
    )
    ag.emit("x.due")
    ag("react", status=None)
    flip_in(ag, SEGMENT, "run_events", b"exit\x130")
    (ag.cwd / "go").touch()
    assert "does not match its hash" in ag("react", "--retry-failed", status=5).message
    assert ledger(ag) == ["paid"]


@pytest.mark.usefixtures("on_each")
def test_the_runs_of_exec_and_their_forks_are_chained_unless_that_is_turned_off(ag):
    for chain, status in (("", 0), ("0", 1)):
        ag("exec", "--", "active-graph", *PAY, env={"AG_CHAIN": chain})
        run = ag("runs").lines[-1]["run"]
        ag.emit("x.a", {}, "--run", fork := ag.fork(run, 3))
        ag("verify", "--chain", "--run", run, status=status)
        ag("verify", "--chain", "--run", fork, status=status)
    assert "~sum" not in ag("events", "--run", run).out + ag("export", "--run", run).out


@pytest.mark.parametrize("backend", ["sqlite", pytest.param("postgresql", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("chain", "column", "old", "new", "kind"),
    [
        ("", "payload", "EUR100", "EUR900", "chain"),
        ("", "ctx", '"call"', '"ball"', "ctx"),
        ("0", "payload", "Oslo", "Osln", "value"),
    ],
)
def test_verify_and_a_resume_name_the_run_and_the_seq(ag, request, backend, chain, column, old, new, kind):
    if backend == "postgresql":
        ag.env["AG_URL"] = request.getfixturevalue("postgres").new_store()
    (ag.cwd / "agent.py").write_text(AGENT)
    line = ("exec", "--key", "k", "--", sys.executable, "agent.py")
    ag(*line, status=1, env={"AG_CHAIN": chain})
    run = ag("runs").json["run"]
    seq = next(event["seq"] for event in ag.events("--run", run) if old in json.dumps(event[column]))
    if backend == "sqlite":
        ag.sql(
            SEGMENT,
            f"UPDATE run_events SET {column} = jsonb(replace(json({column}), ?, ?)) WHERE seq = {seq}",
            old,
            new,
        )
    else:
        import psycopg

        with psycopg.connect(ag.env["AG_URL"]) as connection:
            connection.execute(
                f"UPDATE ag_events SET {column} = replace({column}, %s, %s) WHERE seq = {seq}", (old, new)
            )
    assert ag("verify", "--run", run, status=1).json["first_bad"] == {"seq": seq, "kind": kind}
    (problem,) = ag("verify", "--all", status=1).json["problems"]
    assert (problem["run"], problem["seq"], problem["kind"]) == (run, seq, kind)
    assert f"run {run} is damaged: seq {seq} " in ag(*line, status=5).message


def test_a_request_that_was_stored_without_a_checksum_must_keep_its_mark(ag, half_done):
    ag.sql(SEGMENT, """UPDATE run_events SET ctx = jsonb_remove(ctx, '$."~sum"')""")
    ag("verify", "--all")
    flip_in(ag, SEGMENT, "run_events", b"Gcall")
    assert "has lost its mark" in ag(*RESUME, status=5).message


def test_a_chained_run_is_sound_wherever_it_is_taken(ag, half_done):
    ag.emit("object.created", {"kind": "note"}, "--run", fork := ag.fork(half_done, 4))
    ag("promote", fork)
    ag("purge", "--run", fork)
    ag(*RESUME)
    ag("export", "--run", half_done, "-o", "run.jsonl")
    ag("verify", "--chain", "--run", ag("import", "run.jsonl").json["run"])
    ag("backup", "kept")
    ag("copy", "--to", "copied")
    for folder in ("store", "kept", "copied"):
        ag("verify", "--all", "--dir", folder)
        ag("verify", "--chain", "--run", "key:bill-7", "--dir", folder)


def test_an_update_of_a_chained_recording_changes_only_the_step_and_the_closing_record(ag):
    script = 'for word; do active-graph emit --type x.a --payload "{\\"word\\":\\"$word\\"}" >/dev/null; done'
    ag("exec", "--", "sh", "-c", script, "-", "a", "b", "c", "d")
    ag("export", "--run", "last", "-o", "run.jsonl")
    before = set((ag.cwd / "run.jsonl").read_text().splitlines())
    ag("check", "--update", "--only", "*", "run.jsonl", "--", "sh", "-c", script, "-", "a", "x", "c", "d")
    changed = [json.loads(line) for line in (ag.cwd / "run.jsonl").read_text().splitlines() if line not in before]
    assert [line.get("payload") for line in changed] == [{"word": "x"}, None]
    ag("verify", "--chain", "--run", ag("import", "run.jsonl").json["run"])
