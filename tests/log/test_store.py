import hashlib
import json
import os
import shutil
import tarfile

import pytest
from support.cli import ROOT, created

from activegraph_cli.db import layout
from activegraph_cli.errors import StorageError, UnauthorizedError

CATALOG, SEGMENT = "ag-catalog.db", "seg-000001.db"
SPECIMENS = ROOT / "tests" / "specimens"


def _opens_whole(ag, specimen):
    with tarfile.open(SPECIMENS / specimen) as archive:
        for member in archive:
            if member.isfile():
                (ag.cwd / member.name).parent.mkdir(exist_ok=True)
                (ag.cwd / member.name).write_bytes(archive.extractfile(member).read())
    expected = json.loads((ag.cwd / "expected.json").read_text())
    assert len(expected) > 5
    for command, lines in expected.items():
        for found, wanted in zip(ag(*command.split()).lines, lines, strict=True):
            assert _narrowed(found, wanted) == wanted


def _narrowed(found, wanted):
    """A result without the fields that later releases have added, to it or to the rows of its tables."""
    tables = {
        name: [{key: new[key] for key in old} for new, old in zip(found[name], wanted[name], strict=True)]
        for name in wanted.keys() & {"models", "tools", "by_model", "by_tool"}
    }
    return {name: found[name] for name in wanted} | tables


def test_the_specimen_of_format_3_opens_whole(ag):
    _opens_whole(ag, "store-v3.tar.gz")


def test_the_specimen_with_a_pack_and_patches_opens_whole_and_goes_on(ag):
    _opens_whole(ag, "store-v3-packs.tar.gz")
    ag.env["AG_RUN"] = ag("runs").json["run"]
    ag("approve", "p3", "--by", "reviewer")
    ag("react", "--strict")
    assert ag.objects("--kind", "reply") == {"reply#1": {"text": "approved"}, "reply#2": {"text": "Seen: b"}}
    assert ("note#2", "follows", "note#1") in ag.edges()
    assert ag.emit("object.removed", {"id": "reply#1"}, status=8).json["patch"] == "p4"


def test_the_files_are_as_the_bash_port_needs_them(ag, run):
    config = dict(ag.sql(CATALOG, "SELECT * FROM config"))
    for name, role in ((CATALOG, "catalog"), (SEGMENT, "segment")):
        pragmas = [
            ag.sql(name, f"PRAGMA {p}")[0][0] for p in ("user_version", "page_size", "auto_vacuum", "journal_mode")
        ]
        assert pragmas == [3, 8192, 2, "wal"]
        texts = ag.sql(
            name, "SELECT sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite_%' ORDER BY name"
        )
        assert config[f"{role}_schema_sha3"] == hashlib.sha3_256("\n".join(t for (t,) in texts).encode()).hexdigest()
    env = json.loads(ag.sql(CATALOG, "SELECT json(env) FROM runs")[0][0])
    assert (list(env), len(env["build"])) == (["harness", "build", "os", "sqlite", "python"], 12)
    ag.emit("x.mine")
    assert ag.sql(SEGMENT, "SELECT tid, typeof(payload) FROM run_events") == [(1, "blob"), (100, "blob")]


