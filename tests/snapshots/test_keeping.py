"""Snapshots in recordings, and in the upkeep of a store."""

import hashlib
import json
import os

import pytest
from support.editing import picture

SIZE = 200_000


def test_a_recording_has_files_only_if_asked(ag, project):
    project.init()
    project.work("printf 'un%s' seen >x; head -c 700000 /dev/urandom >bin; : >empty", "echo 2 >>x")
    assert "unseen" not in ag("export", "--run", "key:k").out
    ag("export", "--run", "key:k", "--files", "-o", "../run.jsonl")
    diffs = project.diffs()
    assert ag("check", "../run.jsonl", "--", *project.argv).lines[-1]["ok"]
    ag.env["AG_DIR"] = str(project.out / "other")
    run = ag("import", "../run.jsonl").json["run"]
    assert project.diffs(run) == diffs
    assert project.edits(run=run).json["folder"] is None
    fork = project.fork(1, "echo 3 >>x", run)["run"]
    folder = ag("exec", "--run", fork, "--continue", "--own-folder", "--", *project.argv).out.strip()
    assert picture(project.root / folder) == picture(project.root) | {"x": (b"unseen3\n", 0)}


def recording_with(ag, path, link=None):
    """A recording whose snapshot has this path, and a closing record that fits."""
    *lines, closing = ag("export", "--files").lines
    lines = [line for line in lines if "file_content" not in line and "file_entry" not in line]

    def add(text):
        lines.append({"file_content": hashlib.sha256(text.encode()).hexdigest()[:32], "data": text})
        return lines[-1]["file_content"]

    changes = {path: [None, ["644", add("planted"), [], ""]]}
    changes |= {link: [None, ["link", add(".."), [], ""]]} if link else {}
    entry = {
        "seq": 1,
        "kind": "step",
        "snapshot": add(json.dumps({"parent": "", "base": "", "size": 1, "changes": changes})),
    }
    closing["files"] = hashlib.sha256(json.dumps(entry, separators=(",", ":")).encode()).hexdigest()
    return "".join(json.dumps(line) + "\n" for line in [*lines, {"file_entry": entry}, closing])


def test_a_recordings_paths_are_not_trusted(ag, run):
    (ag.cwd / "work").mkdir()
    ag("snapshot", "work")
    for path in ("../planted", str(ag.cwd / "planted"), ".git/hooks/x", "a/.GIT/config", "a//b"):
        assert "leads out" in ag("import", "-", stdin=recording_with(ag, path), status=2).message
    assert (
        "altered"
        in ag(
            "import", "-", stdin=recording_with(ag, "x").replace('"seq": 1, "kind"', '"seq": 2, "kind"'), status=2
        ).message
    )
    assert (
        "does not match"
        in ag("import", "-", stdin=recording_with(ag, "x").replace("planted", "other"), status=2).message
    )
    assert len(ag("runs").lines) == 1
    imported = ag("import", "-", stdin=recording_with(ag, "up/planted", link="up")).json["run"]
    assert list(ag("edits", "--run", imported, "--to", "copy").json["missing"]) == ["up/planted"]
    assert not (ag.cwd / "planted").exists()
    assert "neither an empty folder" in ag("edits", "--to", ".", status=2).message


def test_a_file_with_one_of_todays_secrets_is_not_exported(ag, run):
    (ag.cwd / "work").mkdir()
    (ag.cwd / "work/x").write_text("plain-words-1234")
    ag("snapshot", "work")
    recording, known = ag("export", "--files").out, {"SHOP_TOKEN": "plain-words-1234"}
    assert ag("export", "--files", env=known, status=2).out == ""
    assert "SHOP_TOKEN" in ag("import", "-", stdin=recording, env=known, status=2).message


@pytest.fixture
def kept(ag):
    """Two runs that share a large file, of which the first also has one of its own."""
    (folder := ag.cwd / "work").mkdir()
    (folder / "shared").write_bytes(os.urandom(SIZE))
    runs = ag.start(), ag.start()
    ag("snapshot", "--run", runs[1], "work")
    (folder / "own").write_bytes(os.urandom(SIZE))
    (folder / "again").write_bytes((folder / "own").read_bytes())
    ag("snapshot", "--run", runs[0], "work")
    return runs


def test_a_content_is_stored_once_and_goes_with_the_last_run_that_has_it(ag, kept):
    def is_there(name):
        return any((ag.cwd / "work" / name).read_bytes()[3000:3040] in path.read_bytes() for path in ag.store.iterdir())

    ((size,),) = ag.sql("ag-catalog.db", "SELECT sum(length(value)) FROM config WHERE key GLOB '~content:*'")
    assert (2 * SIZE < size < 2.1 * SIZE, is_there("own")) == (True, True)
    ag("purge", "--run", kept[0])
    assert (is_there("own"), is_there("shared"), ag("verify", "--all").json["ok"]) == (False, True, True)
    ag("run-end", "--run", kept[1])
    ag("maintain", "--older-than", "0")
    assert not is_there("shared")
    assert ag.sql("ag-catalog.db", "SELECT key FROM config WHERE key GLOB '~holds*' OR key GLOB '~snap*'") == []


def test_a_copy_has_them_and_erases_them(on_each, ag, kept):
    ag("purge", "--run", kept[1])
    assert ag("verify", "--all").json["ok"]
    ag("copy", "--to", "other")
    ag("edits", "--dir", "other", "--run", kept[0], "--to", "copy", env={"AG_URL": ""})
    assert picture(ag.cwd / "copy") == picture(ag.cwd / "work")


def test_they_reach_postgres_and_are_erased_there(ag, kept, postgres):
    import psycopg

    ag("copy", "--to", url := postgres.new_store())
    ag.env |= {"AG_URL": url, "AG_DIR": str(ag.cwd / "host")}
    ag("edits", "--run", kept[0], "--to", "copy")
    assert picture(ag.cwd / "copy") == picture(ag.cwd / "work")
    for run in kept:
        ag("purge", "--run", run)
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT key FROM ag_config WHERE key LIKE '~%'").fetchall() == []


def test_a_backup_has_them_and_verify_finds_damage(ag, kept):
    ag("backup", "backup")
    ag.sql("ag-catalog.db", "UPDATE config SET value = zeroblob(length(value)) WHERE key GLOB '~content:*:0000007'")
    assert {problem["kind"] for problem in ag("verify", "--all", status=1).json["problems"]} == {"snapshot"}
    assert "damaged" in ag("edits", "--run", kept[0], "--to", "copy", status=5).message
    assert not (ag.cwd / "copy").exists()
    ag("restore", "backup", "--force")
    ag("edits", "--run", kept[0], "--to", "copy")
    assert picture(ag.cwd / "copy") == picture(ag.cwd / "work")
