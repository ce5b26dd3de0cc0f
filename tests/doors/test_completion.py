"""Completion, by pressing Tab in the real shells, and `setup`."""

import os
import pty
import resource
import select
import shutil
import subprocess
import termios

import pytest
from support.cli import TIMEOUT_S, limited, until

from activegraph_cli import commands
from activegraph_cli.commands.setup import SHELLS
from activegraph_cli.commands.topics import TOPICS

# Ctrl-T shows the line between two marks, and empties it.
SHOW_LINE = {
    "bash": r"""bind '"\C-t": "\C-aprintf \"\\1%s\\2\" \"$(cat <<\\E\C-v\C-j\C-e|\C-v\C-jE\C-v\C-j)\"\C-m"'""",
    "zsh": r"show() { printf '\1%s|\2' $BUFFER; BUFFER= }; zle -N show; bindkey -e; bindkey '^T' show",
    "fish": r"""bind \ct 'printf "\1%s|\2" (commandline); commandline ""'""",
}
RC_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}


@pytest.fixture
def home(ag):
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "ZDOTDIR", "INPUTRC"):
        ag.env.pop(name, None)
    home = ag.cwd / "my home"
    home.mkdir()
    ag.env |= {"HOME": str(home), "SHELL": "/bin/bash"}
    return home


@pytest.fixture(params=SHELLS)
def shell(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture
def press_tab(ag, home, shell):
    """Types into an interactive shell that `setup` has prepared, and returns the line, with | at its end."""
    rc = home / RC_FILES[shell]
    rc.parent.mkdir(parents=True, exist_ok=True)
    rc.write_text(SHOW_LINE[shell] + "\nprintf '\\1\\2'")
    # Without this folder fish would start a job that reads every manual page.
    (home / ".local/share/fish/generated_completions").mkdir(parents=True)
    ag("setup", "--shell", shell, "--yes")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 300))
    ag.spawn("-i", program=(shell,), env={"TERM": "dumb"}, preexec_fn=lambda: os.login_tty(theirs))
    os.close(theirs)

    def next_mark():
        shown = b""
        while not shown.partition(b"\1")[2].count(b"\2"):
            assert select.select([ours], [], [], TIMEOUT_S)[0], shown
            shown += os.read(ours, 65536)
        return shown.partition(b"\1")[2].partition(b"\2")[0].decode()

    def press(keys):
        until(lambda: not termios.tcgetattr(ours)[3] & termios.ICANON)  # the line editor has the terminal
        os.write(ours, f"active-graph {keys}\x14".encode())
        return next_mark().removeprefix("active-graph ")

    next_mark()
    yield press
    os.close(ours)


def offered(ag, line, **env):
    done = ag(env={"_ACTIVE_GRAPH_COMPLETE": f"active-graph {line}", "AG_DEBUG": "1", **env})
    assert done.err == ""
    kind, _, *words = done.out.splitlines()
    return [word.partition("\t")[0] for word in words] if kind == "words" else kind


def test_tab_completes_words(ag, home, press_tab):
    run = ag.start("--goal", "a:b $(touch ran) `touch ran` '\"\\ \x1b[31m")
    ag.emit("x.custom", {}, "--run", run)
    other = ag.start("--dir", home / "other store")
    for typed, completed in {
        "emit-b\t": "emit-batch ",
        "--json run-end --sta\tf\t": "--json run-end --status failed ",
        "run-end --status=d\t": "run-end --status=done ",
        "help exit\t": "help exit-codes ",
        "emit --type object.cr\t": "emit --type object.created ",
        "wait --types llm.responded,x\t": "wait --types llm.responded,x.custom ",
        "events --run r\t": f"events --run {run} ",
        f"diff {run} r\t": f"diff {run} {run} ",
        r"--dir ~/other\ store fork r" + "\t": rf"--dir ~/other\ store fork {other} ",
        'events --dir "$HOME/other store" --run=r\t': f'events --dir "$HOME/other store" --run={other} ',
        "run-start --goal sto\t": "run-start --goal sto",
    }.items():
        assert press_tab(typed) == completed + "|"
    back_to_the_option = "\x02" * len(" --run x")
    assert press_tab(f"run-end --sta --run x{back_to_the_option}\t").split() == ["run-end", "--status", "--run", "x|"]
    assert not (ag.cwd / "ran").exists()


