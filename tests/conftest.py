import os
import sys
from importlib.util import find_spec
from pathlib import Path

import local_postgres
import pytest
from hypothesis import HealthCheck, settings
from support.cli import Cli
from support.stores import TINY, Builder

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--on-postgres", action="store_true", help="run the chosen tests, if they look at no files, there")


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    for name in [
        name for name in os.environ if name.startswith(("AG_", "OPENAI_", "ANTHROPIC_")) or name == "NO_COLOR"
    ]:
        del os.environ[name]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def ag(tmp_path, request, monkeypatch):
    """The installed command, in an empty folder."""
    if request.config.getoption("--on-postgres"):
        monkeypatch.setenv("AG_URL", request.getfixturevalue("postgres").new_store())
    cli = Cli(tmp_path)
    yield cli
    cli.stop_all()


@pytest.fixture
def store(ag):
    """Builds the store of `ag`, with tiny segments."""
    ag.env |= TINY
    return Builder(ag.store)


@pytest.fixture
def run(ag):
    """A live run, which is also the default one."""
    ag.env["AG_RUN"] = ag.start()
    return ag.env["AG_RUN"]


@pytest.fixture(scope="session")
def postgres():
    """A real server."""
    if not (local_postgres.programs() and find_spec("psycopg")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("PostgreSQL or psycopg is not installed")
    with local_postgres.LocalPostgres() as server:
        yield server
