"""Forks in folders of their own, and resumes in folders that have lost edits."""

import os
import pty
import shutil

import pytest
from support.editing import picture, way_on

TOKEN = "ghp_" + "a1B2c3D4" * 4
EDITS = ("sed -i s/one/eins/ a.txt; echo n >new; rm b.txt", "echo later >>new")


def test_a_fork_goes_on_in_its_own_repository_as_that_was(ag, project):
    project.init("echo a >a.txt; mkdir sub; echo s >sub/s; printf '.env\\nenv/\\n' >.gitignore")
    project.sh('echo A=1 >.env; mkdir env; ln -s "$(command -v python)" env/py; cp ../agent.py .; echo mine >draft')
    ag.cwd, project.argv = project.root / "sub", ["../env/py", str(project.root / "agent.py"), str(project.root)]
    project.work(
        "git checkout -qb fix; echo 1 >>s; git commit -qam first; echo 2 >staged; git add staged",
        "echo late >late; git add late; git commit -qm late",
    )
    before = picture(project.root, with_times=True)
    fork = project.fork(1, 'git commit -qm other; echo here >"$1/here"')
    assert "--continue" in fork["resume"]
    assert ag("show", fork["run"]).json["resume"] == fork["resume"]
    folder = project.go_on(fork["resume"])
    assert picture(project.root, with_times=True) == before
    assert (folder.name, sorted(os.listdir(folder)), (folder / "s").read_text()) == ("sub", ["s", "staged"], "s\n1\n")
    assert sorted(os.listdir(folder.parent)) == [
        ".env",
        ".git",
        ".gitignore",
        "a.txt",
        "agent.py",
        "draft",
        "here",
        "sub",
    ]
    assert project.sh("git log --format=%s; git branch; git ls-files", folder).split() == [
        "other",
        "first",
        "start",
        "*",
        "fix",
        "main",
        "s",
        "staged",
    ]
    assert [call.get("files") for call in project.calls(fork["run"])] == [["sub/s", "sub/staged"], ["here"], None]
    assert project.go_on(fork["resume"]) == folder  # it is done, and prints the same

    second = project.go_on(project.fork(1, "echo 3 >third", fork["run"])["resume"])
    assert (second != folder, sorted(os.listdir(second))) == (True, ["s", "staged", "third"])


def test_a_fork_at_a_seq_is_resumed_there_and_made_again_if_that_is_gone(ag, project):
    project.init()
    project.work(*EDITS)
    line = ag("fork", "key:k", project.calls()[1]["seq"]).json["resume"]
    project.plan(EDITS[0], "echo fork >>new", "kill -9 $PPID")
    project.sh(f"{line} || test $? = 137")
    shutil.rmtree(project.out / "state")
    assert (project.go_on(line) / "new").read_text() == "n\nfork\n"
    project.plan("ls >listed")
    folder = project.go_on(ag("fork", "key:k", 1).json["resume"])
    assert (folder / "listed").read_text().split() == ["a.txt", "b.txt", "listed"]


def test_a_fork_of_a_folder_below_the_working_one(project):
    project.sh("mkdir work; echo 0 >work/log; cp ../agent.py .")
    project.argv = ["python", "agent.py"]
    project.work("echo 1 >>work/log", "echo 2 >>work/log", options=("--files", project.root / "work"))
    fork = project.fork(1, "echo other >>work/log")
    assert (project.go_on(fork["resume"]) / "work/log").read_text() == "0\n1\nother\n"
    assert (project.root / "work/log").read_text() == "0\n1\n2\n"
    assert "+other" in project.diffs(fork["run"])[1]


def test_no_path_of_a_fork_leads_back_to_the_users_folder(ag, project):
    project.init("mkdir sub; echo s >sub/s; printf 'out/\\nkeys.txt\\n' >.gitignore")
    project.sh("mkdir out; echo old >out/log; echo k >keys.txt")
    ag.cwd, ag.env["WORK"] = project.root / "sub", str(project.root)
    project.argv += ["../out/log", f"cat {project.root}/keys.txt", f"--keys={project.root}/keys.txt"]
    project.work(f"echo 1 >{project.root}/top", "true")
    before = picture(project.root, with_times=True)
    fork = project.fork(1, f'echo 2 >>{project.root}/top; echo new >>"$1"; $2 >"$WORK/by-variable"')
    root = project.go_on(fork["resume"]).parent
    assert picture(project.root, with_times=True) == before
    assert project.sh("cat top out/log by-variable", root).split() == ["1", "2", "old", "new", "k"]
    assert str(project.root) not in project.model.requests[-1].text


