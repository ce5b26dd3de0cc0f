"""Starting the command by a fork of a process that has its modules loaded, since loading them is most of a test's time.

It is still the command's own `main`, in a process of its own, on real pipes and files. The files in conftest.py's
CORE_TESTS do without this, and with `--exec-each` all do.
"""

import importlib.util
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import threading
import time

_LIBRARIES = (
    "genai_prices.data", "httpcore2", "jsonschema", "psycopg", "referencing.jsonschema", "subprocess", "tempfile",
    "tomllib", "typer",
)  # fmt: skip
_LEFT_OUT = (".__main__", "activegraph_cli.packs", ".doors.mcp", ".recall.", ".s3", "parquet", ".postgres")
# Python has read these before the fork.
_READ_AT_START = ("LC_", "LANG", "PYTHON", "TZ", "TMPDIR")


def _start_variables(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


class Preloaded:
    def __init__(self):
        self._link, theirs = socket.socketpair(type=socket.SOCK_STREAM)
        with theirs:
            argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
            self._process = subprocess.Popen(
                argv, pass_fds=[theirs.fileno()], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        self._answers = self._link.makefile("rb")
        self._variables = _start_variables(os.environ)
        self._turn = threading.Lock()

    def close(self):
        self._answers.close()
        self._link.close()
        self._process.communicate()

    def run(self, argv, stdin, cwd, env, timeout_s):
        """The status, stdout and stderr, or None if this call needs a real start."""
        if _start_variables(env) != self._variables or not self._turn.acquire(blocking=False):
            return None
        try:
            (their_in, into), (out, their_out), (err, their_err) = os.pipe(), os.pipe(), os.pipe()
            socket.send_fds(self._link, [b"."], [their_in, their_out, their_err])
            for descriptor in (their_in, their_out, their_err):
                os.close(descriptor)
            self._link.sendall(json.dumps([list(map(os.fsdecode, argv)), str(cwd), env]).encode() + b"\n")
            pid = int(self._answers.readline())
            printed = _exchange(memoryview(stdin), into, (out, err), time.monotonic() + timeout_s)
            if printed is None:
                os.kill(pid, signal.SIGKILL)
            status = int(self._answers.readline())
        finally:
            self._turn.release()
        assert printed is not None, f"{argv} took more than {timeout_s} s"
        return status, *printed


def _exchange(unsent, into, outputs, deadline):
    printed, reading, writing = {descriptor: bytearray() for descriptor in outputs}, list(outputs), [into]
    os.set_blocking(into, False)
    while reading and (left_s := deadline - time.monotonic()) > 0:
        readable, writable, _ = select.select(reading, writing, [], left_s)
        if writable:
            try:
                unsent = unsent[os.write(into, unsent) :]
            except BrokenPipeError:
                unsent = b""
            if not unsent:
                os.close(writing.pop())
        for descriptor in readable:
            printed[descriptor] += (chunk := os.read(descriptor, 1 << 16))
            if not chunk:
                reading.remove(descriptor)
    for descriptor in (*outputs, *writing):
        os.close(descriptor)
    return None if reading else [bytes(data) for data in printed.values()]


def _serve(link):
    import activegraph_cli
    from activegraph_cli.doors.cli import main

    ours = [module.name for module in pkgutil.walk_packages(activegraph_cli.__path__, "activegraph_cli.")]
    for name in [*_LIBRARIES, *(name for name in ours if not any(part in name for part in _LEFT_OUT))]:
        if importlib.util.find_spec(name):
            importlib.import_module(name)
    while descriptors := socket.recv_fds(link, 1, 3)[1]:
        with link.makefile("rb") as requests:
            sys.argv, cwd, env = json.loads(requests.readline())
        if not (pid := os.fork()):
            link.close()
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
                os.close(descriptor)
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(env)
            main.main()
        for descriptor in descriptors:
            os.close(descriptor)
        link.sendall(b"%d\n" % pid)
        link.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
