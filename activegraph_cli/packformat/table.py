"""A table of `pack.toml`, whose every key is known and checked. An error names the place."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError, quoted

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable


def did_you_mean(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    choices = list(known)
    close = get_close_matches(word, choices, 1)
    return f"did you mean {close[0]}?" if close else f"there are: {', '.join(choices) or 'none'}"


class Table:
    """One TOML table, with a checked getter for each type of value.

    `known` holds the allowed keys, with spaces between them. Without it, any key will do.
    """

    def __init__(self, values: object, place: str, known: str | None = None) -> None:
        self.place = place
        if not isinstance(values, dict):
            raise self.fault("it must be a table")
        self.values: dict[str, Any] = values
        for key in values:
            if known is not None and key not in known.split():
                raise self.fault(f"unknown key {quoted(key)}", hint=did_you_mean(key, known.split()))

    def fault(self, reason: str, hint: str | None = None) -> InvalidError:
        return InvalidError(f"{self.place}: {reason}" if self.place else reason, hint=hint)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def text(self, key: str, default: str | None = None) -> str:
        """A string, which is required unless there is a default."""
        value = self.values.get(key, default)
        if value is None:
            raise self.fault(f"{key} is missing")
        if not isinstance(value, str) or "\0" in value:
            raise self.fault(f"{key} must be a string")
        return value

    def texts(self, key: str) -> list[str]:
        """A list of strings. One string stands for a list of one."""
        value = self.values.get(key, [])
        found = [value] if isinstance(value, str) else value
        if not isinstance(found, list) or not all(isinstance(item, str) and "\0" not in item for item in found):
            raise self.fault(f"{key} must be a list of strings")
        return found

    def among(self, key: str, choices: Collection[str]) -> list[str]:
        for word in (found := self.texts(key)):
            if word not in choices:
                raise self.fault(f"{key}: {quoted(word)} is unknown", hint=did_you_mean(word, choices))
        return found

    def whole(self, key: str, default: int, low: int = 0, high: int = 1_000_000) -> int:
        value = self.values.get(key, default)
        if key in self and (type(value) is not int or not low <= value <= high):
            raise self.fault(f"{key} must be a whole number from {low} to {high}")
        return int(value)

    def number(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 <= value <= 1e6):
            raise self.fault(f"{key} must be a number from 0 to 1000000")
        return None if value is None else float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(value := self.values.get(key, default), bool):
            raise self.fault(f"{key} must be true or false")
        return value

    def one_of(self, *keys: str) -> str:
        given = [key for key in keys if key in self]
        if len(given) != 1:
            raise self.fault(f"it needs exactly one of {', '.join(keys)}")
        return given[0]

    def table(self, key: str, known: str | None = None) -> Table:
        return Table(self.values.get(key, {}), self._below(key), known)

    def listed(self, key: str, known: str) -> list[Table]:
        if not isinstance(items := self.values.get(key, []), list):
            raise self.fault(f"{key} must be a list of tables, as [[{self._below(key)}]] makes")
        return [Table(item, f"{self._below(key)}[{n}]", known) for n, item in enumerate(items, 1)]

    def named(self, key: str, known: str) -> dict[str, Table]:
        """The tables below a key, by name: from [key.NAME], or from [[key]] with a name."""
        if not isinstance(self.values.get(key), list):
            return {name: self.table(key).table(name, known) for name in self.table(key).values}
        found: dict[str, Table] = {}
        for table in self.listed(key, f"name {known}"):
            if found.setdefault(name := table.text("name"), table) is not table:
                raise table.fault(f"the name {quoted(name)} is taken")
        return found

    def _below(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key
