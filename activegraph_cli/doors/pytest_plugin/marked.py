"""Running the tests that have the marker, each as the script of a check."""

from __future__ import annotations

import os
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from activegraph_cli.caller import Caller
from activegraph_cli.check.confined import refused_connections
from activegraph_cli.check.in_process import InProcessCheck, checking
from activegraph_cli.check.run import CheckOptions, Findings
from activegraph_cli.confinement import passes
from activegraph_cli.doors.pytest_plugin.network import NetworkGuard
from activegraph_cli.doors.step import signing
from activegraph_cli.doors.step.running import forget_script
from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.gateway.server import Gateway
from activegraph_cli.gateway.upstreams import placeholder_keys, wanted_upstreams
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import masks
from activegraph_cli.jsontext.paths import parse_path
from activegraph_cli.llm.api import providers
from activegraph_cli.log.calls import label_of
from activegraph_cli.session import Session

_MAX_NAME_CHARS = 100
_MAX_DIFFERENCES = 5
_HOW_TO_CONNECT = (
    "A marked test reaches only the gateway and its own servers. Make a model's client in the test or in a fixture, "
    "with no address of its own, and make any other request a @step. Or mark the test with network=True, or give "
    "--ag-network."
)


class MarkedTests:
    """The marked tests of one process. They share a gateway, since a client that a module has made keeps its address.

    Between them it only forwards.
    """

    def __init__(self, config: pytest.Config, marker: str) -> None:
        self._marker = marker
        self._is_afresh: bool = config.getoption("--ag-record")
        self._is_live: bool = self._is_afresh or config.getoption("--ag-update")
        self._only: list[str] = ["*"] if self._is_afresh else config.getoption("--ag-only")
        self._has_network: bool = config.getoption("--ag-network")
        self._guard: NetworkGuard | None = None
        self._caller = _Warnings()
        self._gateway = Gateway(self._caller.warn)
        self._gateway.point(os.environ, {}, records=False)
        self._open = ExitStack()
        self._check: InProcessCheck | None = None
        self._path = Path()
        self._has_begun = False

    def close(self) -> None:
        self._open.close()
        self._gateway.close()

    @contextmanager
    def importing(self) -> Iterator[None]:
        keys = [] if self._is_live else [provider.key_variables[0] for provider in providers()]
        wanted = self._gateway.point(os.environ, {}, records=False)
        with _changed_environment(wanted | (placeholder_keys(keys, os.environ) if keys else {})):
            yield

    @contextmanager
    def setting_up(self, item: pytest.Item) -> Iterator[None]:
        """A fixture of a wider scope may make a client too."""
        self._open.enter_context(self.importing())
        try:
            yield
        except Exception:
            self._fail_if_it_differs(has_failed=True)
            raise

    def begin(self, item: pytest.Item) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        try:
            self._check = check = self._open.enter_context(self._checking(item))
            self._open.callback(forget_script)
            self._open.callback(self._gateway.point, dict(os.environ), {}, records=False)
            self._point(check.variables)
            signing.begin()
            if not check.options.network:
                self._guard = NetworkGuard(check.passes_folder, self._open)
        except Error as error:
            told = error.message + (f"; {error.hint}" if error.hint else "")
            raise pytest.fail.Exception(told, pytrace=False) from None

    @contextmanager
    def calling(self, item: pytest.Item) -> Iterator[None]:
        self.begin(item)
        self._point(os.environ)  # a fixture may have pointed a provider's variable at a server of its own
        try:
            yield
        except (Exception, pytest.fail.Exception):
            self._fail_if_it_differs(has_failed=True)
            raise
        if findings := self._fail_if_it_differs(has_failed=False):
            self._conclude(findings)

    @contextmanager
    def tearing_down(self) -> Iterator[None]:
        self._lift_guard()
        try:
            yield
        finally:
            self._check, self._has_begun = None, False
            self._open.close()
            while self._caller.told:
                warnings.warn(pytest.PytestWarning(f"active-graph: {self._caller.told.pop(0)}"), stacklevel=1)

    def _point(self, variables: Mapping[str, str]) -> None:
        assert self._check
        # The gateway's own calls need no pass, which would cover the test's other threads too.
        variables = {name: value for name, value in variables.items() if name != passes.VARIABLE}
        pointed = self._gateway.point(variables, self._check.upstreams, records=True)
        self._open.enter_context(_changed_environment(pointed))

    def _lift_guard(self) -> list[str]:
        guard, self._guard = self._guard, None
        return guard.lift() if guard else []

    @contextmanager
    def _checking(self, item: pytest.Item) -> Iterator[InProcessCheck]:
        marker = item.get_closest_marker(self._marker)
        assert marker
        try:
            name, options = self._options(*marker.args, **marker.kwargs)
        except (TypeError, ValueError) as fault:
            raise InvalidError(f"the marker {self._marker} is malformed: {fault}") from None
        self._path = path = item.path.parent / name if name else recording_path(item)
        if not (self._is_live or path.exists()):
            raise InvalidError(f"there is no recording at {path}", hint="`pytest --ag-record` makes it")
        with (
            closing(Session(dict(os.environ), self._caller)) as session,
            checking(session, str(path), options, self._is_afresh or not path.exists()) as check,
        ):
            yield check

    def _options(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        mask: str | Sequence[str] = (),
        ignore: str | Sequence[str] = (),
        any_order: bool = False,
        upstream: str | Sequence[str] = (),
        network: bool = False,
    ) -> tuple[str | os.PathLike[str] | None, CheckOptions]:
        ignored = [text for text in _listed(ignore) if parse_path(text)]
        options = CheckOptions(ignored, [*map(masks.given, _listed(mask))], any_order, self._is_live)
        options.write = True  # a test's files are not confined
        options.gateway, options.upstreams = True, wanted_upstreams({}, _listed(upstream))
        options.only, options.network = self._only, network or self._has_network
        return path, options

    def _fail_if_it_differs(self, has_failed: bool) -> Findings | None:
        """A test that failed for a difference has an SDK's error, which says less than the difference does."""
        if not self._check:
            return None
        self._gateway.end_calls()
        if refused := self._lift_guard():
            raise pytest.fail.Exception(f"{refused_connections(refused)}.\n{_HOW_TO_CONNECT}", pytrace=False) from None
        findings = self._check.findings(has_failed)
        if self._is_live and findings.missed:
            tool = label_of(findings.missed[0])
            told = (
                f"{self._path} is not updated: it would call {tool}. To allow that, give --ag-only {shlex.quote(tool)}."
            )
            raise pytest.fail.Exception(told, pytrace=False) from None
        if not self._is_live:
            # After a failure of its own, a test has only stopped short.
            found = [d for d in findings.divergences if not (has_failed and d.kind in ("missing", "failed"))]
            lines = [f"{self._path}:{divergence.line}: {divergence}" for divergence in found[:_MAX_DIFFERENCES]]
            if lines:
                told = "\n".join([*lines, "If the change is meant, `pytest --ag-update` records again."])
                raise pytest.fail.Exception(told, pytrace=False) from None
        return findings

    def _conclude(self, findings: Findings) -> None:
        assert self._check
        if self._is_live:
            self._check.update(findings)
        if not findings.has_steps:
            self._caller.warn(f"{self._path} has no step, so nothing was compared")


def recording_path(item: pytest.Item) -> Path:
    """recordings/MODULE/TEST.jsonl beside the test. A name that a file cannot have is shortened, and gets a hash."""
    name = ".".join(node.name for node in item.listchain() if isinstance(node, (pytest.Class, pytest.Item)))
    safe = re.sub(r"[^a-zA-Z0-9_.\[\]-]+", "_", name)[:_MAX_NAME_CHARS]
    # Two parameters may differ only in case, which not every file system tells apart.
    is_plain = safe == name and name.partition("[")[2] == name.partition("[")[2].lower()
    suffix = "" if is_plain else f"-{sha3(name.encode(errors='replace')).hex()[:8]}"
    return item.path.parent / "recordings" / item.path.stem / f"{safe}{suffix}.jsonl"


def _listed(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


@contextmanager
def _changed_environment(wanted: Mapping[str, str]) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        for name, value in dict(wanted).items():
            if os.environ.get(name) != value:
                patch.setenv(name, value)
        yield


class _Warnings(Caller):
    """Keeps warnings, which may come from any thread, for the end of the test."""

    def __init__(self) -> None:
        self.told: list[str] = []

    def warn(self, message: str) -> None:
        self.told.append(message)
