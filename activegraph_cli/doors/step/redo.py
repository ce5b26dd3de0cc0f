"""Making the changes of a step that is served, in the objects that today's call was given."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from activegraph_cli.doors.step import edits, portrait, watch
from activegraph_cli.doors.step.forms import Builder, Path, UnrepeatableError
from activegraph_cli.doors.step.parts import MISSING, Parts, Variable, items, put_attribute
from activegraph_cli.jsontext.native import encoded

_EMPTY = {"list": list, "dict": dict, "set": set}
_OF_MEMBERS = frozenset(("set", "delete", "suffix", "last"))


class Redo:
    """Makes the edits of one response. `roots` and `depth` are as for a `Watch`."""

    def __init__(self, parts: Parts, roots: dict[str, Any], depth: int) -> None:
        self._parts = parts
        self._roots = roots
        self._depth = depth
        self._builder = Builder(parts, self._found_at)
        self._found: dict[str, Any] = {}

    def make(self, changes: list[dict[str, Any]]) -> list[Path]:
        """Make them, and return the root and the name of each that could not be made."""
        failed = []
        with watch.lock:
            # A path says where an object was before the step, so all are followed before anything moves.
            for edit in changes:
                for path in _paths_in(edit):
                    with suppress(Exception):
                        self._found_at(path, edit.get("default"))
            for edit in changes:
                count = len(self._builder.made)
                try:
                    self._make(edit)
                except Exception:  # the script's objects are not as they were, or a class is not loaded
                    if "set" in edit or "append" in edit or "insert" in edit:
                        self._builder.made = _Unnumbered(self._builder.made[:count])
                    failed.append(edit.get("lost") or edit["at"][:2])
        return failed

    def note_lost(self, changes: list[dict[str, Any]]) -> None:
        """Leave out of later requests each attribute whose change is not recorded, in this attempt as in the next."""
        for edit in changes:
            if "lost" in edit:
                root, name = [*edit["lost"], ""][:2]
                if root == "self" and "self" in self._roots:
                    holder = self._roots["self"]
                    portrait.unrepeatable.add((holder if isinstance(holder, type) else type(holder), name))
                elif root == "closure":
                    portrait.unrepeatable.add((Variable, name))
                self._note_nearest_attribute(edit["at"])

    def _note_nearest_attribute(self, path: Path) -> None:
        """The object may be an argument here, and the `self` of a later step."""
        ends = [n for n, step in enumerate(path) if type(step) is str and n > 1]
        if ends and path[0] != "new":
            with suppress(Exception):
                portrait.unrepeatable.add((type(self._found_at(path[: ends[-1]])), path[ends[-1]]))

    def _found_at(self, path: Path, default: str | None = None) -> Any:
        if path[0] == "new":
            found, start = self._builder.made[path[1]], 2
        elif (key := encoded(path)) in self._found:
            return self._found[key]
        else:
            found, start = self._roots[path[0]], 1
            if path[0] in ("args", "closure"):
                found, start = found[path[1]], 2
        for n, step in enumerate(path[start:], start):
            if type(step) is str:
                found = self._attributes(found, n == 1)[step]
                continue
            index = self._builder.value(step[0])
            if isinstance(found, dict) and index not in found:
                if not default:
                    raise UnrepeatableError
                self._put_item(found, index, _EMPTY[default if n == len(path) - 1 else "dict"]())
            elif not isinstance(found, (dict, list, tuple)):
                found = items(found)
            found = found[index]
        if path[0] != "new":
            self._found[encoded(path)] = found
        return found

    def _attributes(self, holder: Any, is_root: bool) -> dict[str, Any]:
        found = self._parts.any_attributes(holder) if is_root else self._parts.attributes(holder)
        if found is None:
            raise UnrepeatableError
        return found

    def _make(self, edit: dict[str, Any]) -> None:
        path, value = edit["at"], self._builder.value
        if "lost" in edit:
            raise UnrepeatableError
        if "default" in edit:
            return
        if _OF_MEMBERS.isdisjoint(edit):
            added = next(edit[name] for name in ("append", "insert", "add") if name in edit)
            given = [[value(form) for form in forms] for forms in (added, edit.get("discard", ()))]
            target = self._found_at(path)
            if items(target) is None:
                raise UnrepeatableError
            for each in (target, *self._copy_of(target, watch.ITEMS)):
                edits.edit_items(each, edit, given, functools.partial(portrait.fingerprint, self._parts))
            return
        new, holder, step = value(edit.get("set")), self._found_at(path[:-1]), path[-1]
        if type(step) is str:
            old = self._attributes(holder, len(path) == 2).get(step, MISSING)
            if step.startswith("__") and step.endswith("__"):  # such as `__class__`, which would name code
                raise UnrepeatableError
            put_attribute(holder, step, edits.new_member(edit, old, new))
            for held in self._copy_of(holder, watch.ATTRIBUTES):
                _edit_key(held, step, edit, new)
        elif isinstance(holder, dict):
            key = value(step[0])
            for each in (holder, *self._copy_of(holder, watch.ITEMS)):
                _edit_key(each, key, edit, new)
        else:
            raise UnrepeatableError

    def _put_item(self, holder: dict[Any, Any], key: Any, value: Any) -> None:
        for each in (holder, *self._copy_of(holder, watch.ITEMS)):
            each[key] = value

    def _copy_of(self, value: Any, way: str) -> list[Any]:
        """The copy that running steps have of it, if any. It gets the edit too, or they would record that again."""
        copy = watch.copies.get(watch.key_of(self._depth, value, way))
        return [copy.held] if copy else []


class _Unnumbered(list[Any]):
    """The new objects after one that could not be built. Their numbers are unknown, so they are not kept."""

    def append(self, value: Any) -> None:
        pass


def _edit_key(held: dict[Any, Any], key: Any, edit: dict[str, Any], given: Any) -> None:
    new = edits.new_member(edit, held.get(key, MISSING), given)
    if new is MISSING or "last" in edit:
        held.pop(key, None)
    if new is not MISSING:
        held[key] = new


def _paths_in(edit: dict[str, Any]) -> Iterator[Path]:
    """The paths of the objects that an edit changes, or that it puts somewhere."""
    yield edit["at"] if _OF_MEMBERS.isdisjoint(edit) else edit["at"][:-1]
    pending: list[Any] = list(edit.values())
    while pending:
        form = pending.pop()
        if type(form) is list:
            pending += form
        elif type(form) is dict:
            if form.get("@") == "same" or (form.get("@") == "list" and "after" in form):
                yield form.get("after") or form["of"]
            pending += form.values()
