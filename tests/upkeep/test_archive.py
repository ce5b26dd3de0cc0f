"""Archived segments, on a real S3 server."""

import itertools
import shutil
import sys

import pytest
from support import s3
from support.cli import created, event, ndjson
from support.faults import interrupted
from support.stores import CATALOG, Builder, damage, holding, segment

from activegraph_cli.db.locks import FileLock
from activegraph_cli.s3 import objects

AWAY = s3.variables(s3.NO_PORT)


@pytest.fixture
def runs(store, bucket):
    """Segment 1 is sealed with Ada and Bob, and segment 2 with Cyd."""
    made = {"ada": store.run("Adaxyz"), "bob": store.run("Bobxyz", fill=True), "cyd": store.run("Cydxyz", fill=True)}
    assert store("maintain").json["sealed"] == [1, 2]
    return made


@pytest.fixture
def archived(store, bucket, runs):
    assert store("archive", "--to", f"{bucket.url}/cold").json["archived"] == [1, 2]
    return runs


def states(ag):
    return [state for (state,) in ag.sql(CATALOG, "SELECT state FROM segments ORDER BY seg_id")]


def cached(ag):
    return sorted(path.name[:13] for path in ag.store.glob("ag-fetched/seg-*"))


def copy_of(store, folder):
    shutil.rmtree(folder, ignore_errors=True)
    return Builder(shutil.copytree(store.folder, folder), **store.environment)


def test_every_reading_command_answers_as_before(ag, store, bucket, runs):
    store("fork", runs["ada"], 5)
    asked = store("events", "--run", runs["ada"], "--type", "llm.requested").lines[0]["hash"]
    lines = [["runs"], ["stats"], ["insights"], ["cache-lookup", asked], ["verify", "--all"], ["verify-files"]]
    lines += [[name, "--run", runs["ada"]] for name in ("events", "graph", "verify", "insights", "export")]
    before = [store(*line).out for line in lines], store.digests()
    scan = ["scan", "--sealed-only", "SELECT :seg, count(*) FROM run_events"]
    scanned, size = ag(*scan).out, sum((ag.store / segment(n)).stat().st_size for n in (1, 2))

    to = ["archive", "--to", f"{bucket.url}/cold store/é"]
    assert store(*to, "--older-than", "1h").json["archived"] == []
    plan = store(*to, "--dry-run").json
    assert (plan["archived"], plan["freed_bytes"], bucket.names()) == ([1, 2], size, [])
    assert ag(*to).json | {"dry_run": True} == plan
    assert [path.name for path in ag.store.glob("seg-*.db")] == [segment(3)]
    assert (store(*to).json["archived"], len(bucket.names())) == ([], 2)
    assert ag(*scan).out == scanned
    for line, expected in zip(lines, before[0], strict=True):
        shutil.rmtree(ag.store / "ag-fetched", ignore_errors=True)
        assert store(*line).out == expected, line
    assert store.digests() == before[1]


def test_routine_work_needs_no_server(ag, store, archived):
    assert all(row["last_seq"] > 1 for row in store("runs", **AWAY).lines)
    for line in ("stats", "insights", "doctor", "maintain --older-than 1d", "verify-files --local", "migrate"):
        store(*line.split(), **AWAY)
    Builder(ag.store, **AWAY).run()
    assert cached(ag) == []


def test_a_write_to_a_fork_fetches_before_it_takes_its_lock(ag, store, archived, proxy):
    fork = store("fork", archived["ada"], 5).json["run"]
    shutil.rmtree(ag.store / "ag-fetched")

    def takes_the_lock(*_):
        with FileLock(str(ag.store), 3, 0):
            pass

    proxy.fault = takes_the_lock
    store("emit-batch", "--run", fork, stdin=ndjson([created("doc")]), **proxy.variables)
    assert len(proxy.requests) == 1
    assert [node["id"] for node in store("graph", "--run", fork).lines] == ["doc#1", "doc#2"]


def test_the_cache_is_bounded_and_checked(ag, store, archived):
    for name, kept in (("ada", 1), ("cyd", 2)):
        store("events", "--run", archived[name], AG_ARCHIVE_CACHE_BYTES="400000")
        assert cached(ag) == [segment(kept)]
    store("events", "--run", archived["cyd"], **AWAY)
    damage(next(ag.store.glob("ag-fetched/seg-*")), "Cydxyz")
    store("verify-files")
    assert cached(ag) == []
    store("verify", "--all", AG_ARCHIVE_CACHE_BYTES="0")
    store("maintain", AG_ARCHIVE_CACHE_BYTES="0")
    assert cached(ag) == []


def test_a_download_that_breaks_off_goes_on(store, archived, proxy):
    proxy.fault = lambda *_: "answering" if len(proxy.requests) < 4 else None
    store("verify", "--run", archived["ada"], **proxy.variables)
    assert len(proxy.requests) == 4


