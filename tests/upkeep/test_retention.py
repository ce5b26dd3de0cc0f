"""Retention and --abandon-after never make a job run twice, or end one that may still go on."""

import pytest
from support.recorded import effects
from support.stores import holding

PAY = ("active-graph", "call", "--name", "pay", "--", "sh", "-c", "echo paid >>effects")
KEY = "invoice-of-Ada"


def job(ag, *more, key=KEY, **options):
    return ag("exec", *more, "--key", key, "--", *PAY, **options)


def states(ag):
    return {run["tags"][0].removeprefix("key:"): run["state"] for run in ag("runs").lines if run["tags"]}


def test_a_done_job_stays_done_until_its_key_is_freed(ag, on_each):
    job(ag)
    (erased,) = ag("maintain", "--older-than", "0").json["erased"]
    assert holding(ag.store, KEY) == []
    assert f"purge --run {erased}" in job(ag).warnings[0]
    assert "purged" in ag("events", "--run", f"key:{KEY}", status=3).message
    ag("purge", "--run", erased, "--dry-run")
    job(ag)
    assert effects(ag) == ["paid"]
    ag("purge", "--run", f"key:{KEY}")
    job(ag)
    assert len(effects(ag)) == 2
    ag("purge", "--run", f"key:{KEY}")  # a run that retention has not erased
    job(ag)
    assert len(effects(ag)) == 3


def test_a_failed_job_stays_failed(ag, on_each):
    ag("exec", "--key", "k", "--", "false", status=1)
    ag("maintain", "--abandon-after", "0")
    ag("maintain", "--older-than", "0")
    assert "ended as failed" in job(ag, key="k", status=2).message
    assert not (ag.cwd / "effects").exists()


def test_a_key_is_remembered_as_the_fork_that_took_it_ended(ag, on_each):
    parent = ag.start("--tags", '["key:k"]')
    fork = ag.fork(parent, 1, "--take-key")
    job(ag, key="k")
    ag.fork(parent, 1)  # it keeps the parent, to which the key must not fall back
    assert ag("maintain", "--older-than", "0").json["erased"] == [fork]
    assert "ended as done" in job(ag, key="k").warnings[0]
    ag.fork(parent, 1, "--take-key")
    job(ag, key="k")
    assert len(effects(ag)) == 2


def test_keys_go_through_a_backup(ag):
    job(ag)
    ag("maintain", "--older-than", "0")
    ag("backup", "backup")
    ag("restore", "backup", "--dir", "restored")
    job(ag, "--dir", "restored")
    assert effects(ag) == ["paid"]


@pytest.mark.parametrize("target", ["folder", "postgresql"])
def test_keys_go_through_a_copy_and_so_does_their_freeing(ag, request, target):
    place = request.getfixturevalue("postgres").new_store() if target == "postgresql" else "copy"
    there = {"AG_URL": place} if target == "postgresql" else {"AG_DIR": place}
    job(ag)
    ag("maintain", "--older-than", "0")
    ag("copy", "--to", place)
    ag("copy", "--to", "back", env=there)
    job(ag, env=there)
    job(ag, "--dir", "back")
    assert effects(ag) == ["paid"]
    ag("purge", "--run", f"key:{KEY}")
    ag("copy", "--to", place)
    job(ag, env=there)
    assert len(effects(ag)) == 2


@pytest.mark.parametrize("by_fork", [False, True])
def test_children_stay_at_any_depth_while_they_are_needed(ag, on_each, by_fork):
    nested = f"active-graph exec -- active-graph exec --key inner -- {' '.join(map(repr, PAY))}"
    words = ("exec", "--key", "night", "--", "sh", "-c", f"{nested} && test -e go")
    ag(*words, status=1)
    if by_fork:
        ag.fork("key:night", 1, "--take-key")
    result = ag("maintain", "--older-than", "0").json
    assert result["erased"] == []
    assert [run["reason"] for run in result["kept"]] == ["ancestor of a kept fork"] * by_fork + [
        "child of a kept run"
    ] * 2
    (ag.cwd / "go").touch()
    ag(*words)
    assert effects(ag) == ["paid"]
    assert ag("maintain", "--older-than", "0", "--keep-tag", "key:night").json["erased"] == []
    ag("maintain", "--older-than", "0")
    assert {run["status"] for run in ag("runs").lines} == {"purged"}


def test_only_stopped_runs_that_nothing_waits_for_are_abandoned(ag, on_each):
    def inner(key, *words):
        return ("active-graph", "exec", "--key", key, *words)

    ag("exec", "--key", "stopped", "--", *inner("its child", "--", "false"), status=1)
    ag("exec", "--key", "kept", "--", *inner("kept child", "--", "false"), status=1)
    ag("exec", "--key", "waits", "--", *inner("held child", "--approve", "pay", "--", *PAY), status=8)
    ag.start("--tags", '["idle"]')
    before = states(ag)
    assert len(ag("maintain", "--abandon-after", "0", "--keep-tag", "key:kept").json["abandoned"]) == 2
    assert states(ag) == before | {"stopped": "failed", "its child": "failed"}


def test_a_plain_maintain_removes_what_a_purge_only_hid(ag, store):
    run, other = store.run("SECRET"), store.run(fill=True)
    ag("maintain")
    digest = store.digests()[other]
    assert ag("purge", "--run", run).json["mode"] == "tombstone"
    ag("maintain")
    assert (holding(ag.store, "SECRET"), store.digests()) == ([], {other: digest})


@pytest.mark.parametrize("command", ["verify --all", "maintain"])
def test_a_store_that_is_not_there_is_neither_passed_nor_made(ag, on_each, command):
    for _ in range(2):
        refused = ag(*command.split(), status=5)
        assert ("no store" in refused.message, refused.warnings, ag.store.exists()) == (True, [], False)
    ag("init")
    ag(*command.split())


def test_a_backup_that_was_used_as_a_store_is_not_replaced(ag, run):
    ag("backup", "backup")
    (ag.cwd / "backup" / "ag-backup.json").unlink()
    ag.emit("x.newer")
    ag("backup", "backup")
    ag.emit("x.only_there", {}, "--dir", "backup")
    for _ in range(2):
        assert run in ag("backup", "backup", status=2).message
        ag.emit("x.here")
    assert ag.events("--dir", "backup")[-1]["type"] == "x.only_there"