def test_tab_completes_keys_packs_and_patches(ag, press_tab):
    ag(
        "exec",
        "--key",
        "nightly",
        "--approve",
        "t",
        "--",
        "active-graph",
        "call",
        "--name",
        "t",
        "--",
        "true",
        status=8,
    )
    ag("pack-load", "--run", "last", "planner")
    for typed, completed in {
        "show ke\t": "show key:nightly ",
        "calls --run key:n\t": "calls --run key:nightly ",
        "calls --run=key:n\t": "calls --run=key:nightly ",
        "show la\t": "show last ",
        "approve --run last p\t": "approve --run last p1 ",
        "pack-load bel\t": "pack-load beliefs ",
        "pack-unload --run last p\t": "pack-unload --run last planner ",
    }.items():
        assert press_tab(typed) == completed + "|"


def test_tab_completes_paths_and_programs(ag, home, press_tab):
    (home / "stores").mkdir()
    (ag.cwd / "backups").mkdir()
    (ag.cwd / "backups" / "my input.json").touch()
    (ag.cwd / "bad.txt").touch()
    for typed, completed in {
        "restore ba\t": "restore backups/",
        "runs --dir=ba\t": "runs --dir=backups/",
        "emit --payload @bac\t\t": r"emit --payload @backups/my\ input.json ",
        "emit --payload @backups/my\\ i\t": r"emit --payload @backups/my\ input.json ",
        "emit-batch < backups/my\\ i\t": r"emit-batch < backups/my\ input.json ",
        "backup ~/sto\t": "backup ~/stores/",
        "emit --payload@bad\t": "emit --payload@bad.txt ",
        "emit-batch < bad\t": "emit-batch < bad.txt ",
        "behavior-add -- active-gra\tbad\t": "behavior-add -- active-graph bad.txt ",
    }.items():
        assert press_tab(typed) == completed + "|"


def test_the_printed_script_is_the_installed_one(ag, home, shell):
    script = ag("setup", "--shell", shell, "--yes").json["changed"][0]
    with open(script) as installed:
        assert ag("completion", shell).out == installed.read()
    assert subprocess.run([shell, "-n", script], env=ag.env, check=False).returncode == 0


def test_every_command_topic_and_option_is_offered(ag):
    names = [command.name for command in commands.every_command()]
    assert offered(ag, "") == names
    assert offered(ag, "help ") == [*names, *TOPICS]
    for command in commands.every_command():
        options = {param.option for param in command.params if param.option}
        assert set(offered(ag, f"{command.name} -")) == options | {"--dir", "--json", "--help"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--v", ["--version"]),
        ("completion ", ["bash", "zsh", "fish"]),
        ("completion zsh ", ["--dir", "--json", "--help"]),
        ("run-end --status 'd", ["done"]),
        ("run-end --status done --s", []),
        ("query --absent a --ab", ["--absent"]),
        ("run-start --goal --", []),
        ("run-start --goal --parent --pa", ["--parent"]),
        ("run-end --run $(cat 'a b' | tail -1) --status f", ["failed"]),
        ("completion 2>&1 >out \\\n z", ["zsh"]),
        ("emit --type run.", []),
        ("events --type run.", ["run.started", "run.ended"]),
        ("wait --types run.ended,run.", ["run.started"]),
        ("behavior-add -- prog --", "files"),
        ("runs -- ", []),
        ("nonsense ", []),
        ('emit --payload "\udcff\\', []),
    ],
)
def test_what_a_line_is_offered(ag, line, expected):
    assert offered(ag, line) == expected


def test_run_ids_come_newest_first_from_the_store_that_is_named(ag):
    first, purged, last = (ag.start() for _ in range(3))
    ag("run-end", "--run", purged)
    ag("purge", "--run", purged)
    elsewhere = ag.start("--dir", ".activegraph")
    assert offered(ag, "fork ", AG_BLOB_MIN="bad") == [last, first, "last"]
    assert offered(ag, f"fork {first}") == [first]
    assert (
        offered(ag, "fork ", AG_DIR="") == offered(ag, "--dir=.activegraph run-start --parent ") == [elsewhere, "last"]
    )
    assert elsewhere in ag(env={"_ACTIVE_GRAPH_COMPLETE": "AG_DIR=.activegraph active-graph fork "}).out


