"""Running the tests that have the marker, each as the script of a check."""

from __future__ import annotations

import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from activegraph_cli.caller import Caller
from activegraph_cli.check.in_process import InProcessCheck, checking
from activegraph_cli.check.run import CheckOptions, Findings
from activegraph_cli.doors.step import signing
from activegraph_cli.doors.step.running import forget_script
from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.gateway.server import Gateway
from activegraph_cli.gateway.upstreams import placeholder_keys, wanted_upstreams
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import masks
from activegraph_cli.jsontext.paths import parse_path
from activegraph_cli.llm.api import providers
from activegraph_cli.session import Session

_MAX_NAME_CHARS = 100
_MAX_DIFFERENCES = 5


class MarkedTests:
    """The marked tests of one process. They share a gateway, since a client that a module has made keeps its address.

    Between them it only forwards.
    """

    def __init__(self, config: pytest.Config, marker: str) -> None:
        self._marker = marker
        self._is_afresh: bool = config.getoption("--ag-record")
        self._is_live: bool = self._is_afresh or config.getoption("--ag-update")
        self._caller = _Warnings()
        self._gateway = Gateway(self._caller.warn)
        self._gateway.point(os.environ, {}, records=False)
        self._open = ExitStack()
        self._check: InProcessCheck | None = None
        self._path = Path()
        self._has_begun = False
        if client := _client_made_already():
            self._caller.warn(
                f"an {client} client was made before the gateway started, so it goes straight to the provider, in a "
                "marked test too; make it in a fixture, or in a function that the test calls"
            )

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
        try:
            yield
        finally:
            self._check, self._has_begun = None, False
            self._open.close()
            while self._caller.told:
                warnings.warn(pytest.PytestWarning(f"active-graph: {self._caller.told.pop(0)}"), stacklevel=1)

    def _point(self, variables: Mapping[str, str]) -> None:
        assert self._check
        pointed = self._gateway.point(variables, self._check.upstreams, records=True)
        self._open.enter_context(_changed_environment(pointed))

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
    ) -> tuple[str | os.PathLike[str] | None, CheckOptions]:
        ignored = [text for text in _listed(ignore) if parse_path(text)]
        options = CheckOptions(ignored, [*map(masks.given, _listed(mask))], any_order, self._is_live)
        options.gateway, options.upstreams = True, wanted_upstreams({}, _listed(upstream))
        return path, options

    def _fail_if_it_differs(self, has_failed: bool) -> Findings | None:
        """A test that failed for a difference has an SDK's error, which says less than the difference does."""
        if not self._check:
            return None
        self._gateway.end_calls()
        findings = self._check.findings(has_failed)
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
            self._caller.warn(
                f"{self._path} has no step; a client that was made before the test's module was imported, "
                "or with an address of its own, does not use the gateway"
            )


def recording_path(item: pytest.Item) -> Path:
    """recordings/MODULE/TEST.jsonl beside the test. A name that a file cannot have is shortened, and gets a hash."""
    name = ".".join(node.name for node in item.listchain() if isinstance(node, (pytest.Class, pytest.Item)))
    safe = re.sub(r"[^a-zA-Z0-9_.\[\]-]+", "_", name)[:_MAX_NAME_CHARS]
    # Two parameters may differ only in case, which not every file system tells apart.
    is_plain = safe == name and name.partition("[")[2] == name.partition("[")[2].lower()
    suffix = "" if is_plain else f"-{sha3(name.encode(errors='replace')).hex()[:8]}"
    return item.path.parent / "recordings" / item.path.stem / f"{safe}{suffix}.jsonl"


def _client_made_already() -> str | None:
    sdks = {name: sys.modules[name.lower()] for name in ("OpenAI", "Anthropic") if name.lower() in sys.modules}
    kinds = {getattr(sdk, prefix + name, None): name for name, sdk in sdks.items() for prefix in ("", "Async")}
    return next((kinds[type(held)] for held in gc.get_objects() if type(held) in kinds), None) if kinds else None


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
