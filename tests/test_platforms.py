"""What differs between platforms, as far as it can be shown on this one."""

import os
import select
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support.cli import ROOT, created

from activegraph_cli.process import polling

NEEDS = [Requirement(need) for need in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]]


@pytest.mark.parametrize(
    ("platform", "machine", "until_3_14", "later"),
    [
        ("linux", "x86_64", "pysqlite3-binary", "pysqlite3"),
        ("darwin", "arm64", "pysqlite3", "pysqlite3"),
        ("linux", "aarch64", "sqlean.py", ""),
        ("darwin", "x86_64", "sqlean.py", ""),
    ],
)
def test_each_platform_asks_for_the_one_driver_that_has_a_wheel_there(platform, machine, until_3_14, later):
    for version, wanted in (("3.11", until_3_14), ("3.14", until_3_14), ("3.15", later)):
        there = {"sys_platform": platform, "platform_machine": machine, "python_version": version}
        drivers = (need for need in NEEDS if "sql" in need.name)
        assert "".join(need.name for need in drivers if need.marker.evaluate(there)) == wanted


def with_prelude(ag, prelude, *args, status=0):
    (ag.cwd / "main.py").write_text(f"import sys\n{prelude}\nfrom activegraph_cli.doors.cli.main import main\nmain()")
    return ag.shell(f'"{sys.executable}" main.py {" ".join(args)}', status=status)


def test_a_sqlite_that_is_too_old_is_named_at_once_with_the_remedy(ag):
    absent = ["pysqlite3", "pysqlite3._sqlite3", "sqlean", "sqlean._sqlite3"]
    prelude = f"sys.modules.update(dict.fromkeys({absent})); import sqlite3; sqlite3.sqlite_version = '3.40.1'"
    assert "3.40.1 is too old" in with_prelude(ag, prelude, "init", status=5).message
    assert "pip install" in with_prelude(ag, prelude, "doctor", status=1).json["problems"][0]
    assert not ag.store.exists()


@pytest.mark.parametrize("prelude", ["sys.modules['_json'] = None", "import json, _json; _json.make_scanner = None"])
def test_the_public_json_module_stands_in_for_the_private_one(ag, run, prelude):
    ag.batch(created("a", {"n": 1}))
    patch = '{"id":"a#1","patch":{"n": 1.50}}'
    with_prelude(ag, prelude, f"emit --type object.updated --payload '{patch}'")
    assert '"data":{"n":1.50}' in with_prelude(ag, prelude, "graph").out
    assert "line 1, column 6" in with_prelude(ag, prelude, "emit --type x.a --payload '{\"a\":}'", status=2).message


def test_on_macos_the_end_of_a_fifo_is_seen_without_poll(tmp_path, monkeypatch):
    os.mkfifo(fifo := tmp_path / "fifo")
    reading, writing = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), os.open(fifo, os.O_WRONLY)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.delattr(select, "poll")
        poller = polling.watching((reading, select.POLLIN))
        assert (poller.poll(0), polling.watching((writing, select.POLLOUT)).poll()) == ([], [(writing, select.POLLOUT)])
        os.close(writing)
        assert poller.poll() == [(reading, select.POLLIN)]
    os.close(reading)
