import json
import shutil
import sys

import pytest
from support.cli import ROOT
from support.stores import CATALOG, Builder, contents, damage, downgrade, holding, segment

# Starts, forks and fills runs, with new types and actors, until it is killed.
BUSY = """
import itertools, os
from support.stores import Builder
store = Builder(os.environ["AG_DIR"])
run = store.run(end=False)
for n in itertools.count():
    seq = store("emit", "--run", run, "--type", f"x.t{n}", "--actor", f"a{n}", "--payload", "{}").json["seq"]
    store.run(parent=(run, seq) if n % 2 else None, fill=n % 9 == 0, count=1)
    if n % 9 == 0:
        store("maintain")
    print(flush=True)
"""


@pytest.fixture
def backed_up(ag, store):
    """A sealed, a draining and an active segment, and their backup in `copy`."""
    root = store.run("one", fill=True)
    store.run("two", end=False, fill=True)
    store.run("three", parent=(root, 4))
    ag("graph", "--run", root)
    ag("seal")
    assert ag("backup", "copy").json["sealed_copied"] == [1]
    return ag.cwd / "copy"


def test_a_backup_is_a_store_of_its_own(ag, store, backed_up):
    names = {*contents(backed_up)}
    assert names == {CATALOG, segment(1), segment(2), segment(3), "ag-backup.json"}
    assert [(backed_up / segment(n)).stat().st_mode & 0o777 for n in (1, 2)] == [0o400, 0o600]
    copy, original = Builder(backed_up.rename(ag.cwd / "moved")), contents(ag.store)
    assert copy.digests() == store.digests()
    assert ag("restore", "moved", "--dir", "read").err == ""
    added = copy.run()
    assert "ag-backup.json" in ag("restore", "moved", "--dir", "written").warnings[0]
    assert (added in Builder(ag.cwd / "written").digests(), contents(ag.store)) == (True, original)


def test_backups_during_writes_are_consistent(ag, store):
    writer = ag.spawn("-c", BUSY, program=(sys.executable,), env={"PYTHONPATH": str(ROOT / "tests")})
    writer.stdout.readline()
    for _ in range(6):
        ag("backup", "copy")
        ag("verify", "--all", "--dir", "copy")
        assert all(row["last_seq"] for row in ag("runs", "--dir", "copy").lines)
    assert writer.poll() is None


SPOILS = {
    "a page": lambda folder: damage(folder / segment(2)),
    "a byte of a payload": lambda folder: damage(folder / segment(2), "two goal"),
    "a sealed byte": lambda folder: damage(folder / segment(1), "one goal"),
    "a byte of the catalog": lambda folder: damage(folder / CATALOG, "one goal"),
    "a missing segment": lambda folder: (folder / segment(2)).unlink(),
    "a missing catalog": lambda folder: (folder / CATALOG).unlink(),
    "an empty segment": lambda folder: (folder / segment(3)).write_bytes(b""),
    "a cut manifest": lambda folder: (folder / "ag-backup.json").write_text('{"format":1,'),
}


@pytest.mark.parametrize("spoil", SPOILS)
def test_a_spoilt_backup_is_refused_and_the_next_one_mends_it(ag, store, backed_up, spoil):
    SPOILS[spoil](backed_up)
    untouched = contents(ag.store)
    assert str(backed_up) in ag("restore", "copy", "--force", status=5).message
    ag("restore", "copy", "--dir", "new", status=5)
    assert (contents(ag.store), (ag.cwd / "new").exists()) == (untouched, False)
    ag("backup", "copy")
    assert ag("restore", "copy", "--dir", "new").err == ""
    assert Builder(ag.cwd / "new").digests() == store.digests()


@pytest.mark.parametrize("spoil", ["a page", "a sealed byte", "a missing segment", "an empty segment"])
def test_a_copy_without_a_manifest_is_checked_by_its_structure(ag, backed_up, spoil):
    (backed_up / "ag-backup.json").unlink()
    SPOILS[spoil](backed_up)
    assert str(backed_up) in ag("restore", "copy", "--force", status=5).message


def test_restore_replaces_a_store_only_by_force_even_a_broken_one(ag, store, backed_up):
    before, source = store.digests(), contents(backed_up)
    store.run("LATER", fill=True)
    later = store.run("LATER", end=False)
    ag("graph", "--run", later)
    follower = ag.spawn("events", "--follow", "--run", later)
    follower.stdout.readline()
    assert "--force" in ag("restore", "copy", status=2).error["hint"]
    ag("restore", "copy", "--force")
    assert (store.digests(), holding(ag.store, "LATER"), follower.wait(), contents(backed_up)) == (
        before,
        [],
        4,
        source,
    )
    (ag.store / CATALOG).write_text("garbage")
    assert ag("restore", "copy", "--force").json["runs"] == 3


def test_a_damaged_store_does_not_replace_its_backup(ag, backed_up):
    good = contents(backed_up)
    damage(ag.store / segment(2))
    assert segment(2) in ag("backup", "copy", status=5).message
    assert contents(backed_up) == good


def test_a_rotten_sealed_file_is_not_copied(ag, store, backed_up):
    before = store.digests()
    damage(ag.store / segment(1), "one goal")
    ag("backup", "fresh", status=5)
    ag("verify-files", "--quarantine", status=1)
    assert "quarantined" in ag("backup", "fresh").warnings[0]
    ag("backup", "copy")
    ag("restore", "copy", "--force")
    assert store.digests() == before


def test_where_a_backup_may_not_go(ag, backed_up):
    ag("run-start", "--dir", "other")
    (ag.cwd / "link").symlink_to(ag.store)
    for dest in ("store", "store/inner", "link", "other", ""):
        ag("backup", dest, status=2)
    ag("backup", "copy", "--dir", "none", status=5)
    for src in ("store", "none"):
        ag("restore", src, "--force", status=2)


def test_a_backup_of_an_old_format_is_migrated(ag, store, backed_up):
    (backed_up / "ag-backup.json").unlink()
    downgrade(backed_up, 1)
    ag("restore", "copy", "--dir", "new")
    assert Builder(ag.cwd / "new").digests() == store.digests()


def test_the_specimen_of_backup_format_1_restores_whole(ag):
    shutil.unpack_archive(ROOT / "tests" / "specimens" / "backup-v1.tar.gz", ag.cwd)
    assert ag("restore", "backup").err == ""
    digests = json.loads((ag.cwd / "digests.json").read_text())
    assert (Builder(ag.store).digests(), len(digests)) == (digests, 3)
