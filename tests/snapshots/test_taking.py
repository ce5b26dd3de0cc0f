"""What a snapshot has, what it leaves out, and what `calls` shows of it."""

import os
import shutil
import sys
import zlib

from support.cli import on_terminal
from support.editing import picture

TOKEN = "ghp_" + "a1B2c3D4" * 4


def stored(ag):
    """All contents in the store, unpacked."""
    pieces = {}
    for key, value in ag.sql("ag-catalog.db", "SELECT key, value FROM config WHERE key GLOB '~content:*' ORDER BY key"):
        pieces[key.split(":")[1]] = pieces.get(key.split(":")[1], b"") + value
    return list(map(zlib.decompress, pieces.values()))


def test_each_turn_has_its_diff_and_the_repository_is_only_read(ag, project):
    project.init(
        "printf 'one\\ntwo\\n' >a.txt; echo b >b.txt; echo untouched >c; "
        "echo build/ >.gitignore; echo '*.txt filter=x' >.gitattributes"
    )
    project.sh("""printf '#!/bin/sh\\ntouch "$OUT/ran"; cat\\n' >../spy; chmod +x ../spy; echo mine >draft; touch a.txt
        git config core.fsmonitor "$OUT/spy"; git config filter.x.clean "$OUT/spy"
        git config filter.x.required true""")
    before = picture(project.root / ".git", with_times=True)
    project.work(
        "sed -i s/two/zwei/ a.txt; mkdir build; echo x >build/out",
        "true",
        "rm b.txt; printf '<b>é' >new; printf '\\0' >bin",
    )
    assert (picture(project.root / ".git", with_times=True), (project.out / "ran").exists()) == (before, False)
    assert [call.get("files") for call in project.calls()] == [["a.txt"], None, ["b.txt", "bin", "new"], None]
    first, _, third, _ = project.diffs()
    assert first == "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+zwei\n"
    assert all(part in third for part in ("deleted file", "-b\n", "Binary files", "+<b>é\n\\ No newline"))
    assert b"untouched\n" not in stored(ag)
    assert project.edits().json["changed"] == {"a.txt": "changed", "b.txt": "removed", "bin": "added", "new": "added"}
    seq = project.calls()[0]["seq"]
    assert "--- files\ndiff --git" in ag("calls", "--run", "key:k", seq, "--format", "text").out
    assert "+zwei" in on_terminal(ag, "calls", "--run", "key:k", seq)
    assert "[changed a.txt]" in on_terminal(ag, "calls", "--run", "key:k", columns=250)
    ag("report", "--run", "key:k", "-o", "../report.html")
    page = (project.out / "report.html").read_text()
    assert ("+zwei" in page, "<b>é" in page) == (True, False)


def test_the_diff_applies_whatever_the_edits(project):
    project.init("seq 1 12000 >long; seq 1 40 >short; printf 'a\\nb' >open; yes x | head -9 >same")
    project.work(
        "sed -i '5s/$/!/; 11990d' long; sed -i '1d; 20s/.*/x/; 40a end' short; "
        "echo >>open; echo x >>same; chmod +x same"
    )
    wanted, diff = picture(project.root), project.edits("--diff").out
    (project.out / "patch").write_text(diff)
    project.sh("git checkout -q .; git apply --unidiff-zero ../patch")
    assert picture(project.root) == wanted


def test_the_last_turn_has_a_diff_and_no_seq_is_moved(ag, project):
    project.init()
    project.plan("echo 1 >x", "echo 2 >y; kill -9 $PPID")
    project.exec(status=137)
    assert [call["files"] for call in project.calls()] == [["x"], ["y"]]
    ag("exec", "--key", "plain", "--no-files", "--", *project.argv, status=137)
    assert [(call["seq"], None) for call in project.calls()] == [
        (call["seq"], call.get("files")) for call in project.calls("key:plain")
    ]
    project.edits(run="key:plain", status=3)


def test_no_secret_is_stored(ag, project):
    project.init()
    ag.env["SHOP_TOKEN"] = "plain-words-1234"
    project.sh("echo PIN=1234 >.env; echo DB_SECRET=from-dotenv-987 >>.env")
    said = project.work(
        f'echo "k = {TOKEN} $SHOP_TOKEN from-dotenv-987" >conf; echo hunter2 >id_rsa; touch "$SHOP_TOKEN"'
    )
    assert "since it may hold secrets: .env" in said.warnings[0]
    everything = b"".join(stored(ag)).decode()
    assert not [secret for secret in (TOKEN, "plain-words", "from-dotenv", "PIN=", "hunter2") if secret in everything]
    assert "+k = [REDACTED:TOKEN_" in project.diffs()[0]
    assert list(project.edits().json["left_out"]) == [".env", "id_rsa"]


