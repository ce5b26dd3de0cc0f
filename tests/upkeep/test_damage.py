"""Damaged files, disks that take no writes, and what killed commands leave behind."""

import itertools
import os
import random
import re
import shutil
import subprocess

import pytest
from support.cli import COMMAND, created, event, ndjson, program, until
from support.inprocess import call
from support.scale import sized
from support.stores import CATALOG, Builder, holding, segment

from activegraph_cli.db.database import Database

PROJECTION = "ag-proj.db"


def answers(folder, runs):
    """What each command says, or None if it fails as documented."""
    lines = [("runs",), ("stats",), *((name, "--run", run) for run in runs for name in ("events", "graph", "show"))]
    lines += [
        ("recall", "--run", runs[-1], "live"),
        ("doctor",),
        ("emit", "--run", runs[-1], "--type", "x.a", "--payload", "{}"),
    ]
    found = {}
    for line in lines:
        outcome = call(folder, *line, status=None)
        assert "internal error" not in outcome.err, (line, outcome.err)
        assert outcome.status in (0, 1, 3, 5, 65), (line, outcome.err)
        if line[0] in ("events", "graph"):
            found[line] = (
                None
                if outcome.status
                else re.findall(r'"(?:payload|data)":(.*?),"(?:ctx|hash|created_by|chain|req_hash)"', outcome.out)
            )
    return found


def spoil(path, rng):
    data, how = bytearray(path.read_bytes()), rng.choice(["flip"] * 8 + ["truncate", "delete"])
    path.unlink()
    if how == "flip":  # most of a file is empty, and a flip there shows nothing
        data[rng.choice([place for place, byte in enumerate(data) if byte and byte != ord("x")])] ^= 1 << rng.randrange(
            8
        )
    if how != "delete":
        path.write_bytes(data if how == "flip" else data[: rng.randrange(len(data))])
    return how


@pytest.mark.parametrize("name", [CATALOG, segment(1), segment(2), PROJECTION])
def test_any_damage_gives_the_right_answer_or_a_clear_error(ag, name):
    store = Builder(ag.store, AG_CHAIN="1")
    runs = [store.run("sealed", fill=True, count=1)]
    runs.append(store.run("live", parent=(runs[0], 3), end=False, count=2))
    store("maintain")
    store("graph", "--run", runs[1])
    store("recall", "--run", runs[1], "live")
    copy = ag.cwd / "copy"
    right = answers(shutil.copytree(ag.store, copy), runs)
    for seed in range(int(os.environ.get("DAMAGE_SEEDS", sized(15, 150)))):
        shutil.rmtree(copy)
        how = spoil(shutil.copytree(ag.store, copy) / name, random.Random(seed))
        shutil.rmtree(checked := ag.cwd / "checked", ignore_errors=True)
        verified = call(shutil.copytree(copy, checked), "verify", "--all", status=None)
        assert "internal error" not in verified.err, (seed, how, verified.err)
        found = answers(copy, runs)
        if name == PROJECTION:
            assert None not in found.values() or verified.status, (seed, how)
            assert answers(checked, runs) == right, (seed, how)
        else:
            assert verified.status or all(found[line] in (None, right[line]) for line in right), (seed, how)


@pytest.mark.parametrize("disk", ["full", "read-only"])
def test_a_store_on_a_disk_that_takes_no_writes_is_read_and_backed_up(ag, disk):
    if subprocess.run([program("unshare"), "-rm", "true"], check=False).returncode:
        pytest.skip("this user cannot mount a disk of its own")
    run = Builder(ag.store).run("kept", end=False)
    ag("backup", "first")
    spoil_disk = "cat /dev/zero >disk/filler 2>/dev/null" if disk == "full" else "mount -o remount,bind,ro disk"
    script = f"""
    mkdir disk; mount -t tmpfs -o size=4m none disk; cp -a first disk/store; {spoil_disk}
    set -e; export AG_DIR=disk/store AG_RUN={run}
    for line in events graph show "recall kept" stats "verify --all" "export -o out.jsonl" "backup second"; do
      "{COMMAND}" $line >>said
    done
    "{COMMAND}" emit --type x.a --payload {{}} || echo $?"""
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script], cwd=ag.cwd, env=ag.env, capture_output=True, check=False
    )
    assert (done.stdout, b"internal" in done.stderr) == (b"5\n", False), done.stderr
    assert ag("graph", "--run", run).out in (ag.cwd / "said").read_text()
    assert ag("events", "--run", run, "--dir", "second").out == ag("events", "--run", run).out