def test_a_missing_or_damaged_store_offers_nothing_and_none_is_made(ag):
    assert offered(ag, "fork ") == offered(ag, "emit --type x.") == offered(ag, "--dir /dev/null fork ") == []
    assert not list(ag.cwd.iterdir())
    ag.start()
    (ag.store / "ag-catalog.db").write_bytes(b"not a database" * 100)
    assert offered(ag, "fork ") == []
    assert offered(ag, "emit --type goal") == ["goal.created"]


def test_setup_without_a_terminal_changes_nothing_and_says_how(ag, home):
    result = ag("setup", stdin="y\n").json
    assert (result["installed"], result["changed"], list(home.iterdir())) == (False, [], [])
    assert "--yes" in result["hint"]
    assert str(home / ".bashrc") in result["would_change"]


@pytest.mark.parametrize(("reply", "installed"), [(b"y\n", True), (b"\n", False), (b"no\n", False), (b"\x04", False)])
def test_setup_asks_at_a_terminal(ag, home, reply, installed):
    ours, theirs = pty.openpty()
    os.write(ours, reply)
    out, err = ag.spawn("setup", stdin=theirs).communicate(timeout=TIMEOUT_S)
    os.close(ours), os.close(theirs)
    assert err.endswith(b"[y/N] ")
    assert (b'"installed":true' in out, bool(list(home.iterdir()))) == (installed, installed)


@pytest.mark.parametrize("before", [b"", b"# \xff\nalias a=b", b"true \\\n"])
def test_setup_only_appends_to_an_rc_file_and_only_once(ag, home, before):
    ag.env["XDG_DATA_HOME"] = str(home / "it's $data")
    kept = home / "dotfiles"
    kept.write_bytes(before)
    kept.chmod(0o640)
    (home / ".bashrc").symlink_to(kept)
    for process in [ag.spawn("setup", "--yes") for _ in range(3)]:
        assert process.wait(TIMEOUT_S) == 0
    assert ag("setup").json == {"shell": "bash", "installed": True, "changed": []}
    assert kept.read_bytes().startswith(before)
    assert kept.read_bytes().count(b"# active-graph completion") == 1
    assert ((home / ".bashrc").is_symlink(), kept.stat().st_mode & 0o777) == (True, 0o640)
    assert "_active_graph" in ag.shell(". ~/.bashrc; complete -p active-graph").out
    assert not ag.store.exists()


def test_setup_leaves_no_half_line_on_a_full_disk(ag, home):
    (home / ".bashrc").write_text(before := "#" * 9990 + "\n")
    done = ag("setup", "--yes", status=5, preexec_fn=limited(resource.RLIMIT_FSIZE, 10_000))
    assert (home / ".bashrc").read_text() == before
    assert "add this line" in done.error["hint"]


def test_setup_renews_its_own_script_and_keeps_anyone_elses(ag, home):
    ag.env |= {"SHELL": "/usr/bin/fish", "XDG_CONFIG_HOME": str(home / "config")}
    script = home / "config/fish/completions/active-graph.fish"
    ag("setup", "--yes")
    script.write_text(script.read_text() + "# older\n")
    assert ag("setup", "--yes").json["changed"] == [str(script)]
    script.write_text("# mine\n")
    assert "not made by" in ag("setup", "--yes", status=2).message
    assert script.read_text() == "# mine\n"


def test_setup_follows_zdotdir(ag, home):
    changed = ag("setup", "--yes", env={"SHELL": "/bin/zsh", "ZDOTDIR": str(home / "zsh")}).json["changed"]
    assert changed[1:] == [str(home / "zsh" / ".zshrc")]


def test_what_cannot_be_set_up_is_a_clear_error(ag, home):
    assert "tcsh" in ag("setup", "--yes", env={"SHELL": "/bin/tcsh"}, status=2).message
    assert "HOME" in ag("setup", "--yes", env={"HOME": ""}, status=2).message
    assert "bash, zsh, fish" in ag("completion", "../x", status=2).message
    (home / ".bashrc").mkdir()
    assert "not a plain file" in ag("setup", "--yes", status=5).message
    assert [path.name for path in home.iterdir()] == [".bashrc"]
