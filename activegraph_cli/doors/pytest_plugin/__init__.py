"""The pytest plugin. Every suite on this Python loads it, so the rest is imported only once a test has the marker."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from activegraph_cli.doors.pytest_plugin.marked import MarkedTests

MARKER = "active_graph"
_MARKED_TESTS: pytest.StashKey[MarkedTests] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("active-graph", f"recordings of the tests that are marked {MARKER}")
    group.addoption("--ag-record", action="store_true", help="make every call of each marked test, and record it")
    group.addoption("--ag-update", action="store_true", help="record again, making only the new calls to models")
    group.addoption(
        "--ag-only", action="append", default=[], metavar="PATTERN", help="with --ag-update: also call these tools"
    )
    group.addoption("--ag-network", action="store_true", help="let marked tests reach any server")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(path=None, *, mask=(), ignore=(), any_order=False, upstream=(), network=False): "
        "check the test's calls against its recording, offline. --ag-record makes the recording.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, object, object]:
    """An agent's module often makes its SDK's client as it is imported."""
    if not (isinstance(collector, pytest.Module) and f"mark.{MARKER}".encode() in collector.path.read_bytes()):
        return (yield)
    with _marked_tests(collector.config).importing():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    """A test's own fixtures are part of it. Wider ones are not, since they run for whichever test is first."""
    if fixturedef.scope == "function" and request.node.get_closest_marker(MARKER):
        _marked_tests(request.config).begin(request.node)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    if not item.get_closest_marker(MARKER):
        return (yield)
    with _marked_tests(item.config).setting_up(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    if not item.get_closest_marker(MARKER):
        return (yield)
    with _marked_tests(item.config).calling(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, object]:
    if not item.get_closest_marker(MARKER):
        return (yield)
    with _marked_tests(item.config).tearing_down():
        return (yield)


def _marked_tests(config: pytest.Config) -> MarkedTests:
    if _MARKED_TESTS not in config.stash:
        from activegraph_cli.doors.pytest_plugin.marked import MarkedTests

        config.stash[_MARKED_TESTS] = MarkedTests(config, MARKER)
        config.add_cleanup(config.stash[_MARKED_TESTS].close)
    return config.stash[_MARKED_TESTS]
