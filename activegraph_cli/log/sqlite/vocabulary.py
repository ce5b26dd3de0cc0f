"""Event types and actors, which segments hold as numbers and the catalog names."""

from __future__ import annotations

from activegraph_cli.errors import DamagedError
from activegraph_cli.log.model import TYPE_IDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from activegraph_cli.log.sqlite.files import Files

_FIRST_CUSTOM_TID = 100
_LAST_BASH_PORT_TID = 17
_IN_EVERY_STORE = {name: tid for name, tid in TYPE_IDS.items() if tid <= _LAST_BASH_PORT_TID}


class Vocabulary(dict[int, str]):
    """A map from numbers to names, fetched from the catalog as they are needed. A name keeps its number for ever."""

    def __init__(self, files: Files, table: str, column: str, fixed: dict[str, int], first_free: int) -> None:
        self._files = files
        self._table = table
        self._column = column
        self._fixed = fixed
        self._first_free = first_free
        self.numbers: dict[str, int] = {}

    def __missing__(self, number: int) -> str:
        catalog = self._files.catalog
        name: str | None = catalog.value(f"SELECT name FROM {self._table} WHERE {self._column} = ?", number)
        if name is None:
            raise DamagedError(f"cannot open {catalog.path}: {self._table} has no row {number}")
        self[number] = name
        return name

    def number(self, name: str) -> int | None:
        if name not in self.numbers:
            found = self._files.catalog.value(f"SELECT {self._column} FROM {self._table} WHERE name = ?", name)
            if found is None:
                return None
            self.numbers[name] = found
        return self.numbers[name]

    def numbers_of(self, names: Collection[str]) -> list[int]:
        """The sorted numbers of those names that have one."""
        if unknown := [name for name in names if name not in self.numbers]:
            sql = f"SELECT name, {self._column} FROM {self._table} WHERE name IN (?{', ?' * (len(unknown) - 1)})"
            self.numbers.update(self._files.catalog.rows(sql, *unknown))
        return sorted({self.numbers[name] for name in names if name in self.numbers})

    def register(self, names: set[str]) -> None:
        if not self.numbers.keys() >= names and (new := sorted(name for name in names if self.number(name) is None)):
            next_free = f"SELECT max(coalesce(max({self._column}), 0) + 1, {self._first_free}) FROM {self._table}"
            with self._files.changing_catalog() as catalog:
                catalog.run_many(
                    f"INSERT OR IGNORE INTO {self._table} VALUES (coalesce(?, ({next_free})), ?)",
                    [(self._fixed.get(name), name) for name in new],
                )


def event_types(files: Files) -> Vocabulary:
    types = Vocabulary(files, "event_types", "tid", TYPE_IDS, _FIRST_CUSTOM_TID)
    # These are not read from the catalog, where a damaged name would hide every call from a resume.
    types.numbers.update(_IN_EVERY_STORE)
    types.update(zip(_IN_EVERY_STORE.values(), _IN_EVERY_STORE, strict=True))
    return types


def actors(files: Files) -> Vocabulary:
    return Vocabulary(files, "actors", "aid", {}, 1)
