"""What the one-file command promises. scripts/check-binary runs these; they are too slow to build for every change."""

import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest

from activegraph_cli.commands import every_command

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "dist" / "active-graph"
CACHE_NAME = f"active-graph-{os.geteuid()}"
OTHER_USER = 65534
TIMEOUT_S = 120
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")


class Binary:
    """The command, with nothing in its environment but `env`."""

    def __init__(self, cwd, **env):
        self.cwd, self.env = cwd, env

    def spawn(self, *args, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([BINARY, *args], cwd=self.cwd, env=self.env, **pipes | options)

    def __call__(self, *args, stdin=b"", status=0, **options):
        process = self.spawn(*args, **options)
        out, err = process.communicate(stdin, TIMEOUT_S)
        assert process.returncode == status, err
        return out or err

    def start(self):
        return json.loads(self("run-start"))["run"]

    def in_a_body(self, script, **options):
        """What a shell script prints as a behaviour's body."""
        run = self.start()
        self("behavior-add", "--name", "b", "--on", "x.a", "--", "/bin/sh", "-c", f"({script}) >printed")
        self("emit", "--run", run, "--type", "x.a", "--payload", "{}")
        self("react", "--run", run, "--strict", **options)
        return os.fsdecode((self.cwd / "printed").read_bytes())

    def running_from(self):
        return Path(self.in_a_body("readlink /proc/$PPID/exe").strip()).parents[1]


def builds_in(place):
    return sorted(path.parent for path in place.glob(f"{CACHE_NAME}/*/intact"))


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    place = tmp_path_factory.mktemp("warm")
    return Binary(place, XDG_CACHE_HOME=str(place)).running_from()


@pytest.fixture
def warm(tmp_path, unpacked):
    return Binary(tmp_path, XDG_CACHE_HOME=str(unpacked.parents[1]))


@pytest.fixture
def cold(tmp_path):
    """Its first choice is the folder `first`, and its second `second`."""
    for name in ("first", "second"):
        (tmp_path / name).mkdir(0o700)
    yield Binary(tmp_path, XDG_CACHE_HOME=str(tmp_path / "first"), TMPDIR=str(tmp_path / "second"))
    shutil.rmtree(tmp_path)


@pytest.fixture
def in_tmp(unpacked):
    """Where a run without a home unpacks. It is removed, unless it was there before."""
    home = Path("/tmp", CACHE_NAME, unpacked.name).resolve()
    was_there = home.exists()
    yield home
    if not was_there:
        shutil.rmtree(home, ignore_errors=True)


def python_of(unpacked, code, **env):
    done = subprocess.run([unpacked / "bin" / "python", "-c", code], env=env, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_it_needs_no_environment_and_no_writable_home(tmp_path, in_tmp):
    for env in ({}, {"HOME": "/proc"}, {"HOME": "/no/such/home"}, {"HOME": "", "XDG_CACHE_HOME": "relative"}):
        assert Binary(tmp_path, **env).running_from() == in_tmp


def test_it_unpacks_privately_into_any_home(tmp_path):
    home = tmp_path / os.fsdecode(b"a b:c \xc3\xa9\xff")
    home.mkdir(0o700)
    binary = Binary(tmp_path, HOME=str(home))
    binary("version", umask=0)
    assert [binary.running_from()] == builds_in(home / ".cache")
    assert not [path for path in home.rglob("*") if path.stat().st_mode & 0o077]


def test_it_holds_every_file_of_the_package_and_the_stamp(unpacked):
    for path in (ROOT / "activegraph_cli").rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            packed = unpacked / "packages" / path.relative_to(ROOT)
            assert packed.read_bytes() == path.read_bytes(), "the binary is older than the sources"
    assert len((unpacked / "packages" / "activegraph_cli" / "build.stamp").read_text()) == 12


def test_every_command_is_there(warm):
    for command in every_command():
        assert warm("help", command.name).startswith(f"usage: {command.name}".encode())
    assert b"--since" in warm("events", "--sinec", "1", status=2)


def test_the_standard_library_and_the_dependencies_load_with_only_glibc_from_the_machine(unpacked):
    code = """
import sys
failed = []
for name in sorted(sys.stdlib_module_names - {"antigravity", "this"}):
    try:
        __import__(name)
    except ImportError:
        failed.append(name)
import concurrent.futures, json, orjson, pysqlite3, rich.table, ssl, tomllib, typer, urllib.request
ssl.create_default_context()
assert concurrent.futures.ThreadPoolExecutor().submit(int, "7").result() == 7
files = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps") if ".so" in line}
print(json.dumps([failed, [*files, *sys.path]]))
"""
    failed, files = json.loads(python_of(unpacked, code))
    left_out = {
        "ensurepip",
        "idlelib",
        "tkinter",
        "_tkinter",
        "turtle",
        "turtledemo",
        "readline",
        "_gdbm",
        "_dbm",
        "nis",
    }
    for name in set(failed) - left_out:
        assert subprocess.run([sys.executable, "-c", f"import {name}"], capture_output=True, check=False).returncode, (
            name
        )
    outside = {Path(file).name.partition(".")[0] for file in files if not Path(file).is_relative_to(unpacked)}
    glibc = {"libc", "libm", "libdl", "librt", "libutil", "libpthread", "libresolv"}
    assert {name for name in outside if not name.startswith("ld-")} <= glibc


HOSTILE = {
    "PYTHONHOME": "/nowhere",
    "PYTHONPATH": ".",
    "PYTHONEXECUTABLE": "/bin/false",
    "PYTHONMALLOC": "nonsense",
    "PYTHONUTF8": "nonsense",
    "PYTHONIOENCODING": "nonsense",
    "PYTHONVERBOSE": "1",
    "PYTHONINSPECT": "1",
    "LD_LIBRARY_PATH": ".",
}


@pytest.mark.parametrize("env", [{}, {"LANG": "C"}, HOSTILE], ids=["empty", "C locale", "hostile"])
def test_a_body_gets_the_users_environment_and_mask(warm, unpacked, env):
    for shadow in ("subprocess.py", *(library.name for library in (unpacked / "lib").iterdir())):
        (warm.cwd / shadow).write_text("raise SystemExit(9)")
    warm.env |= env
    mask, *variables = warm.in_a_body("umask; cat /proc/$$/environ", umask=0o027).replace("\n", "\0").split("\0")
    seen = dict(entry.split("=", 1) for entry in variables if entry and not entry.startswith("AG_"))
    assert (mask, seen) == ("0027", warm.env)


def test_it_can_start_itself_again(warm, unpacked):
    code = "import os, sys; os.execv(sys.executable, [sys.executable, '-P', '-m', 'activegraph_cli', 'version'])"
    assert python_of(unpacked, code, **HOSTILE) == warm("version").decode()


def test_arguments_input_and_exit_statuses_pass_through(warm):
    goal = "-c é 😀 \" ' \\ $x\n"
    run = json.loads(warm(b"--dir", b"\xff", "run-start", "--goal", goal))["run"]
    assert json.loads(warm(b"--dir", b"\xff", "runs"))["goal"] == goal
    warm(b"--dir", b"\xff", "emit-batch", "--run", run, stdin='{"type":"x.a","payload":{"é":1}}'.encode())
    assert '{"é":1}'.encode() in warm(b"--dir", b"\xff", "events", "--run", run)
    assert b"\xff" in os.listdir(os.fsencode(warm.cwd))
    assert b"not valid UTF-8" in warm("run-start", "--goal", b"\xff", status=2)
    assert b"unknown command" in warm("-V", status=2)
    assert b"no run" in warm("events", "--run", run, status=3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_the_program_itself(warm, number):
    def heed_signals():
        for heeded in (signal.SIGINT, signal.SIGHUP):
            signal.signal(heeded, signal.SIG_DFL)

    process = warm.spawn("events", "--run", warm.start(), "--follow", preexec_fn=heed_signals)
    assert b"run.started" in process.stdout.readline()
    process.send_signal(number)
    assert (process.communicate(timeout=TIMEOUT_S), process.returncode) == ((b"", b""), -number)


def test_first_runs_at_once_all_succeed(cold):
    processes = [cold.spawn("run-start") for _ in range(8)]
    assert [(process.communicate(timeout=TIMEOUT_S)[1], process.returncode) for process in processes] == [(b"", 0)] * 8
    assert len(cold("runs").splitlines()) == 8
    assert (len(builds_in(cold.cwd / "first")), builds_in(cold.cwd / "second")) == (1, [])


def test_a_kill_while_unpacking_is_harmless(cold, unpacked):
    cache = cold.cwd / "first" / CACHE_NAME
    with cold.spawn("version") as process:
        while not (cache / "unpacking" / "lib").exists():
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert {path.name for path in cache.iterdir()} == {"lock", "unpacking"}
    assert cold.running_from() == cache / unpacked.name
    assert {path.name for path in cache.iterdir()} == {"lock", unpacked.name}


def test_a_copy_that_a_cleaner_has_thinned_is_replaced(cold):
    home = cold.running_from()
    (home / "intact").unlink()
    shutil.rmtree(home / "stdlib" / "encodings")
    assert cold.running_from() == home


def test_a_build_is_named_by_its_content_and_runs_no_other(cold, unpacked):
    content = BINARY.read_bytes()
    # The payload is the one long zlib stream in the file.
    for start in (at for at in range(len(content)) if content[at : at + 2] == b"\x78\x9c"):
        stream = zlib.decompressobj()
        try:
            if len(stream.decompress(content[start:])) > len(content):
                break
        except zlib.error:
            continue
    assert hashlib.sha256(content[start : len(content) - len(stream.unused_data)]).hexdigest().startswith(unpacked.name)
    (cache := cold.cwd / "first" / CACHE_NAME).mkdir(0o700)
    plant(cache / ("0" * len(unpacked.name)))
    assert cold.running_from() == cache / unpacked.name


def plant(home):
    """A copy that looks whole, and fails if it is run."""
    (home / "bin").mkdir(parents=True)
    (home / "intact").touch()
    (home / "bin" / "python").write_text("#!/bin/sh\nexit 99\n")
    (home / "bin" / "python").chmod(0o755)


def make_it_a_link(cache):
    cache.symlink_to(cache.rename(cache.with_name("elsewhere")))


@pytest.mark.parametrize(
    "expose",
    [
        pytest.param(lambda cache: cache.chmod(0o770), id="writable by the group"),
        pytest.param(lambda cache: cache.chmod(0o1777), id="writable by all"),
        pytest.param(lambda cache: cache.parent.chmod(0o777), id="in a folder writable by all"),
        pytest.param(make_it_a_link, id="a symlink"),
        pytest.param(lambda cache: os.chown(cache, OTHER_USER, -1), id="another user's", marks=needs_root),
        pytest.param(lambda cache: os.chown(cache.parent, OTHER_USER, -1), id="in another's folder", marks=needs_root),
    ],
)
def test_a_cache_that_is_not_private_is_passed_over(cold, unpacked, expose):
    (cache := cold.cwd / "first" / CACHE_NAME).mkdir(0o700)
    plant(cache / unpacked.name)
    cold("version", status=99)
    expose(cache)
    assert [cold.running_from()] == builds_in(cold.cwd / "second")
    assert not (cache / "lock").exists()


def test_a_path_that_the_loader_would_misread_is_passed_over(cold):
    cold.env["XDG_CACHE_HOME"] += "/$LIB"
    assert [cold.running_from()] == builds_in(cold.cwd / "second")


def test_with_no_room_anywhere_it_says_so_and_leaves_nothing(cold, in_tmp):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    if in_tmp.exists():
        pytest.skip(f"this build is already unpacked in {in_tmp}")
    error = json.loads(cold("version", status=5, preexec_fn=allow_only_small_files))["error"]
    assert (error["code"], "XDG_CACHE_HOME" in error["hint"]) == (-32005, True)
    assert [path.name for path in (cold.cwd / "first" / CACHE_NAME).iterdir()] == ["lock"]