def test_no_path_through_a_link_leads_back_either(ag, project):
    project.init("mkdir sub; touch sub/s a.txt b.txt")
    project.sh("ln -s project '../my link'; ln -s project ../other")
    link, other = project.out / "my link", project.out / "other"
    ag.cwd = link / "sub"
    ag.env |= {"PWD": str(ag.cwd), "WORK": str(other), "HOME": str(project.out)}
    project.argv = ["sh", "-c", f"cd '{ag.cwd}' && python $OUT/agent.py ~/other/a.txt $0", "../../other/b.txt"]
    project.work(f"echo 1 >'{link}/top'", "true")
    before = picture(project.root, with_times=True)
    fork = project.fork(1, f"""echo 2 | tee s "$1" "$2" "$WORK/made" '{link}/top'""")
    root = project.go_on(fork["resume"]).parent
    assert project.sh("cat sub/s a.txt b.txt made top", root).split() == ["2"] * 5
    second = project.go_on(project.fork(1, 'echo 3 >"$WORK/made"', fork["run"])["resume"]).parent
    assert ((second / "made").read_text(), picture(project.root, with_times=True)) == ("3\n", before)


def test_a_fork_after_a_tool_that_was_a_step_has_its_edit(ag, project):
    project.init()
    agent = project.out / "agent.py"
    as_step = '["active-graph", "call", "--name", "sh", "--", "sh", "-ec"'
    agent.write_text(agent.read_text().replace('["sh", "-ec"', as_step))
    project.work("echo 1 >>log", "echo 2 >>log")
    line = ag("fork", "key:k", project.calls()[1]["response_seq"]).json["resume"]
    project.plan("echo 1 >>log", "echo other >>log")
    assert ("--continue" in line, (project.go_on(line) / "log").read_text()) == (False, "1\nother\n")


def test_a_fork_by_hand_in_its_parents_folder_stops(ag, project):
    project.init()
    project.work(*EDITS)
    fork = project.fork(1, "echo fork >>new")["run"]
    stop = ag("exec", "--run", fork, "--continue", "--", *project.argv, status=8)
    assert stop.message.endswith("was cut: new")
    assert (project.go_on(way_on(stop, "folder of its own")) / "new").read_text() == "n\nfork\n"
    assert (project.root / "new").read_text() == "n\nlater\n"