def test_a_killed_checks_scratch_store_goes_with_the_next_upkeep_and_a_live_ones_stays(ag, run):
    (scratch := ag.cwd / "scratch").mkdir()
    ag.env["TMPDIR"] = str(scratch)
    ag.emit("x.a", {"word": "Adaxyz"})
    ag("export", "-o", "run.jsonl")
    checking = ag.spawn(
        "check", "run.jsonl", "--write", "--", "sh", "-c", "touch ready; while kill -0 $PPID; do sleep 0.1; done"
    )
    until((ag.cwd / "ready").exists)
    ag("maintain")
    assert holding(scratch, "Adaxyz")
    checking.kill()
    checking.wait()
    (ag.cwd / ".active-graph-0123456789ab.tmp").write_text("Adaxyz")
    ag("maintain")
    assert (os.listdir(scratch), list(ag.cwd.glob(".active-graph-*"))) == ([], [])


@pytest.mark.parametrize("tag", ["goldn", "glodne", "gold", "golden,prod", "Golden", '["golden"]'])
def test_a_misspelt_keep_tag_erases_and_ends_nothing(ag, tag):
    store = Builder(ag.store)
    runs = [store.run("golden"), store.run("golden", end=False)]
    ag("exec", "--run", runs[1], "--", "false", status=1)
    for option in ("--older-than", "--abandon-after"):
        assert "'golden'" in store("maintain", option, 0, "--keep-tag", tag, status=2).message
    assert "empty" in store("maintain", "--older-than", 0, "--keep-tag", "", status=2).message
    done = store("maintain", "--older-than", 0, "--keep-tag", "unrelated")
    assert (done.json["erased"], "keeps none" in done.err) == (runs[:1], True)


def test_figures_name_a_quarantined_segment_and_survive_huge_token_counts(ag):
    store, huge = Builder(ag.store), event("llm.responded", {"model": "m"}, ctx={"usage": {"total_tokens": 10**15}})
    for _ in range(2):
        run = store("run-start").json["run"]
        store("emit-batch", "--run", run, stdin=ndjson([created("a"), *[huge] * 9300]))
        store("run-end", "--run", run)
    store("maintain")
    for line in ("budget", "show", "insights", "calls", "report -o page.html"):
        ag(*line.split(), "--run", run)
    assert store("insights").json["tokens"] == pytest.approx(2 * 9300 * 10**15)
    (ag.store / segment(1)).chmod(0o600)
    os.truncate(ag.store / segment(1), 9)
    store("verify-files", "--quarantine", status=1)
    assert all("quarantined" in ag(name).err for name in ("insights", "stats"))