@pytest.mark.parametrize("spoil", [s3.Bucket.damage, s3.Bucket.remove])
def test_a_bad_object_is_exit_5_and_a_backups_copy_mends_it(ag, store, bucket, archived, spoil):
    store("backup", ag.cwd / "copy")
    spoil(bucket, *bucket.names("seg-000001"))
    assert "s3://" in store("events", "--run", archived["ada"], status=5).message
    assert cached(ag) == []
    store("events", "--run", archived["cyd"])
    store("backup", ag.cwd / "other", status=5)
    assert store("verify", "--all", status=1).json["problems"][0]["segment"] == 1
    assert store("verify-files", status=1).json["corrupt"] == [1]
    if spoil is s3.Bucket.damage:
        store("verify-files", "--quarantine", status=1)
        store("maintain")
        assert (states(ag)[0], len(bucket.names())) == ("quarantined", 2)
    shutil.copy(ag.cwd / "copy" / segment(1), ag.store)
    assert store("verify-files").json["released"] == [1]
    assert store("archive", "--to", bucket.url).json["archived"] == [1]
    assert (store("verify", "--all").json["runs"], len(bucket.names())) == (3, 2)


def test_failures_have_their_statuses_and_show_no_secret(ag, store, bucket, runs, proxy):
    wrong, token = "wrong-secret-0123456789", "session-token-0123456789"
    proxy.fault = lambda *_: (503, "SlowDown")
    faults = [
        (4, AWAY),
        (4, {"AWS_ENDPOINT_URL": f"http://user:{wrong}@127.0.0.1:{s3.NO_PORT}"}),
        (4, proxy.variables | {"AWS_SESSION_TOKEN": token}),
        (6, {"AWS_SECRET_ACCESS_KEY": wrong}),
        (6, {"AWS_SECRET_ACCESS_KEY": ""}),
    ]
    told = store("archive", "--to", f"s3://user:{wrong}@{bucket.name}", status=2).err
    told += store("archive", "--to", "s3://no-such-bucket/cold", status=5).err
    store("maintain")  # the wrong bucket has left nothing to do
    store("archive", "--to", bucket.url)
    for status, variables in faults:
        for line in (["events", "--run", runs["ada"]], ["verify", "--all"], ["verify-files"], ["backup", bucket.url]):
            told += store(*line, status=status, AG_DEBUG="1", **variables).err
    told += ag("scan", "SELECT 1", status=6, env={"AWS_SECRET_ACCESS_KEY": wrong}).err
    assert not [secret for secret in (wrong, token, s3.SECRET, s3.KEY) if secret in told]
    assert holding(ag.store, s3.SECRET) == []


@pytest.mark.parametrize("url", ["cold", "gs://bucket/a", "s3://", "s3://bucket//a", "s3://bucket/a/../b"])
def test_an_odd_address_is_refused(store, url):
    store.run()
    store("archive", "--to", url, status=2)


