"""The SQLite driver. Python's own may be too old for JSONB, so a newer one comes as a dependency."""

from __future__ import annotations

import sys
from _frozen_importlib import module_from_spec
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3 as sqlite
    from types import ModuleType

_EXTENSION = "pysqlite3._sqlite3"


def _load_extension() -> ModuleType:
    """Load the C extension alone. Its package imports `datetime` and `collections`, for adapters that we do not use."""
    package = PathFinder.find_spec("pysqlite3")
    spec = package and PathFinder.find_spec(_EXTENSION, package.submodule_search_locations)
    if spec is None or spec.loader is None or _EXTENSION in sys.modules:
        import pysqlite3  # type: ignore[import-untyped]

        return pysqlite3  # type: ignore[no-any-return]
    module = sys.modules[_EXTENSION] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if not TYPE_CHECKING:
    sqlite = _load_extension()

__all__ = ["sqlite"]
