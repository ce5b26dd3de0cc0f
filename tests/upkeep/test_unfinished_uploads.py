"""Erasure of what no catalog names, on a real MinIO, which lists open uploads in a way of its own."""

import shutil
import socket
import subprocess
from contextlib import suppress

import pytest
from botocore.exceptions import BotoCoreError, ClientError
from support import s3
from support.cli import ROOT, event, ndjson, until
from support.proxy import Proxy
from support.stores import Builder, holding

from activegraph_cli.s3 import objects
from activegraph_cli.upkeep import restore


@pytest.fixture
def minio(ag, store):
    if not (binary := shutil.which("minio") or shutil.which("minio", path=ROOT / ".tools" / "minio" / "bin")):
        pytest.skip("`minio` is not on PATH, nor in .tools/minio/bin")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"MINIO_ROOT_USER": s3.KEY, "MINIO_ROOT_PASSWORD": s3.SECRET, "HOME": str(ag.cwd)}
    env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    ag.spawn("server", "--address", f"127.0.0.1:{port}", "minio", program=(binary,), env=env, **quiet)

    def bucket():
        with suppress(BotoCoreError, ClientError):
            return s3.Bucket(s3.client(port), port)

    store.environment |= s3.variables(port)
    return until(bucket)


def test_no_part_stays_after_an_error_or_after_the_erasure_that_follows_a_kill(ag, store, minio, monkeypatch):
    monkeypatch.setattr(objects, "PART_BYTES", 5 << 20)
    run = store.run("Adaxyz", end=False)
    store("emit-batch", "--run", run, stdin=ndjson(event("x.page", {"n": f"Adaxyz{n}" * 130_000}) for n in range(7)))
    store("run-end", "--run", run)
    store("maintain")
    with Proxy(minio.port) as proxy:
        proxy.fault = lambda method, path: (403, "AccessDenied") if "partNumber=2" in path else None
        store("archive", "--to", minio.url, status=6, **proxy.variables)
        assert minio.uploads() == []
        proxy.fault = lambda method, path: "before" if "partNumber=2" in path or method == "DELETE" else None
        store("archive", "--to", minio.url, status=4, **proxy.variables)
    assert holding(ag.cwd / "minio", "Adaxyz")
    store("segment-rewrite", run)
    assert minio.uploads() == []
    assert list((ag.cwd / "minio" / ".minio.sys" / "multipart").rglob("part.*")) == []


def test_erasure_reaches_what_a_forced_restore_and_a_killed_one_leave(ag, store, minio, monkeypatch):
    run = store.run("Adaxyz", fill=True)
    store("maintain")
    store("backup", ag.cwd / "backup")
    store("archive", "--to", minio.url)
    assert "next erasure" in store("restore", ag.cwd / "backup", "--force").err
    with monkeypatch.context() as patch:  # as after a kill, nothing is cleared up
        patch.setattr(restore, "migrate", lambda *_, **__: 1 / 0)
        patch.setattr(objects.Objects, "erase", lambda *_: None)
        store("restore", ag.cwd / "backup", "--force", "--archive-to", minio.url, status=1)
    other = Builder(ag.cwd / "other", **store.environment)
    other("restore", ag.cwd / "backup", "--archive-to", minio.url)
    assert len(minio.names()) == 3
    store("segment-rewrite", run)
    other("purge", "--run", other.run())
    assert (len(minio.names()), other("verify", "--all").json["ok"]) == (1, True)