def test_a_missing_extra_gives_the_install_command(ag, store, archived, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    for line in ("archive --to s3://abc", "backup s3://abc", "restore s3://abc --force", "verify --all"):
        assert 'pip install ".[s3]"' in store(*line.split(), status=2).message
    assert "[s3]" in store("doctor", status=1).message


def test_only_a_sound_copy_frees_the_file(ag, store, bucket, runs, proxy):
    proxy.fault = lambda method, path: "alter" if method == "GET" and path.endswith(".db") else None
    assert "not what was sent" in store("archive", "--to", bucket.url, status=5, **proxy.variables).message
    damage(ag.store / segment(2), "Cydxyz")
    assert store("archive", "--to", bucket.url, status=5).json["archived"] == [1]
    assert (states(ag), len(bucket.names())) == (["archived", "sealed", "active"], 1)


@pytest.mark.parametrize("how", ["sending", "after"])
def test_an_upload_cut_at_any_request_loses_no_segment(ag, store, bucket, proxy, how, monkeypatch):
    monkeypatch.setattr(objects, "PART_BYTES", 5 << 20)
    run = store.run(end=False)
    store("emit-batch", "--run", run, stdin=ndjson(event("x.page", {"n": f"{n}" * 900_000}) for n in range(6)))
    store("run-end", "--run", run)
    store("maintain")
    whole = (ag.store / segment(1)).read_bytes()
    for step in itertools.count(1):
        copy = copy_of(store, ag.cwd / "copy")
        proxy.cut_at(step, how)
        if not (status := copy("archive", "--to", bucket.url, status=None, **proxy.variables).status):
            break
        assert (status, (copy.folder / segment(1)).read_bytes() == whole) == (4, True)
        copy("maintain")
        assert (bucket.names(), bucket.uploads()) == ([], [])
    assert step == 7  # a listing, the start, two parts, the end, and the reading back
    assert bucket.read(*bucket.names()) == whole


@pytest.mark.parametrize("job", ["archive", "erase"])
def test_a_kill_at_any_step_loses_nothing_and_the_next_try_finishes(ag, store, bucket, job):
    ada, bob = store.run("Adaxyz", count=1), store.run("Bobxyz", fill=True, count=1)
    store("maintain")
    digest, line = store("digest", "--run", bob).out, ["archive", "--to", bucket.url]
    if job == "erase":
        store(*line)
        line = ["segment-rewrite", ada]
    start = {key: bucket.read(key) for key in bucket.names()}
    for step in itertools.count(1):
        copy = copy_of(store, ag.cwd / "copy")
        status = interrupted("kill", step, lambda: copy(*line))  # noqa: B023
        # The steps of an erasure that follow this one are those of any store.
        is_last = status is None or (start and not start.keys() & bucket.names())
        assert copy("digest", "--run", bob).out == digest
        copy(*line)
        (key,) = bucket.names()
        assert not (copy.folder / segment(1)).exists()
        assert job == "archive" or (holding(copy.folder, "Adaxyz"), b"Adaxyz" in bucket.read(key)) == ([], False)
        if is_last:
            break
        bucket.remove(key)
        for key, data in start.items():
            bucket.write(key, data)
    assert step > 4


@pytest.mark.parametrize("line", ["segment-rewrite RUN", "purge --with-forks --run RUN", "maintain --older-than 1d"])
def test_erasure_reaches_the_bucket_its_old_versions_and_the_cache(ag, store, bucket, runs, line):
    bucket.keep_versions()
    store("archive", "--to", bucket.url)
    (key,) = bucket.names("seg-000001")
    bucket.write(key, bucket.read(key))
    kept = {run: digest for run, digest in store.digests().items() if run != runs["ada"]}
    if "maintain" in line:
        assert store("purge", "--run", runs["ada"], **AWAY).json["bytes_remain"]
    assert (len(bucket.holding("Adaxyz")), bool(holding(ag.store / "ag-fetched", "Adaxyz"))) == (2, True)
    store(*line.replace("RUN", runs["ada"]).split())
    assert (bucket.holding("Adaxyz"), holding(ag.store, "Adaxyz")) == ([], [])
    assert "Adaxyz" not in store("stats", **AWAY).out
    assert (store.digests(), states(ag)) == (kept, ["archived", "archived", "active"])
    store("verify", "--all")


def test_an_erasure_that_cannot_reach_the_bucket_says_so_and_maintain_finishes_it(ag, store, bucket, archived, proxy):
    assert "not complete" in store("segment-rewrite", archived["ada"], status=4, **AWAY).message
    store("events", "--run", archived["ada"], status=3)
    proxy.fault = lambda method, _: (403, "AccessDenied") if method == "DELETE" else None
    store("maintain", status=6, **proxy.variables)
    assert bucket.holding("Adaxyz")
    store("maintain")
    assert (bucket.holding("Adaxyz"), holding(ag.store, "Adaxyz")) == ([], [])


def test_retention_drops_a_whole_segment_without_fetching_it(ag, store, bucket, archived, proxy):
    store("events", "--run", archived["ada"])
    assert store("maintain", "--older-than", 0, "--dry-run").json["dropped"] == [1, 2]
    assert store("maintain", "--older-than", 0, **proxy.variables).json["dropped"] == [1, 2]
    assert not [path for method, path in proxy.requests if method == "GET" and "?" not in path]
    assert (bucket.names(), cached(ag), ag.sql(CATALOG, "SELECT * FROM config WHERE key GLOB '~a*'")) == ([], [], [])


def test_no_erased_run_is_sent_or_stays_from_an_upload_that_was_cut(store, bucket, runs, proxy):
    proxy.cut_at(2, "after")
    store("archive", "--to", bucket.url, status=4, **proxy.variables)
    assert bucket.holding("Adaxyz")
    store("segment-rewrite", runs["ada"])
    assert bucket.names() == []
    store.run("Deexyz")
    tombstoned = store.run("Evexyz", fill=True)
    store("maintain")
    store("purge", "--run", tombstoned)
    store("archive", "--to", bucket.url)
    assert (bucket.holding("Evexyz"), len(bucket.holding("Deexyz"))) == ([], 1)


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_backup_has_its_own_copies_and_shares_no_object(ag, store, bucket, archived, on_s3):
    place, digests = f"{bucket.url}/cold" if on_s3 else ag.cwd / "copy", store.digests()
    assert [store("backup", place).json["sealed_copied"] for _ in range(2)] == [[1, 2], []]
    plain, spare = Builder(ag.cwd / "plain", **store.environment), Builder(ag.cwd / "spare", **store.environment)
    plain("restore", place)
    spare("restore", place, "--archive-to", f"{bucket.url}/cold")
    assert [path.name for path in spare.folder.glob("seg-*.db")] == [segment(3)]
    store("segment-rewrite", archived["ada"])
    assert (Builder(plain.folder, **AWAY).digests(), spare.digests()) == (digests, digests)
    store.digests()
    assert "seg-000002" in store("restore", place, "--force").warnings[0]
    assert (cached(ag), states(ag)) == ([], ["sealed", "sealed", "active"])


def test_a_refused_restore_takes_back_what_it_archived(ag, store, bucket, runs):
    store("backup", ag.cwd / "copy")
    damage(ag.cwd / "copy" / segment(2), "Cydxyz")
    store("restore", ag.cwd / "copy", "--force", "--archive-to", bucket.url, status=5)
    assert (bucket.names(), states(ag)) == ([], ["sealed", "sealed", "active"])
