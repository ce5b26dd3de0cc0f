"""The tiers: every name in tiers.toml is still there, and a run that breaks a tier's promise fails."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.cli import ROOT
from support.tiers import HEAVY, SLOW_FILES, TESTS


def functions_in(path):
    return {node.name for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef)}


def test_the_files_and_tests_that_are_listed_exist():
    gone = [name for name in [*HEAVY["files"], *HEAVY["tests"], *SLOW_FILES] if not (TESTS / name).is_file()]
    for file, names in [*HEAVY["tests"].items(), *SLOW_FILES.items()]:
        if file not in gone:
            gone += [f"{file}::{name}" for name in sorted(set(names) - functions_in(TESTS / file))]
    assert not gone, "tests/tiers.toml names what is gone:\n" + "\n".join(gone)


def test_the_fixtures_and_parameters_that_are_listed_exist():
    paths = [TESTS / "conftest.py", *TESTS.rglob("test_*.py")]
    code = "\n".join(path.read_text() for path in paths if path.name != "test_tiers.py")
    gone = [name for name in HEAVY["fixtures"] if not re.search(rf"@pytest\.fixture.*\ndef {name}\(", code)]
    # The examples of a page have its path as their parameter.
    gone += [name for name in HEAVY["parameters"] if f'"{name}"' not in code and not (ROOT / name).is_file()]
    assert not gone, f"tests/tiers.toml names what is gone: {gone}"


CONFTEST = """
import pytest
from support.cli import Cli
from support.tiers import Tiers

def pytest_configure(config):
    config.pluginmanager.register(Tiers(config))

@pytest.fixture
def ag(tmp_path):
    return Cli(tmp_path)
"""
LISTS = """
[heavy]
files = ["test_heavy.py"]
fixtures = ["server"]
parameters = ["big"]
tests = { "test_some.py" = ["test_listed"] }

[slow_files]
"test_slow.py" = ["test_kept"]
"""
SOME = """
import pytest

@pytest.fixture
def server(): pass

def test_on_a_server(server): pass
def test_listed(): pass

@pytest.mark.long
def test_marked(ag): ag("doctor")

@pytest.mark.parametrize("size", ["small", "big"])
def test_sized(ag, size): ag("version"), ag("emit", status=2)
"""


@pytest.fixture
def suite(tmp_path):
    """Runs pytest on a small suite that has our plugin, and gives its status, its output and the tests that passed."""
    tests = tmp_path / "tests"
    shutil.copytree(TESTS / "support", tests / "support")
    (tmp_path / "pytest.ini").write_text("[pytest]\ntestpaths = tests\nmarkers = long")
    (tests / "conftest.py").write_text(CONFTEST)
    (tests / "tiers.toml").write_text(LISTS)
    (tests / "test_some.py").write_text(SOME)
    (tests / "test_slow.py").write_text("def test_kept(): pass\ndef test_other(): pass")
    (tests / "test_heavy.py").write_text("import os\nassert os.environ['THOROUGH']\ndef test_imported(): pass")

    def run(*args, **variables):
        env = {name: value for name, value in os.environ.items() if name not in ("CI", "THOROUGH")}
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
        argv = [sys.executable, "-m", "pytest", "-rA", *args]
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout, set(re.findall(r"^PASSED .*::test_(.*)$", done.stdout, re.M))

    return run


def commands_missed(shown):
    return set(re.search("runs these commands: (.*)", shown)[1].split(", "))


def test_a_quick_run_fails_if_it_has_not_run_a_command(suite):
    status, shown, passed = suite("-p", "xdist", "-n", "1")
    assert (status, passed) == (1, {"sized[small]", "kept"})
    assert commands_missed(shown) & {"version", "emit", "doctor"} == {"emit", "doctor"}


def test_a_thorough_run_has_every_test_and_still_holds_the_quick_tier_to_every_command(suite):
    status, shown, passed = suite(THOROUGH="1")
    assert passed == {"on_a_server", "listed", "marked", "sized[small]", "sized[big]", "kept", "other", "imported"}
    assert (status, commands_missed(shown) & {"version", "doctor"}) == (1, {"doctor"})


def test_a_path_brings_its_slow_tests_and_not_its_heavy_ones(suite):
    status, _, passed = suite("tests")
    assert (status, passed) == (0, {"sized[small]", "kept", "other"})


@pytest.mark.parametrize("code", ["def test_it(): pytest.skip('no tool')", "pytest.importorskip('no_tool')"])
def test_a_skip_fails_a_thorough_run_and_one_in_ci(suite, tmp_path, code):
    (tmp_path / "tests" / "test_skip.py").write_text(f"import pytest\n{code}")
    assert suite("tests")[0] == 0
    for variable in ("THOROUGH", "CI"):
        status, shown, _ = suite("tests", **{variable: "1"})
        assert status != 0
        assert "No test may be skipped" in shown
