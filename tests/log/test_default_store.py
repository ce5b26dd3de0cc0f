"""Where the store is when none is named, and that git leaves it alone."""

import json
import os
import subprocess
import sys

import pytest
from support.cli import program


@pytest.fixture
def top(ag):
    """A git work tree with the folders a/deep and b."""
    del ag.env["AG_DIR"]
    ag.env |= {"HOME": str(ag.cwd), "GIT_CONFIG_GLOBAL": os.devnull}
    top = ag.cwd / "repo"
    for folder in ("a/deep", "b"):
        (top / folder).mkdir(parents=True)
    git(ag, top, "init", "--quiet")
    return top


def git(ag, folder, *words):
    done = subprocess.run([program("git"), *words], cwd=folder, env=ag.env, check=True, capture_output=True, text=True)
    return done.stdout


def store_from(ag, folder):
    ag.cwd = folder
    return ag("init").json["dir"]


def test_every_folder_of_a_work_tree_has_the_same_store_at_every_door(ag, top):
    ag.cwd = top / "a/deep"
    run = ag.start()
    assert {store_from(ag, folder) for folder in (top, top / "a", top / "b")} == {str(top / ".activegraph")}
    assert ag.shell('eval "$(active-graph shell)"; cd ../a; ag_runs').json["run"] == run
    code = "from activegraph_cli import Store; print(Store().runs()[0]['run'])"
    assert ag.shell(f'{sys.executable} -c "{code}"').out.strip() == run
    stopped = ag("exec", "--", "false", status=1)
    assert "--dir" not in stopped.err
    code = "from activegraph_cli.doors.cli.completion.stored import StoreNames; print(*StoreNames(None).runs('r'))"
    assert run in ag.shell(f'{sys.executable} -c "{code}"').out.split()


def test_the_nearest_store_counts(ag, top):
    store_from(ag, top)
    (top / "a/.activegraph").mkdir()
    assert store_from(ag, top / "a/deep") == str(top / "a/.activegraph")


def test_a_linked_work_tree_has_its_own_store(ag, top):
    store_from(ag, top)
    git(ag, top, "-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "--allow-empty", "-m", "first")
    git(ag, top, "worktree", "add", "b/linked")
    (top / "b/linked/sub").mkdir()
    assert store_from(ag, top / "b/linked/sub") == str(top / "b/linked/.activegraph")


def test_outside_a_work_tree_only_the_working_folder_counts(ag, top):
    outside = top.parent
    (outside / "plain").mkdir()
    for folder in (outside, outside / "plain", top):
        assert store_from(ag, folder) == str(folder / ".activegraph")


def test_the_projects_in_a_home_that_is_in_git_do_not_share_a_new_store(ag, top):
    ag.env["HOME"] = str(top)
    assert store_from(ag, top / "b") == str(top / "b/.activegraph")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_store_is_passed_over(ag, top):
    os.chown(store_from(ag, top), 12345, -1)
    assert store_from(ag, top / "b") == str(top / "b/.activegraph")


def test_git_ignores_the_default_store_and_none_of_the_users_files(ag, top):
    store_from(ag, top)
    (top / ".activegraph/.gitignore").unlink()  # as an earlier release left it
    ag("runs")
    ag("backup", top.parent / "backup")
    ag("restore", top.parent / "backup", "--force")
    assert ag("doctor").json["ok"]
    assert git(ag, top, "status", "--porcelain") == ""
    (top / "b/mine").touch()
    ag("init", "--dir", "b")
    assert "b/mine" in git(ag, top, "status", "--porcelain", "--untracked-files=all")


def test_a_restore_that_fails_leaves_no_folder(ag, top):
    ag.cwd = top
    ag("restore", "b", status=5)
    assert not (top / ".activegraph").exists()
    assert json.loads(ag("runs").err)["warning"].startswith("there is no store")
