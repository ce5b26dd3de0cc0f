"""Each upkeep job is killed, and meets a full disk, at the steps that change the disk: all, or every fifth."""

import itertools
import shutil
import signal
from types import SimpleNamespace

import pytest
from support.cli import ROOT
from support.faults import interrupted
from support.scale import sized
from support.stores import Builder, downgrade, holding

FAULTS = {"kill": (-signal.SIGKILL,), "full": (0, 5)}
each_fault = pytest.mark.parametrize("fault", FAULTS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Segment 1 is sealed, 2 is draining without live runs, and 3 is active and full."""
    store = Builder(tmp_path_factory.mktemp("model") / "store", AG_CHAIN="1")
    sealed, root = store.run("SEALED"), store.run("keep", fill=True)
    store("maintain")
    store.run("DRAINING")
    store.run("keep", parent=(root, 6), fill=True)
    active, live = store.run("ACTIVE"), store.run("keep", parent=(root, 9), end=False, fill=True)
    for run in (sealed, active, live):
        store("graph", "--run", run)
    return SimpleNamespace(folder=store.folder, digests=store.digests(), sealed=sealed, active=active, live=live)


def polls(fault, tmp_path, original, *line):
    """Yields a fresh copy of the folder after the command has been interrupted, once for each step."""
    for step in itertools.count(sized(1 + 2 * (fault == "full"), 1), sized(5, 1)):
        work = tmp_path / "work"
        shutil.rmtree(work, ignore_errors=True)
        shutil.copytree(original, work)
        store = Builder(work / "store")
        args = [str(word).replace("WORK", str(work)) for word in line]
        status = interrupted(fault, step, lambda: store(*args, status=None))  # noqa: B023
        if status is None:
            assert step > 4
            return
        assert status in FAULTS[fault], step
        yield store, args


def states(store):
    return store("scan", "SELECT state FROM cat.segments WHERE seg_id = :seg").out.split()


def leftovers(store):
    return [path.name for path in store.folder.iterdir() if ".tmp" in path.name or path.is_dir()]


@each_fault
@pytest.mark.parametrize(
    ("line", "erased", "afterwards"),
    [
        ("run-start", [], "sealed draining draining active"),
        ("seal", [], "sealed sealed active"),
        ("purge --run {active}", ["ACTIVE"], "sealed draining active"),
        ("segment-rewrite {sealed}", ["SEALED"], "sealed draining active"),
        ("maintain --older-than 0 --keep-tag keep", ["SEALED", "DRAINING", "ACTIVE"], "sealed sealed draining active"),
    ],
    ids=["rollover", "seal", "purge", "rewrite", "retention"],
)
def test_upkeep(fault, line, erased, afterwards, model, tmp_path):
    doomed = {row["run"] for row in Builder(model.folder)("runs").lines if row["tags"][0] in erased}
    others = {run: digest for run, digest in model.digests.items() if run not in doomed}
    for store, args in polls(fault, tmp_path, model.folder.parent, *line.format(**vars(model)).split()):
        store("verify", "--all")
        found = store.digests()
        assert others.items() <= found.items()
        assert all(found[run] == model.digests[run] for run in doomed if run in found)
        store(*args)
        assert [holding(store.folder, word) for word in erased] == [[]] * len(erased)
        assert (states(store), leftovers(store)) == (afterwards.split(), [])
        store("verify", "--all")
        assert others.items() <= store.digests().items()


def test_a_plain_maintain_finishes_an_erasure_that_was_killed(model, tmp_path):
    for store, _ in polls("kill", tmp_path, model.folder.parent, "purge", "--run", model.active):
        store("maintain")
        assert (model.active in store.digests()) == bool(holding(store.folder, "ACTIVE"))


@pytest.fixture
def moved_on(model, tmp_path):
    """A backup, and its store after a rewrite, a seal, a rollover and a new event."""
    store = Builder(tmp_path / "original" / "store")
    shutil.copytree(model.folder, store.folder)
    store("backup", store.folder.parent / "backup")
    store("segment-rewrite", model.sealed)
    store("maintain")
    store("emit", "--run", model.live, "--type", "x.later", "--payload", "{}")
    return store.folder.parent, store.digests()


@each_fault
def test_backup(fault, model, moved_on, tmp_path):
    original, newer = moved_on
    for store, args in polls(fault, tmp_path, original, "backup", "WORK/backup"):
        backup, restored = Builder(store.folder.parent / "backup"), Builder(store.folder.parent / "restored")
        assert restored("restore", backup.folder).err == ""
        assert restored.digests() in (model.digests, newer)
        store(*args)
        backup("verify", "--all")
        assert (backup.digests(), store.digests(), leftovers(backup)) == (newer, newer, [])
        assert holding(backup.folder, "SEALED") == []


@each_fault
def test_restore(fault, model, moved_on, tmp_path):
    original, newer = moved_on
    for store, args in polls(fault, tmp_path, original, "restore", "WORK/backup", "--force"):
        store("verify", "--all")
        assert store.digests() in (model.digests, newer)
        store(*args)
        assert (store.digests(), leftovers(store)) == (model.digests, [])


@each_fault
@pytest.mark.parametrize("version", [1, 2])
def test_migrate(fault, version, model, tmp_path):
    shutil.copytree(model.folder, tmp_path / "original" / "store")
    downgrade(tmp_path / "original" / "store", version)
    for store, args in polls(fault, tmp_path, tmp_path / "original", "migrate"):
        opened = store("verify", "--all", status=None)
        assert opened.status == 0 or (opened.status == 65 and "migrate" in opened.message)
        store(*args)
        store("verify", "--all")
        assert (store.digests(), states(store)) == (model.digests, ["sealed", "draining", "active"])


def test_a_short_soak_loses_nothing(ag):
    report = ag.shell(f'python "{ROOT}/scripts/soak.py" --kills 30').json
    assert report["stored"] >= report["acknowledged"] > 0
