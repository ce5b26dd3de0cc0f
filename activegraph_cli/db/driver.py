"""The SQLite driver. Python's own may be too old for JSONB, so where a newer one has a wheel, that is a dependency."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import sqlite3 as sqlite
    from types import ModuleType

DRIVERS = ("pysqlite3", "sqlean", "sqlite3")
_FIRST_WITH_JSONB = (3, 45)


def _extension_of(package: str) -> ModuleType:
    """The C extension alone. Its package imports `datetime` and `collections`, for adapters that we do not use."""
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import PathFinder

    name, found = f"{package}._sqlite3", PathFinder.find_spec(package)
    spec = found and PathFinder.find_spec(name, found.submodule_search_locations)
    if spec is None or spec.loader is None or name in sys.modules:
        raise ImportError(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[name] = module
    return module


def _is_new_enough(driver: ModuleType) -> bool:
    return tuple(map(int, driver.sqlite_version.split("."))) >= _FIRST_WITH_JSONB


def _chosen() -> tuple[str, ModuleType]:
    """The first that is new enough, or else Python's own, with which the program can still say what is wrong."""
    wanted = os.environ.get("AG_SQLITE")
    for name in sorted(DRIVERS, key=lambda name: name != wanted):
        try:
            try:
                driver = _extension_of(name)
            except (ImportError, AttributeError):  # those modules are private, and may change
                driver = __import__(name)
        except ImportError:
            continue
        if _is_new_enough(driver):
            return name, driver
    return "sqlite3", __import__("sqlite3")


if TYPE_CHECKING:
    name: str
else:
    name, sqlite = _chosen()

# Why no store can be opened, if none can.
FAULT = (
    ""
    if _is_new_enough(sqlite)
    else f"SQLite {sqlite.sqlite_version} is too old, since a store needs 3.45. Run `pip install sqlean.py`, or use a"
    " Python that comes with a newer SQLite, such as conda-forge's or uv's"
)

__all__ = ["DRIVERS", "FAULT", "name", "sqlite"]
