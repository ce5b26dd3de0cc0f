"""`coder` in a real repository, with a model that is scripted in each provider's shape."""

import os
import signal
from pathlib import Path

import pytest
from support.cli import until
from support.models import Reply

BROKEN, MENDED = "def add(a, b):\r\n    return a - b\r\n", "def add(a, b):\r\n    return a + b\r\n"
EDIT = ("edit_file", {"path": "calc.py", "old": "b):\n    return a - b", "new": "b):\n    return a + b"})


@pytest.fixture
def repo(ag, run, model):
    ag.env |= {"AG_MODEL": "gpt-scripted", "XDG_CACHE_HOME": str(ag.cwd / "cache"), "OUT": str(ag.cwd)}
    ag.env |= {"GIT_CONFIG_GLOBAL": os.devnull}
    (path := ag.cwd / "repo").mkdir()
    (path / "calc.py").write_bytes(BROKEN.encode())
    (path / "test_calc.py").write_text("from calc import add\nassert add(2, 2) == 4, 'not four'\n")
    (path / "up").symlink_to(ag.cwd)
    ag.shell("cd repo && git init -qb main && git add . && git -c user.name=a -c user.email=a@b commit -qm start")
    ag("pack-load", "coder", "--set", "test=python test_calc.py", "--set", 'read_only=["test_*"]')
    return path


def play(model, *turns):
    """Each turn is a text or a list of calls. The conversation so far says which is next."""

    def reply(request):
        turn = turns[sum(message["role"] == "assistant" for message in request.body["messages"])]
        return turn if isinstance(turn, str) else Reply(None, calls=turn)

    model.default = reply


def fix(ag, *more, status=0):
    return ag("coder", "fix", "--repo", "repo", "2 + 2 is 0", *more, status=status)


def command(line):
    return "run_command", {"command": line}


@pytest.mark.parametrize("name", ["gpt-scripted", "claude-scripted"])
def test_it_mends_a_test_through_a_kill_and_two_approvals(ag, repo, model, name):
    ag.env["AG_MODEL"] = name
    looking = [("run_tests", {}), ("search_files", {"pattern": "def add"}), ("read_file", {"path": "calc.py"})]
    first, second = command('echo 1 >>"$OUT/ran"; echo x >note; exit 3'), command('echo 2 >>"$OUT/ran"; cat note')
    play(model, looking, [first], [EDIT], [second], "Add, and do not subtract")
    fix(ag, status=8)
    assert all(map(str.__contains__, model.requests[-1].results, ("not four", "calc.py:1:def add", "a - b")))
    ag("approve", "p1", "--by", "operator")
    model.queue(Reply(None, calls=[EDIT]), Reply(fault="hang"))
    killed = ag.spawn("coder", "fix", start_new_session=True)
    until(lambda: len(model.requests) == 4)
    worker = ag.shell(f"pgrep -P {killed.pid} -f worker").out
    for group in (killed.pid, int(worker)):
        os.killpg(group, signal.SIGKILL)
    killed.wait()
    fix(ag, status=8)
    ag("approve", "p2", "--by", "operator")
    assert "+    return a + b" in fix(ag).out
    assert (len(model.requests), (ag.cwd / "ran").read_text()) == (6, "1\n2\n")
    (change,) = ag.objects("--kind", "change").values()
    assert (change["branch"], change["files"]) == ("coder/add-and-do-not-subtract", ["calc.py", "note"])
    assert ag.shell(f"git -C repo show {change['branch']}:calc.py").out == MENDED
    assert ag.shell(
        "cd repo; git status --short; git worktree list | wc -l; git log --oneline | wc -l"
    ).out.split() == ["1", "1"]
    behind = [call["name"] for call in ag("explain", "--obj", "change#1").json["calls"]]
    assert {name, "edit_file", "run_command", "run_tests"} <= set(behind)
    assert fix(ag).out.startswith("change#1 is on the branch")
    ag("export", "-o", "run.jsonl")
    repo.rename(ag.cwd / "gone")
    assert ag("check", "--dir", "elsewhere", "run.jsonl").json["ok"]


def test_a_fork_gets_the_files_as_they_were_and_a_branch_of_its_own(ag, run, repo, model):
    write = ("write_file", {"path": "docs/new.txt", "content": "new"})
    play(model, [write], [EDIT], "Mend it")
    fix(ag)
    assert ag.shell("git -C repo for-each-ref '--format=%(refname)'").out.split() == [
        "refs/heads/coder/mend-it",
        "refs/heads/main",
    ]
    ag.shell("git -C repo gc -q --prune=now")
    assert [call["files"] for call in ag("calls").lines if "files" in call] == [["docs/new.txt"], ["calc.py"]]
    edit = next(call for call in ag("calls").lines if call["name"] == "edit_file")
    ag.env["AG_RUN"] = ag.fork(run, edit["seq"] - 3)
    folder = Path(ag("coder", "files").out.strip())
    assert ((folder / "calc.py").read_bytes().decode(), (folder / "docs/new.txt").read_text()) == (BROKEN, "new")
    other = [("delete_file", {"path": "docs/new.txt"}), ("write_file", {"path": "calc.py", "content": "add = pow\n"})]
    ag.env["AG_RUN"] = ag.fork(run, ag.events("--run", run, "--type", "tool.responded")[1]["seq"])
    play(model, [write], other, "Mend it")
    assert "coder/mend-it-2" in fix(ag).out
    assert ag.objects("--kind", "change")["change#1"]["files"] == ["calc.py"]
    assert ag.shell("git -C repo show coder/mend-it:calc.py").out == MENDED