def test_what_is_over_a_bound_is_named(ag, project):
    project.init()
    ag.env |= {
        "AG_FILES_MAX_SIZE": "1000",
        "AG_FILES_MAX_COUNT": "3",
        "AG_FILES_MAX_BYTES": "1500",
        "AG_FILES_MAX_TOTAL": "2000",
    }
    said = project.work(
        "seq 1000 >big; mkdir d; for n in 1 2 3 4; do echo $n >d/$n; done; echo z >>b.txt",
        "seq 1 250 >p; seq 2 251 >q; echo more >>big",
        "seq 3 252 >r",
        "seq 4 253 >s",
    )
    reasons = {path: why.partition("MAX_")[2].split()[0] for path, why in project.edits().json["left_out"].items()}
    assert reasons == {"big": "SIZE", "d/3": "COUNT", "d/4": "COUNT", "q": "BYTES", "s": "TOTAL"}
    assert [warning.rpartition(": ")[2] for warning in said.warnings if "left out" in warning] == [
        "big",
        "d/3, d/4",
        "q",
        "s",
    ]
    assert ("big is left out" in project.diffs()[0], "+z" in project.diffs()[0]) == (True, True)


def test_odd_files_come_back_as_they_were(project):
    project.init(
        "mkdir sub dir; echo s >sub/s; echo d >dir/d; echo f >file; "
        "printf 'x\\n' >crlf; echo 'crlf eol=crlf' >.gitattributes"
    )
    project.sh("rm crlf; git checkout crlf; mkdir ../outside; echo private >../outside/d")
    project.ag.cwd = project.root / "sub"
    project.work(
        """cd ..; echo 1 >'a
b'; echo 2 >"$(printf 'caf\\351')"; echo 3 >'-x *'; : >empty
        ln -s nowhere broken; ln -s . loop; mkfifo pipe; chmod +x sub/s""",
        "cd ..; rm -r dir file; ln -s ../outside dir; mkdir file; echo in >file/in; printf 'y\\r\\n' >>crlf",
        "cd ..; mv file moved; ln -s moved file",
        "cd ..; git init -q inner; echo i >inner/i; echo skip >inner/.gitignore; echo s >inner/skip",
    )
    assert " x\r\n+y\r\n" in project.diffs()[1]
    assert project.edits().json["left_out"] == {"inner/.git": "it is a nested repository's"}
    project.edits("--to", project.out / "copy")
    wanted = picture(project.root)
    del wanted["inner/skip"]
    assert picture(project.out / "copy") == wanted
    assert b"private\n" not in stored(project.ag)
    assert (project.root / "inner" / ".git").is_dir()


def test_a_repository_without_a_commit_and_with_the_store_in_it(ag, project):
    project.sh("git init -qb trunk; echo a >a; git add a")
    ag.env["AG_DIR"] = str(project.root / "the store")
    project.work("echo b >b")
    project.edits("--to", "../copy")
    assert list(picture(project.out / "copy")) == ["a", "b"]
    assert project.sh("git status -sb", project.out / "copy") == "## No commits yet on trunk\nA  a\n?? b\n"


def test_files_names_a_folder_outside_git_or_a_part_of_a_work_tree(ag, project):
    project.plan("mkdir -p work; echo '*.log' >work/.gitignore; echo 1 | tee -a work/kept work/x.log beside")

    def changed(key, *options, **more):
        ag("exec", "--key", key, *options, "--", sys.executable, project.argv[1], **more)
        return project.calls(f"key:{key}")[0].get("files")

    assert changed("not there yet", "--files", "work") == [".gitignore", "kept"]
    assert changed("none") is None
    assert changed("plain", "--files", "work") == ["kept"]
    (tools := project.out / "bin").mkdir()
    for name in ("sh", "mkdir", "tee"):
        (tools / name).symlink_to(shutil.which(name))
    assert changed("no git", "--files", "work", env={"PATH": str(tools)}) == ["kept", "x.log"]
    project.init()
    assert changed("part", "--files", "work") == ["work/kept"]
    project.sh("echo work >>.gitignore; git rm -qr --cached work")
    assert changed("ignored", "--files", "work") == ["kept"]
    assert "must be a folder" in ag("exec", "--files", "a.txt", "--", "true", status=2).message


def test_a_failure_to_take_one_does_not_stop_the_agent(project):
    project.init()
    said = project.work("cp .git/index ..; echo broken >.git/index; echo 1 >x", "cp ../index .git; echo 2 >y")
    assert sum("were not kept" in warning for warning in said.warnings) == 1
    assert project.calls()[0]["files"] == ["x", "y"]


def test_an_edit_that_keeps_the_size_and_time_is_seen(project):
    project.init()
    project.sh("git update-index --assume-unchanged b.txt; echo c >b.txt")
    project.work("touch -r a.txt ../time; printf 'ONE\\ntwo\\n' >a.txt; touch -r ../time a.txt")
    project.edits("--to", "../copy")
    assert picture(project.out / "copy") == picture(project.root)
    assert os.listdir(project.out / "copy" / ".git" / "objects" / "info") == []  # it borrows nothing