@pytest.mark.parametrize(
    "name", ["a b", "a#b?mode=ro", "100%20", "é'\"", os.fsdecode(b"\xff")][: 5 if os.uname()[0] == "Linux" else 4]
)
def test_odd_paths_in_the_c_locale(ag, name):
    ag.env |= {"AG_DIR": f"{name}/deep", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ag.env["AG_RUN"] = ag.start("--goal", "日本")
    ag.emit("object.created", '{"kind":"a","data":"é"}')
    assert (ag.objects(), ag("runs").json["goal"]) == ({"a#1": "é"}, "日本")
    assert os.listdir(ag.cwd) == [name]


def test_a_copied_store_stands_alone(ag, run):
    shutil.copytree(ag.store, ag.cwd / "copy")
    ag.emit("x.a", {}, "--dir", "copy")
    assert len(ag.events()) == 1
    assert ag.sql("../copy/" + CATALOG, "SELECT path FROM segments") == [(str(ag.cwd / "copy" / SEGMENT),)]


def test_modes_are_private_whatever_the_umask(ag):
    ag.store.mkdir(mode=0o755)
    run = ag.start(umask=0)
    ag.batch(created("a"), run=run, umask=0)
    ag("graph", "--run", run, umask=0)
    assert {path.stat().st_mode & 0o777 for path in ag.store.iterdir()} == {0o600}
    assert ag.store.stat().st_mode & 0o777 == 0o700


def test_another_users_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(UnauthorizedError):
        layout.holds_store(str(tmp_path))


def test_mounts_without_sound_locks(tmp_path, monkeypatch):
    table = tmp_path / "mountinfo"
    table.write_text("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:7 / /mnt/a\\040b rw shared:1 - 9p drvfs rw\n")
    assert layout.file_system(os.makedev(0, 7), str(table)) == "9p"
    monkeypatch.setattr(os, "major", lambda _: 0)
    monkeypatch.setattr(layout, "file_system", lambda _: "9p")
    with pytest.raises(StorageError, match="9p"):
        layout.admit(str(tmp_path), print)
    monkeypatch.setattr(layout, "file_system", lambda _: "nfs4")
    warnings = []
    layout.admit(str(tmp_path), warnings.append)
    assert "nfs4" in warnings[0]


@pytest.mark.parametrize("command", ["runs", "stats", "insights", "behaviors"])
def test_reading_no_store_answers_as_an_empty_one(ag, command):
    missing = ag(command)
    assert (len(missing.warnings), ag.store.exists()) == (1, False)
    ag("init")
    assert ag(command).out == missing.out


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (CATALOG, "PRAGMA user_version = 2", ["user_version=2", "migrate"]),
        (CATALOG, "PRAGMA user_version = 9", ["user_version=9", "NEWER"]),
        (CATALOG, "CREATE TABLE extra (a)", ["catalog schema fingerprint mismatch"]),
        (SEGMENT, "DROP INDEX idx_re_idem", ["segment schema fingerprint mismatch"]),
        (CATALOG, "UPDATE config SET value = 'md5' WHERE key = 'file_hash_algo'", ["file_hash_algo", "md5"]),
    ],
)
def test_a_changed_schema_is_exit_65(ag, run, name, change, words):
    ag.sql(name, change)
    assert all(word in ag.emit("x.a", status=65).message for word in words)
    assert words[0] in ag("doctor", status=1).json["problems"][0]


@pytest.mark.parametrize("name", [CATALOG, SEGMENT])
@pytest.mark.parametrize("content", [None, b"", b"not a database" * 99], ids=["missing", "empty", "garbage"])
def test_a_broken_file_is_named_and_never_replaced(ag, run, name, content):
    path = ag.store / name
    path.unlink() if content is None else path.write_bytes(content)
    assert f"cannot open {path}" in ag("run-start", status=5).message
    assert (path.read_bytes() if path.exists() else None) == content
    assert name in ag("doctor", status=1).message


def test_doctor_needs_no_store(ag):
    assert (ag("doctor").json["ok"], ag.store.exists()) == (True, False)
    ag.store.touch()
    assert ag("doctor", status=1).json["dir_ok"] is False
    ag("run-start", status=5)


def test_the_specimen_of_the_format_on_postgresql_opens_whole(ag, postgres):
    ag.env |= {"AG_URL": postgres.new_store(), "AG_RUN": "r1798216509-c78f"}
    postgres.sql(ag.env["AG_URL"], (ROOT / "tests" / "specimens" / "postgres-v1.sql").read_text())
    ag("verify", "--chain", "--digest", "5:1ad776546587de203bd73a6ba2108af89318e2011c0ef9e175ba1cd8b0346ccf")
    assert ag("call", "--name", "t", "--offline", "--", "echo", "hello").out == "hello\n"
    assert ag.emit("object.created", {"kind": "a"}).json["id"] == "a#3"
    assert (ag("runs", "--tag", "kept").json["status"], ag("behaviors").json["behavior"]) == ("done", "b")


def test_a_copy_to_a_folder_has_the_same_runs_and_catches_up(ag, run):
    ag.batch(created("a"), created("b"))
    runs = [run, ag.fork(run, 2)]
    assert ag("copy", "--to", "elsewhere").json["runs"] == 2
    ag.emit("x.later")
    assert ag("copy", "--to", "elsewhere").json["copied"] == 1
    for each in runs:
        assert ag.events("--run", each, "--dir", "elsewhere") == ag.events("--run", each)
