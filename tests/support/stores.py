"""Stores with several segments, and looking into their bytes."""

import contextlib
import hashlib
import json
import os
import random

from activegraph_cli.db.driver import sqlite
from support.cli import created, event, ndjson
from support.inprocess import call

TINY = {"AG_SEG_MAX_BYTES": "262144"}
CATALOG = "ag-catalog.db"


def segment(n):
    return f"seg-{n:06d}.db"


def story(word, count=3):
    """Events of every stored form, each of which holds the word."""
    rng = random.Random(word)
    for n in range(count):
        yield created("doc", {"text": f"{word} {n} " * rng.randrange(1, 150)}, idem=f"{word}-{n}")
        yield event("llm.requested", {"model": f"{word}-model", "n": n}, **{"as": f"q{n}"})
        figures = {"estimated_cost_usd": rng.random(), "usage": {"total_tokens": 7}, "dur_ms": rng.randrange(99)}
        yield event("llm.responded", {"model": f"{word}-model"}, caused_by=f"$q{n}", ctx=figures | {"note": word})
        yield event("tool.requested", {"name": f"{word}-tool"})


class Builder:
    """Makes a store in this process, which is quick."""

    def __init__(self, folder, **environment):
        self.folder, self.environment = folder, TINY | environment

    def __call__(self, *args, **options):
        return call(self.folder, *args, **self.environment | options)

    def run(self, word="plain", parent=None, end=True, fill=False, count=3):
        labels = ["--goal", f"{word} goal", "--tags", json.dumps([word])]
        origin = ["--parent", parent[0], "--at-seq", parent[1]] if parent else []
        run = self("run-start", *labels, *origin).json["run"]
        self(
            "emit-batch",
            "--run",
            run,
            stdin=ndjson([*story(word, count), *[event("x.page", {word: "x" * 270_000})] * fill]),
        )
        if end:
            self("run-end", "--run", run)
        return run

    def digests(self):
        runs = [row["run"] for row in self("runs").lines if row["status"] != "purged"]
        return {run: self("digest", "--run", run).json["digest"] for run in runs}


def sealed_run(ag):
    store = Builder(ag.store)
    store.run(fill=True)  # so that the next run has a segment to itself
    run = store.run(fill=True)
    store("maintain")
    return run


def holding(folder, word):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if not path.name.endswith(".lock")}


def damage(path, find=None):
    """Change one byte of a text, or else ruin the first page of the first table."""
    data = bytearray(path.read_bytes())
    if find:
        data[data.index(find.encode())] ^= 1
    else:
        data[2 * 8192 : 3 * 8192] = b"\xff" * 8192
    mode = path.stat().st_mode
    path.chmod(0o600)
    path.write_bytes(data)
    path.chmod(mode)


def downgrade(folder, version):
    """Turn a store into one of version 1 or 2, as the contract describes them."""
    with contextlib.closing(sqlite.connect(str(folder / CATALOG), isolation_level=None)) as catalog:
        for seg_id, state in catalog.execute("SELECT seg_id, state FROM segments").fetchall():
            path = folder / segment(seg_id)
            os.chmod(path, 0o600)
            with contextlib.closing(sqlite.connect(str(path), isolation_level=None)) as old:
                if version == 1:
                    old.executescript("DROP INDEX idx_re_objn; DROP INDEX idx_re_reqhash")
                    for column in ("req_hash", "obj_kind", "obj_n"):
                        old.execute(f"ALTER TABLE run_events DROP COLUMN {column}")
                old.execute(f"PRAGMA user_version = {version}")
            if state == "sealed":
                os.chmod(path, 0o400)
                file_hash = hashlib.sha256(path.read_bytes()).digest()
                catalog.execute("UPDATE segments SET file_sha3 = ? WHERE seg_id = ?", (file_hash, seg_id))
        catalog.executescript(f"DROP TABLE behaviors; PRAGMA user_version = {version}")
