"""A pack's Python files, imported in this process."""

from __future__ import annotations

import importlib
import json
import os
import sys
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from activegraph_cli.doors.pack.context import Context
from activegraph_cli.doors.python import Store
from activegraph_cli.errors import Error

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.packformat.model import Pack

# Within a package, a pack's `json.py` hides nothing, and its files can import each other with a dot.
_PACKAGE = "active_graph_pack"
_FOLDER_OF_PACKAGE = os.path.join(os.path.dirname(__file__), "importable")


def warn_on_stderr(warning: str) -> None:
    print(warning, file=sys.stderr)


class _Warner:
    """Passes warnings on. A copy prints them, so that a `Context` can be sent to the workers of a process pool."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn

    def __call__(self, warning: str) -> None:
        self._warn(warning)

    def __reduce__(self) -> tuple[object, ...]:
        return _Warner, (warn_on_stderr,)


class Code:
    """A pack's Python code, ready to be called. The environment says where the pack is, and for which run."""

    def __init__(self, pack: Pack, warn: Callable[[str], object]) -> None:
        self.pack = pack
        self._folder = os.environ["AG_PACK_DIR"]
        self._store = Store(on_warning=_Warner(warn))
        self._functions: dict[str, Callable[[Context], Any]] = {}
        sys.path += [_FOLDER_OF_PACKAGE, self._folder]
        sys.modules.pop(_PACKAGE, None)
        importlib.import_module(_PACKAGE)

    def function(self, reference: str) -> Callable[[Context], Any]:
        if reference not in self._functions:
            module, _, name = reference.partition(":")
            self._functions[reference] = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), name)
        return self._functions[reference]

    def context(self, given: dict[str, Any]) -> Context:
        settings = json.loads(os.environ["AG_PACK_SETTINGS"])
        return Context(given, self._store, os.environ["AG_RUN"], settings, self._folder, self.pack)

    def close(self) -> None:
        self._store.close()
        with suppress(BrokenPipeError):
            sys.stdout.flush()


def described(cause: BaseException) -> str:
    """An exception in one line, with the last place in the pack that it passed."""
    if isinstance(cause, Error):
        return f"{cause.message} ({cause.hint})" if cause.hint else cause.message
    folder = os.environ["AG_PACK_DIR"] + os.sep
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if frame.filename.startswith(folder)]
    place = f" ({frames[-1].filename.removeprefix(folder)}, line {frames[-1].lineno})" if frames else ""
    return f"{type(cause).__name__}: {cause}{place}"