@pytest.mark.parametrize(
    "making",
    [
        "git worktree add -q --detach ../other",
        'git commit -q --allow-empty -m more; git clone -q --depth 1 "file://$PWD" ../other',
        "git init -q --object-format=sha256 ../other; cp *.txt ../other; cd ../other; git add .; git commit -qm start",
        "git clone -q . ../other; cd ../other; git -c protocol.file.allow=always submodule -q add $OLDPWD module",
    ],
    ids=["linked", "shallow", "sha256", "submodule"],
)
def test_a_fork_of_each_sort_of_work_tree(ag, project, making):
    project.init()
    ag.env |= {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    project.sh(making)
    ag.cwd = project.out / "other"
    project.work("echo 1 | tee -a a.txt $(ls */b.txt 2>/dev/null); git commit -qam first", "true")
    folder = project.go_on(project.fork(1, "git commit -q --allow-empty -m second")["resume"])
    assert picture(folder) == picture(ag.cwd)
    assert project.sh("git log -2 --format=%s", folder).split() == ["second", "first"]


def test_a_fork_has_filtered_files_as_they_are_checked_out(project):
    project.init("""git config filter.turn.clean 'tr ac ca'; git config filter.turn.smudge 'touch .git/ran; tr ac ca'
        git config filter.key.clean 'tr ac ca'; git config filter.key.smudge 'test -e .git/key && tr ac ca'
        touch .git/key; printf 'a filter=turn\\nb filter=key\\n' >.gitattributes; echo abc | tee a >b
        touch -t 202001010000 a b""")
    project.work("true", "true")
    before = picture(project.root, with_times=True)
    fork = project.fork(1, "echo n >new")
    folder = project.go_on(fork["resume"])
    assert project.sh("cat a b; git status -s", folder).split() == ["abc", "cba", "??", "new"]
    assert (project.calls(fork["run"])[1]["files"], picture(project.root, with_times=True)) == (["new"], before)


def test_a_fork_whose_commits_are_gone(ag, project):
    project.init()
    project.work("echo 1 >x; git add x; git commit -qm x", "true")
    forget = "git reflog expire --expire=now --all; git gc -q --prune=now"
    project.sh(f"git reset -q --hard HEAD~; {forget}")
    assert project.sh("git status -s", project.go_on(project.fork(1, "true")["resume"])) == "?? x\n"
    project.sh(f"git commit -q --amend -m other; {forget}")
    refused = ag("exec", "--run", project.fork(1, "true")["run"], "--own-folder", "--", *project.argv, status=3)
    assert ("begin at the commit" in refused.message, len(os.listdir(project.out / "state/active-graph/forks"))) == (
        True,
        1,
    )


@pytest.mark.parametrize("losing", ["git stash -qu", "git checkout -q .", "git clone -q . ../clone"])
def test_a_resume_without_the_edits_stops_and_puts_them_back(ag, project, losing):
    project.init("printf 'one\\ntwo\\n' >a.txt; echo b >b.txt; echo c >c.txt")
    project.sh("echo mine >draft")
    project.work(*EDITS, fails=True)
    wanted, asked = picture(project.root), len(project.model.requests)
    project.sh(losing)
    ag.cwd = project.out / "clone" if "clone" in losing else project.root
    untouched = (ag.cwd / "c.txt").stat().st_mtime_ns
    stop = project.exec("--continue", status=8)
    assert ("a.txt, b.txt" in stop.message, stop.out) == (True, "")
    assert project.go_on(way_on(stop, "put them back")) == ag.cwd
    assert (picture(ag.cwd), len(project.model.requests)) == (wanted, asked)
    assert (ag.cwd / "c.txt").stat().st_mtime_ns == untouched


def test_putting_back_keeps_newer_work(project):
    project.init("seq 1 20 >long; echo a >clash; echo g >gone")
    project.work("sed -i 1s/1/first/ long; echo agent >clash; rm gone; echo n >new", fails=True)
    project.sh("git checkout -q .; rm new; echo user >>long; echo user >clash; echo user >gone")
    project.exec("--continue", status=8)
    result = project.edits("--put-back", ".").json
    assert (result["written"], result["newer"]) == (["long", "new"], ["clash", "gone"])
    assert project.sh("sed -n '1p; $p' long; cat clash gone").split() == ["first", "user", "user", "user"]
    assert "left as they are: clash, gone" in project.exec("--continue").warnings[0]


def test_further_changes_are_no_loss(ag, project):
    project.init()
    project.plan(EDITS[0], "echo half >>a.txt; echo half >half; kill -9 $PPID")
    line = "active-graph exec --key k --continue -- python ../agent.py >log 2>&1"
    project.sh(f"{line} || test $? = 137")
    project.sh(f"rm half; echo user >>new; git add -A; git commit -qm mine; {line}")
    assert ag("show", "key:k").json["status"] == "done"


def test_a_file_that_the_tool_removed_as_exec_was_killed_is_no_loss(ag, project):
    project.init()
    project.plan(EDITS[0], "mv new renamed; kill -9 0")
    assert ag.spawn("exec", "--key", "k", "--", *project.argv, start_new_session=True).wait(60) == -9
    project.sh("git stash -q")
    assert project.exec("--continue", status=8).message.endswith(": a.txt, b.txt")
    project.sh("git stash pop")
    assert "left as they are: new" in project.exec("--continue").warnings[0]


def test_tools_that_run_again_need_no_files(project):
    project.init()
    project.work(*EDITS, fails=True)
    project.sh("git stash -qu")
    project.exec("--no-once")
    assert (project.root / "new").read_text() == "n\nlater\n"


def test_the_edits_of_a_given_answers_tool_are_kept(project):
    project.init()
    project.work(*EDITS)
    fork = project.fork(1, "echo given >given; rm new; kill -9 $PPID")
    project.sh(f"{fork['resume']} || test $? = 137")
    assert project.calls(fork["run"])[1]["files"] == ["given", "new"]
    shutil.rmtree(project.out / "state")
    assert sorted(os.listdir(project.go_on(fork["resume"]))) == [".git", ".gitignore", "a.txt", "given"]


def test_each_attempt_that_is_served_everything_keeps_its_edits(project):
    project.init()
    project.plan("echo x >>log; kill -9 $PPID")
    for count in range(1, 5):
        project.exec("--no-once", status=137)
        assert project.edits("--diff").out.count("+x") == count


@pytest.mark.parametrize("script", ["exit 3", "STOP=1 python ../agent.py"], ids=["before a tool", "after one"])
def test_no_last_snapshot_hides_lost_edits(project, script):
    project.init()
    project.work('test -z "$STOP" || kill -9 $PPID', *EDITS, fails=True)
    project.sh("git stash -qu")
    project.sh(f"! active-graph exec --key k --no-once --no-strict -- sh -c '{script}'")
    assert "has lost edits" in project.exec("--continue", status=8).message


def test_a_terminal_is_asked(ag, project):
    project.init()
    project.work(*EDITS, fails=True)
    project.sh("git stash -qu")
    ours, theirs = pty.openpty()
    process = ag.spawn("exec", "--key", "k", "--continue", "--", *project.argv, stdin=theirs, stderr=theirs)
    shown = b""
    while b"Which?" not in shown:
        shown += os.read(ours, 4096)
    os.write(ours, b"p\n")
    assert (process.wait(60), (project.root / "new").read_text()) == (0, "n\nlater\n")
    os.close(ours)
    os.close(theirs)


def test_a_marker_never_takes_a_secrets_place(ag, project):
    project.init(f"echo 'key = {TOKEN}' >conf")
    ag.env["SHOP_TOKEN"] = "plain-words-1234"
    project.work('echo more >>conf; echo "$SHOP_TOKEN" >shop', fails=True)
    project.sh("git stash -qu")
    refused = ag("edits", "--run", "key:k", "--put-back", ".", env={"SHOP_TOKEN": ""}, status=5)
    assert ("SHOP_TOKEN" in refused.message, (project.root / "shop").exists()) == (True, False)
    assert (project.root / "conf").read_text() == f"key = {TOKEN}\nmore\n"
    project.edits("--put-back", ".")
    assert (project.root / "shop").read_text() == "plain-words-1234\n"