def test_a_fix_goes_on_from_a_recording_with_files_and_keeps_what_git_ignores(ag, repo, model):
    token = "ghp_" + "a1B2c3D4" * 4
    ag.shell(f"cd repo; echo '*.gen' >.gitignore; echo {token} >conf; git add .")
    ag.shell("git -C repo -c user.name=a -c user.email=a@b commit -qm more")
    edits = [
        ("write_file", {"path": "x.gen", "content": "x"}),
        ("edit_file", {"path": "conf", "old": "\n", "new": "!"}),
    ]
    play(model, edits, [command("true")], [EDIT], "Mend it")
    fix(ag, status=8)
    ag("reject", "p1", "--reason", "no need")
    assert token not in ag("export", "--files", "-o", "run.jsonl").out + (ag.cwd / "run.jsonl").read_text()
    ag.env["AG_DIR"] = str(ag.cwd / "other")
    ag.env["AG_RUN"] = ag("import", "run.jsonl").json["run"]
    ag("pack-load", "coder", "--set", "test=python test_calc.py")
    fix(ag)
    assert ag.shell("git -C repo show coder/mend-it:x.gen coder/mend-it:conf").out == f"x{token}!"


def test_no_path_leaves_the_worktree_and_failing_tests_leave_no_branch(ag, repo, model):
    (ag.cwd / "secret").write_text("hidden words")
    paths = ["../../../../secret", str(ag.cwd / "secret"), "up/secret", ".git", "a/../.GIT/config"]
    tries = [
        (tool, {"path": path, "content": "x", "pattern": "."})
        for path in paths
        for tool in ("read_file", "write_file", "delete_file", "search_files")
    ]
    cheat = ("write_file", {"path": "test_calc.py", "content": ""})
    play(model, [*tries, cheat], "Done", [("write_file", {"path": "x", "content": ""})], "Done", "Done")
    failed = fix(ag, status=1)
    *outside, cheated = model.requests[1].results
    assert all("is outside the repository" in result for result in outside)
    assert ("read-only" in cheated, "No file has been changed" in model.requests[2].prompt) == (True, True)
    assert "not four" in failed.message
    assert (ag.shell("git -C repo branch --list 'coder/*'").out, (ag.cwd / "secret").read_text()) == (
        "",
        "hidden words",
    )
    forged = {"fix": "fix#1", "snapshot": ag.objects("--kind", "fix")["fix#1"]["base"]}
    forged |= dict.fromkeys(("branch", "commit", "summary", "diff"), "")
    assert "no passing tests" in ag.emit("object.created", {"kind": "change", "data": forged}, status=6).message


def test_an_imported_run_does_not_bring_its_test_command(ag, repo, model):
    ag("pack-load", "coder", "--set", "max_turns=9")  # the command stays
    play(model, [command("true")], [EDIT], "Mend it")
    fix(ag, status=8)
    ag("reject", "p1", "--reason", "no need")
    ag("export", "-o", "run.jsonl")
    ag.env["AG_DIR"] = str(ag.cwd / "other")
    ag.env["AG_RUN"] = ag("import", "run.jsonl").json["run"]
    assert "no test command has been given in this store" in fix(ag, status=2).message
    assert "no test command" in ag("react", "--strict", status=1).err
    ag("pack-load", "coder", "--set", "test=python test_calc.py")
    assert "coder/mend-it" in fix(ag).out
    assert "no need" in model.requests[-1].results[0]


def test_it_refuses_what_is_no_repository_or_no_issue(ag, repo):
    assert "no git repository" in ag("coder", "fix", "--repo", "/", "x", status=2).message
    assert "no commit nope" in fix(ag, "--base", "nope", status=2).message
    ag("coder", "fix", " ", status=2)
    ag("coder", "fix", status=3)
    assert ag.objects() == {}


def test_the_tests_import_the_worktree_and_not_an_installed_checkout(ag, repo, model):
    ag.shell("cd repo && mkdir src t && git mv calc.py src && git mv test_calc.py t")
    ag.shell("git -C repo -c user.name=a -c user.email=a@b commit -qm move")
    ag.env["PYTHONPATH"] = str(repo / "src")
    ag("pack-load", "coder", "--set", "test=python t/test_calc.py", "--set", 'read_only=["./test_*"]')
    weaken = ("write_file", {"path": "t/test_calc.py", "content": ""})
    play(model, [weaken, (EDIT[0], EDIT[1] | {"path": "src/calc.py"})], "Add")
    assert "+    return a + b" in fix(ag).out
    assert "read-only" in model.requests[-1].results[0]
