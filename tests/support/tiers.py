"""Leaves tests out of a run as tests/tiers.toml says, and holds each tier to its promise.

The quick tier promises to run every command. The thorough tier promises that no test is skipped.
"""

import os
import tomllib

import pytest

from activegraph_cli.commands import MODULES
from support.cli import ROOT, commands_run
from support.scale import THOROUGH

TESTS = ROOT / "tests"
_LISTS = tomllib.loads((TESTS / "tiers.toml").read_text())
HEAVY, SLOW_FILES = _LISTS["heavy"], _LISTS["slow_files"]


def _file_of(item):
    return os.path.relpath(item.path, TESTS)


def is_heavy(item):
    parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else ()
    return bool(
        item.get_closest_marker("long")
        or _file_of(item) in HEAVY["files"]
        or item.originalname in HEAVY["tests"].get(_file_of(item), ())
        or any(name in HEAVY["fixtures"] for name in item.fixturenames)
        or any(name in HEAVY["parameters"] for name in parameters)
    )


def is_quick(item):
    if is_heavy(item):
        return False
    return _file_of(item) not in SLOW_FILES or item.originalname in SLOW_FILES[_file_of(item)]


def _forbid_skip(report):
    """Turns a skip into a failure, in the runs that are meant to have all that the tests need."""
    if report.skipped and not hasattr(report, "wasxfail") and (THOROUGH or "CI" in os.environ):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason}\nNo test may be skipped with THOROUGH=1 or in CI. See CONTRIBUTING.md."
    return report


class Tiers:
    """The plugin that conftest.py registers, in pytest's first process and in each of its workers."""

    def __init__(self, config):
        option = config.option
        has_paths = config.args_source == pytest.Config.ArgsSource.ARGS
        self._is_whole_tier = not (has_paths or option.keyword or option.markexpr or getattr(option, "lf", False))
        self._commands_run = set()
        self._commands_missed = []

    def pytest_ignore_collect(self, collection_path):
        """A heavy file is not even imported, since its libraries may not be installed."""
        if not THOROUGH and os.path.relpath(collection_path, TESTS) in HEAVY["files"]:
            return True
        return None

    def pytest_collection_modifyitems(self, config, items):
        if THOROUGH:
            return
        kept, left_out = [], []
        for item in items:
            is_wanted = is_quick(item) if self._is_whole_tier else not is_heavy(item)
            (kept if is_wanted else left_out).append(item)
        config.hook.pytest_deselected(items=left_out)
        items[:] = kept

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return _forbid_skip((yield))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        commands_run.clear()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        # Only quick tests count, so that a thorough run also notices a command that the quick tier lacks.
        if report.when == "call" and is_quick(item):
            report.commands_run = sorted(commands_run)  # a worker sends it on with the report
        return _forbid_skip(report)

    def pytest_runtest_logreport(self, report):
        self._commands_run.update(getattr(report, "commands_run", ()))

    def pytest_sessionfinish(self, session):
        config = session.config
        has_seen_all = self._is_whole_tier and not hasattr(config, "workerinput") and not config.option.collectonly
        if has_seen_all and session.exitstatus == pytest.ExitCode.OK:
            self._commands_missed = sorted(set(MODULES) - self._commands_run)
            if self._commands_missed:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if not THOROUGH:
            terminalreporter.write_line("Some tests were left out, as tests/tiers.toml says. THOROUGH=1 runs them all.")
        if self._commands_missed:
            missed = ", ".join(self._commands_missed)
            terminalreporter.write_line(f"FAILED: no test of the quick tier runs these commands: {missed}", red=True)
