"""Backups on a real S3 server."""

import shutil

import pytest
from support import s3
from support.stores import Builder, contents, damage, segment


@pytest.fixture
def place(store, bucket):
    """The backup of a sealed, a draining and an active segment."""
    root = store.run("one", fill=True)
    store.run("two", end=False, fill=True)
    store.run("three", parent=(root, 4))
    store("seal")
    assert store("backup", f"{bucket.url}/agent/").json["sealed_copied"] == [1]
    return f"{bucket.url}/agent"


def restored(store, place):
    copy = Builder(store.folder.with_name("restored"), **store.environment)
    shutil.rmtree(copy.folder, ignore_errors=True)
    assert copy("restore", place).err == ""
    return copy.digests()


def test_a_sealed_file_is_sent_again_only_if_it_differs(ag, store, bucket, place, proxy):
    store.run("four")
    assert ag("backup", place, env=proxy.variables).json["sealed_copied"] == []
    assert not [path for _, path in proxy.requests if segment(1) in path]
    bucket.damage(*bucket.names(segment(1)))
    assert store("backup", place).json["sealed_copied"] == [1]
    assert (restored(store, place), len(bucket.names())) == (store.digests(), 5)
    assert not list(ag.store.glob("ag-staging-*"))


def test_a_damaged_backup_is_refused_and_the_store_untouched(ag, store, bucket, place):
    before = contents(ag.store)
    for key in bucket.names():
        whole = bucket.read(key)
        for spoil in (lambda key: bucket.write(key, bucket.read(key)[:-1] + b"?"), bucket.remove):
            spoil(key)
            assert "nothing was restored" in store("restore", place, "--force", status=5).message
        bucket.write(key, whole)
    store("restore", place, "--force", status=4, **s3.variables(s3.NO_PORT))
    store("restore", place, "--force", status=6, AWS_SECRET_ACCESS_KEY="wrong")
    store("restore", place, status=2)
    assert contents(ag.store) == before


@pytest.mark.parametrize("how", ["sending", "after"])
def test_a_backup_cut_at_any_change_leaves_the_old_one_or_the_new(store, bucket, proxy, how):
    run = store.run(end=False, count=1)
    store("backup", bucket.url)
    kept = store.digests()
    # Two files, the list of files, and the first of the old files to go.
    for step, is_committed in enumerate([False, False, how == "after", True], 1):
        store("emit", "--run", run, "--type", f"x.t{step}", "--payload", "{}")
        proxy.cut_at(step, how, counted=("PUT", "DELETE"))
        done = store("backup", bucket.url, status=0 if step == 4 else 4, **proxy.variables)
        kept = store.digests() if is_committed else kept
        assert restored(store, bucket.url) == kept
    assert "older files stay" in done.warnings[0]
    store("backup", bucket.url)
    assert len(bucket.names()) == 3


def test_a_backup_mirrors_erasures_and_touches_nothing_else(store, bucket):
    bucket.keep_versions()
    bucket.write("files/notes.txt", b"mine")
    run = store.run("Adaxyz")
    store("backup", bucket.url)
    store("purge", "--run", run)
    assert bucket.holding("Adaxyz")
    assert store("backup", bucket.url).err == ""
    assert (bucket.holding("Adaxyz"), bucket.read("files/notes.txt")) == ([], b"mine")


def test_another_store_or_a_damaged_source_leaves_the_backup(ag, store, bucket, place):
    other, digests = Builder(ag.cwd / "other", **store.environment), store.digests()
    other.run()
    assert "another store" in other("backup", place, status=2).message
    damage(ag.store / segment(2))
    store("backup", place, status=5)
    assert restored(store, place) == digests


def test_of_two_backups_at_once_the_later_commit_is_refused(store, bucket, place, proxy):
    def commits_first(method, path):
        if method == "PUT" and path.endswith("ag-backup.json"):
            bucket.write("agent/ag-backup.json", bucket.read("agent/ag-backup.json") + b"\n")

    old, proxy.fault = store.digests(), commits_first
    store.run("four")
    store("backup", place, status=4, **proxy.variables)
    assert restored(store, place) == old


def test_a_server_without_versions_or_conditions_will_do(store, bucket, place, proxy):
    def lacks(method, path):
        is_first_commit = proxy.requests.count(("PUT", path)) == 1 and path.endswith("ag-backup.json")
        return (501, "NotImplemented") if "?versions" in path or (method == "PUT" and is_first_commit) else None

    proxy.fault = lacks
    store.run("four")
    assert store("backup", place, **proxy.variables).err == ""
    assert (restored(store, place), len(bucket.names())) == (store.digests(), 5)


def test_another_scheme_does_not_become_a_folder(ag, run):
    ag("backup", "gs://bucket/agent", status=2)
    assert not (ag.cwd / "gs:").exists()