def replace_bytes(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


def test_a_resume_does_not_serve_a_damaged_answer(ag):
    script = "active-graph call --name city -- printf %s%s Os lo"
    ag("exec", "--key", "k", "--", "sh", "-c", f"{script}; false", status=1)
    replace_bytes(ag.store / segment(1), b"Oslo", b"Osln")
    resumed = ag("exec", "--key", "k", "--", "sh", "-c", script, status=5)
    assert ("Osln" in resumed.out, "is damaged" in resumed.err) == (False, True)


def test_a_damaged_name_of_an_event_type_makes_no_step_run_again(ag):
    script = "active-graph call --name pay -- sh -c 'echo paid >>paid'"
    ag("exec", "--key", "k", "--", "sh", "-c", f"{script}; false", status=1)
    replace_bytes(ag.store / CATALOG, b"tool.requested", b"uool.requested")
    ag("exec", "--run", "key:k", "--", "sh", "-c", script)
    assert ((ag.cwd / "paid").read_text(), len(ag("calls").lines)) == ("paid\n", 1)


def test_a_damaged_status_is_not_taken_for_the_end_of_a_run(ag, run):
    with Database(str(ag.store / CATALOG)) as catalog:
        catalog.run("PRAGMA ignore_check_constraints = ON")
        catalog.run("UPDATE runs SET status = 'liv%'")
    assert "ag-catalog.db is damaged" in ag("emit", "--type", "x.a", "--payload", "{}", status=5).message
    assert ag("verify", "--all", status=1).json["problems"][0]["kind"] == "integrity"


def test_a_damaged_index_does_not_send_an_event_to_another_run(ag):
    runs = [ag("run-start").json["run"] for _ in range(3)]
    # An entry of the index is the sizes of its two fields, the run's id, and the number of its row.
    entry = b"-\x01" + runs[2].encode()
    replace_bytes(ag.store / CATALOG, entry + b"\x03", entry + b"\x02")
    assert "is damaged" in ag("emit", "--run", runs[2], "--type", "x.a", "--payload", "{}", status=5).message
    assert len(ag("events", "--run", runs[1]).lines) == 1


def test_verify_notices_a_changed_table_of_the_projection(ag, run):
    ag.emit("object.created", {"kind": "a"})
    graph = ag("graph").out
    replace_bytes(ag.store / PROJECTION, b"rid INTEGER PRIMARY KEY, run_id", b"rid INTEGER TRIMARY KEY, run_id")
    assert ag("verify", "--all", status=1).json["problems"][0]["kind"] == "projection"
    assert (ag("graph").out, ag("verify", "--all").json["ok"]) == (graph, True)


@pytest.mark.parametrize("change", ["rid = 6", "seq = 1"])
def test_verify_notices_a_projection_that_has_lost_its_place_in_a_run(ag, run, change):
    ag.emit("object.created", {"kind": "a"})
    graph = ag("graph").out
    with Database(str(ag.store / PROJECTION)) as projection:
        projection.run(f"UPDATE watermarks SET {change}")
    assert ag("verify", "--all", status=1).json["problems"][0]["kind"] == "projection"
    assert ag("graph").out == graph


def test_an_event_whose_type_differs_from_its_index_is_not_shown(ag):
    ag("exec", "--", "active-graph", "call", "--name", "pay", "--", "true")
    with Database(str(ag.store / segment(1))) as events:
        (page,) = events.one("SELECT rootpage FROM sqlite_schema WHERE name = 'idx_re_type'")
        index = slice((page - 1) * 8192, page * 8192)
        as_it_was = (ag.store / segment(1)).read_bytes()[index]
        events.run("UPDATE run_events SET tid = 4 WHERE seq = 2")
    content = bytearray((ag.store / segment(1)).read_bytes())
    content[index] = as_it_was
    (ag.store / segment(1)).write_bytes(content)
    for command in ("calls", "show"):
        assert "is damaged" in ag(command, status=5).message


def test_no_damage_to_a_seq_makes_reading_endless_or_blames_the_user(ag):
    store = Builder(ag.store)
    parent = store.run("parent", count=1)
    runs = [parent, store.run("fork", parent=(parent, 3), end=False, count=1)]
    sound = (ag.store / segment(1)).read_bytes()
    # The row of a request to a model has its seq, the type 6, and then an object whose first key is "model".
    places = [found.start() for found in re.finditer(rb"[\x03\x05]\x06\xcc.Wmodel", sound, re.DOTALL)]
    assert len(places) == 2
    for place, bit in itertools.product(places, range(5)):
        copy = shutil.copytree(ag.store, ag.cwd / f"copy-{place}-{bit}")
        (copy / segment(1)).write_bytes(sound[:place] + bytes([sound[place] ^ 1 << bit]) + sound[place + 1 :])
        assert call(copy, "verify", "--all", status=None).status
        answers(copy, runs)


def test_a_last_seq_that_is_damaged_into_a_huge_one_is_not_counted_up_to(ag, run):
    ag("run-end")
    # The last row's header: its own size, the rid 1, and then the sizes of the seq and the type, a byte each.
    replace_bytes(ag.store / segment(1), b"\x12\x09\x01\x01\x09\x00", b"\x12\x09\x05\x01\x09\x00")
    for command in ("graph", "stats"):
        assert "seg-000001.db" in ag(command, status=5).message


def test_a_response_that_is_no_longer_json_is_named(ag):
    ag("exec", "--", "active-graph", "call", "--name", "city", "--", "printf", "%s%s", "Os", "lo")
    replace_bytes(ag.store / segment(1), b"GOslo", b"COslo")  # in JSONB, a text of four bytes becomes a number
    assert "seg-000001.db is damaged: seq 3" in ag("show", status=5).message


def test_doctor_reports_a_schema_that_is_no_text(ag, run):
    with Database(str(ag.store / CATALOG)) as catalog:
        catalog.run("PRAGMA writable_schema = ON")
        catalog.run("UPDATE sqlite_schema SET sql = CAST(sql AS BLOB) WHERE name = 'actors'")
    assert "is damaged" in ag("doctor", status=1).json["problems"][0]


def test_damaged_notes_are_named(ag):
    ag("exec", "--key", "k", "--", "true")
    replace_bytes(ag.store / "ag-catalog.db", b'"retried_at":', b'"retried_at";')
    assert "its notes do not match" in ag("show", status=5).message
    assert ag("verify", "--all", status=1).json["problems"][0]["kind"] == "catalog"


@pytest.mark.parametrize("line", ["verify --all", "verify-files", "maintain", "runs", "stats"])
def test_a_store_without_its_catalog_is_not_taken_for_an_empty_one(ag, run, line):
    ag("backup", "kept")
    (ag.store / "ag-catalog.db").unlink()
    assert "ag-catalog.db: it is missing" in ag(*line.split(), status=5).message
    assert ag("restore", "--force", "kept").json["runs"] == 1
