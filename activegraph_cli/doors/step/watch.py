"""Seeing what a step changes in its arguments, its `self` and its closure.

A copy is kept of what each object holds. A step claims what differs from that copy, and brings the copy up to date.
Steps that run side by side share the copies, so each change is recorded by exactly one of them.
"""

from __future__ import annotations

import io
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from activegraph_cli.doors.step import credentials, edits, portrait
from activegraph_cli.doors.step.bytecode import Uses
from activegraph_cli.doors.step.forms import Path, UnrepeatableError, Writer
from activegraph_cli.doors.step.parts import ATOMS, FUNCTIONS, MISSING, Parts, Variable, items

# How many objects are watched under one name: if the step's code seems not to change its members, and if it may.
_FEW_OBJECTS, _MANY_OBJECTS = 200, 5000
_MAX_PATH = 40
_LONG_TEXT_CHARS = 200
_NUMBERS = (int, float)
# The two ways in which an object holds others, and what is seen of one that cannot be taken apart.
ATTRIBUTES, ITEMS, OUTSIDE = "attributes", "items", "outside"


class Copy:
    """What one object `held` when it was last claimed, the running steps that watch it, and how many keep it."""

    __slots__ = ("held", "keepers", "key", "value", "watchers")

    def __init__(self, key: tuple[int, int, str], value: Any, held: Any) -> None:
        self.key = key
        self.value = value
        self.held = held
        self.watchers: dict[Watch, None] = {}
        self.keepers = 0


# By the depth of the steps, since a step's changes are also those of the step around it; by object; and by way.
copies: dict[tuple[int, int, str], Copy] = {}
lock = threading.RLock()


def _start_afresh() -> None:
    global lock
    lock = threading.RLock()
    copies.clear()


os.register_at_fork(after_in_child=_start_afresh)


def key_of(depth: int, value: Any, way: str) -> tuple[int, int, str]:
    return depth, id(value.cell if type(value) is Variable else value), way


class Place(NamedTuple):
    """Where an object was found: its `path`, and the `names` on the way there, of which the first is the root's."""

    path: Path
    names: tuple[str, ...]
    is_secret: bool = False

    def below(self, step: Any, name: object) -> Place:
        if type(name) is not str:
            return Place([*self.path, step], self.names, self.is_secret)
        names = (*self.names, name) if step is name else self.names
        return Place([*self.path, step], names, self.is_secret or credentials.names_a_secret(name))


class Watch:
    """The watch over one call. `roots` has its "args", "self", "class" and "closure", and `uses` is of its code.

    `others_change` gives the names that the script's other code changes. It is None unless the step is taken by one of
    several workers. Afterwards `edits` are the step's changes, and `seen` the roots and names that changed meanwhile.
    Code `has_aliases` if it changes something by a name that is none of these objects', as a loop's variable is.
    """

    def __init__(
        self,
        parts: Parts,
        roots: dict[str, Any],
        uses: Uses,
        others_change: Callable[[], Collection[str]] | None,
        depth: int,
        ignored: Collection[str],
        has_aliases: bool,
    ) -> None:
        self.edits: list[dict[str, Any]] = []
        self.seen: set[tuple[str, ...]] = set()
        self.has_overlapped = False
        self.depth = depth
        self._parts = parts
        self._roots = roots
        self._uses = uses
        self._ignored = ignored
        self._has_aliases = has_aliases
        self._others_change = others_change
        self._places: dict[int, tuple[Any, Place]] = {}
        self._watched: list[tuple[Any, str, Place, Copy]] = []
        self._writer = Writer(
            parts, lambda value: self._places[id(value)][1].path if id(value) in self._places else None
        )
        self._changed: set[Copy] = set()
        self._added: list[Copy] = []
        self._inherited: list[Copy] = []
        self._defaulted: set[int] = set()
        with lock:
            self._walk()

    def close(self) -> None:
        with lock:
            try:
                self.claim()
            finally:
                self._release()

    def _release(self) -> None:
        # Another step may have changed what this one has added, and not have come across it yet.
        for other in {other for copy in self._changed for other in copy.watchers} - {self}:
            other._inherited += self._added
            for copy in self._added:
                copy.keepers += 1
        for copy in (*(copy for *_, copy in self._watched), *self._inherited):
            copy.watchers.pop(self, None)
            copy.keepers -= 1
            if not copy.keepers:
                copies.pop(copy.key, None)
        self._watched = []

    def claim(self, only: Collection[str] | None = None) -> None:
        """Record what has changed since it was last claimed, or `only` what has under these names."""
        with lock:
            if self.has_overlapped and self._watched:
                self._walk()  # for what the other steps have added
            for value, way, place, copy in self._watched:  # it grows meanwhile
                if only is None or way == ATTRIBUTES or not set(place.names).isdisjoint(only):
                    held = self._held(value, way, place)
                    if held is not None and not edits.is_unchanged(copy.held, held):
                        count = len(self._watched)
                        self._claim_in(value, way, place, copy, held, only)
                        self._changed.add(copy)
                        self._added += [each for *_, each in self._watched[count:]]

    def _walk(self) -> None:
        pending: deque[tuple[Any, Place]] = deque()
        for root, value in self._roots.items():
            members = value.items() if root in ("args", "closure") else ()
            pending += [(each, Place([], ()).below(root, root).below(name, name)) for name, each in members]
            if root in ("self", "class"):
                pending.append((value, Place([root], ("self",))))
        counts, visited = defaultdict[tuple[str, ...], int](int), set()
        limits: dict[tuple[str, ...], int] = {}
        while pending:
            value, place = pending.popleft()
            if type(value) in ATOMS or (identity := key_of(0, value, "")[1]) in visited:
                continue
            visited.add(identity)
            counts[top := place.names[:2]] += 1
            if top not in limits:
                limits[top] = self._limit(top)
            if counts[top] > limits[top] or len(place.path) > _MAX_PATH:
                continue
            if is_known := identity in self._places:
                place = self._places[identity][1]
            for way, held in self._ways(value, place):
                if not is_known:
                    self._watch(value, way, place, held)
                if self.has_overlapped and (copy := copies.get(key_of(self.depth, value, way))):
                    held = copy.held  # noqa: PLW2901 - what is not claimed yet has no place
                if way != OUTSIDE and type(held) is not set:
                    pending += self._inner(way, place, held, limits[top] - counts[top])
            self._places[identity] = value, place

    def _limit(self, top: tuple[str, ...]) -> int:
        """How many objects to watch under a root and a name. An argument in the request is read whole anyway."""
        if len(top) == 1 or top[1] in self._uses.changed_within or (top[0] == "args" and top[1] not in self._ignored):
            return sys.maxsize
        return _MANY_OBJECTS if top[1] in self._uses.named and self._has_aliases else _FEW_OBJECTS

    def _ways(self, value: Any, place: Place) -> list[tuple[str, Any]]:
        if type(value) is list or type(value) is dict:
            return [(ITEMS, value.copy())]
        ways = [(way, held) for way in (ATTRIBUTES, ITEMS) if (held := self._held(value, way, place)) is not None]
        return ways or [(OUTSIDE, self._held(value, OUTSIDE, place))]

    def _held(self, value: Any, way: str, place: Place) -> Any:
        try:
            if way == ITEMS:
                return items(value)
            if way == OUTSIDE:
                return _outside(self._parts, value, place.names[0] == "args" and len(place.path) == 2)
            return self._parts.any_attributes(value) if len(place.path) == 1 else self._parts.attributes(value)
        except Exception:  # a class can make even looking at its objects fail
            return None

    def _inner(self, way: str, place: Place, held: Any, most: int) -> list[tuple[Any, Place]]:
        """The last so many members, as far as they may hold others."""
        members = held if type(held) is list else held.values()
        if set(map(type, members)) <= ATOMS:
            return []
        start, found = max(len(held) - most, 0), []
        for key, member in enumerate(held[start:], start) if type(held) is list else list(held.items())[start:]:
            if type(member) not in ATOMS and (step := self._step(way, key)) is not None:
                found.append((member, place.below(step, key)))
        return found

    def _step(self, way: str, key: Any) -> Any:
        """An attribute or a key as part of a path, or None if it cannot be one."""
        if way == ATTRIBUTES:
            return key
        if type(key) is int:
            return [key]
        count = len(self._writer.made)
        try:
            form = self._writer.form(key)
            return [form] if len(self._writer.made) == count else None
        except UnrepeatableError:
            return None
        finally:
            self._writer.forget_since(count)

    def _watch(self, value: Any, way: str, place: Place, held: Any) -> None:
        if held is None or type(value) in FUNCTIONS or type(value) is tuple:
            return
        key = key_of(self.depth, value, way)
        copy = copies.get(key) or copies.setdefault(key, Copy(key, value, held))
        if self in copy.watchers:
            return
        if copy.watchers:
            next(iter(copy.watchers)).has_overlapped = self.has_overlapped = True
        copy.watchers[self] = None
        copy.keepers += 1
        self._watched.append((value, way, place, copy))

    def _is_mine(self, names: tuple[str, ...], only: Collection[str] | None) -> bool:
        """Whether this step made a change that is seen under these names, or else code that ran beside it did."""
        self.seen.add(names[:2])
        below = set(names[1:])
        if only is not None:
            return not below.isdisjoint(only)
        if self._others_change is None or below & self._uses.changed or below.isdisjoint(self._others_change()):
            return True
        return not self.has_overlapped and not below.isdisjoint(self._uses.named)

    def _claim_in(self, value: Any, way: str, place: Place, copy: Copy, held: Any, only: Any) -> None:
        if way == ATTRIBUTES:
            for name, old, new, _ in list(edits.changed_keys(copy.held, held, False)):
                inner = place.below(name, name)
                if self._is_mine(inner.names, only):
                    self._record(inner, self._of_member, value, name, inner, old, new, False)
                    _put(copy.held, name, new)
            return
        if not self._is_mine(place.names, only):
            return
        before, copy.held = copy.held, held
        if way == OUTSIDE:
            self._lose(place)
            return
        if self._is_merged(value, place):
            self._default(value, place)
        if type(held) is not dict:
            self._record(place, self._of_set if type(held) is set else self._of_list, place, before, held)
            return
        for key, old, new, has_moved in edits.changed_keys(before, held, True):
            if (step := self._step(ITEMS, key)) is None:
                self._lose(place)
            else:
                inner = place.below(step, key)
                self._record(inner, self._of_member, value, key, inner, old, new, has_moved)

    def _record(self, place: Place, describe: Callable[..., list[dict[str, Any]]], *arguments: Any) -> None:
        count = len(self._writer.made)
        try:
            self.edits += describe(*arguments)
        except Exception:  # the step has run, so whatever its objects do, it must get its response
            self._writer.forget_since(count)
            self._lose(place)
        for number, (value, held, attributes) in enumerate(self._writer.made[count:], count):
            self._places[id(value)] = value, (new := place._replace(path=["new", number]))
            self._watch(
                value, ITEMS if attributes is None else ATTRIBUTES, new, held if attributes is None else attributes
            )

    def _lose(self, place: Place) -> None:
        edit = {"at": place.path, "lost": list(place.names[:2])}
        if edit not in self.edits[-20:]:
            self.edits.append(edit)

    def _of_member(self, holder: Any, key: Any, place: Place, old: Any, new: Any, moved: bool) -> list[dict[str, Any]]:
        at, name = {"at": place.path}, key if type(key) is str else ""
        found = [at | {"last": True}] if moved else []
        if new is MISSING:
            return [at | {"delete": True}]
        if edits.is_same(old, new):
            return found
        is_sum = self._others_change is not None and not self._uses.added_to.isdisjoint(place.names[-1:])
        if is_sum and type(new) in _NUMBERS and (old is MISSING or type(old) in _NUMBERS):
            start = old if old is not MISSING else _start_of_sum(holder, place)
            more = {"was_missing": True} if old is MISSING and start else {}
            return [*found, at | {"set": self._writer.form(new), "from": self._writer.form(start), **more}]
        if type(old) is type(new) is str and (is_sum or len(old) > _LONG_TEXT_CHARS) and new.startswith(old):
            return [*found, at | {"suffix": self._writer.form(new[len(old) :], name, place.is_secret)}]
        if id(new) not in self._places:
            if old is MISSING and self._is_merged(new, place) and self._is_filled_later(holder, new):
                self._places[id(new)] = new, place
                self._watch(new, ITEMS, place, type(new)())
                self._default(new, place)
                return found
            if type(old) is type(new) is list and (copy := copies.get(key_of(self.depth, old, ITEMS))):
                if self in copy.watchers and edits.is_unchanged(copy.held, (held := new.copy())[: len(copy.held)]):
                    path = self._places[id(old)][1].path
                    form = self._writer.continued(new, held, path, len(copy.held), name, place.is_secret)
                    return [*found, at | {"set": form}]
        return [*found, at | {"set": self._writer.form(new, name, place.is_secret)}]

    def _is_merged(self, value: Any, place: Place) -> bool:
        """Whether it is a container under a key, which any of several workers may be the first to need."""
        is_under_key = type(place.path[-1]) is list and place.path[0] != "new"
        return self._others_change is not None and is_under_key and type(value) in (list, dict, set)

    def _is_filled_later(self, holder: Any, value: Any) -> bool:
        return not value or isinstance(holder, defaultdict) or "setdefault" in self._uses.named

    def _default(self, value: Any, place: Place) -> None:
        if id(value) not in self._defaulted:
            self._defaulted.add(id(value))
            self.edits.append({"at": place.path, "default": type(value).__name__})

    def _of_list(self, place: Place, old: list[Any], new: list[Any]) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        now = old.copy()
        for index, count, added in edits.splices(old, new):
            forms = [self._writer.form(item, place.names[-1], place.is_secret) for item in added]
            if index == len(now):
                found.append({"at": place.path, "append": forms})
            else:
                found.append({"at": place.path, "index": index, "remove": count, "insert": forms})
                if count and not added and self._others_change is not None:
                    found[-1]["gone"] = [portrait.fingerprint(self._parts, item) for item in now[index : index + count]]
            now[index : index + count] = added
        return found

    def _of_set(self, place: Place, old: set[Any], new: set[Any]) -> list[dict[str, Any]]:
        def forms(values: set[Any]) -> list[Any]:
            return self._writer.of_set(values, lambda value: self._writer.form(value, "", place.is_secret))

        return [{"at": place.path, "add": forms(new - old), "discard": forms(old - new)}]


def _put(held: dict[Any, Any], key: Any, value: Any) -> None:
    if value is MISSING:
        held.pop(key, None)
    else:
        held[key] = value


def _start_of_sum(holder: Any, place: Place) -> object:
    """What a number that was not there has been counted up from: its class's value for it, or 0."""
    name = place.path[-1]
    value = getattr(type(holder), name, 0) if type(name) is str else 0
    return value if type(value) in _NUMBERS else 0


def _outside(parts: Parts, value: Any, is_argument: bool) -> object:
    """Something that differs if a library's object has changed, or None if that is not known."""
    kind = type(value)
    if (data := portrait.array_bytes(value)) is not None:
        return hash(data)
    if kind is io.StringIO or kind is io.BytesIO:
        return -1 if value.closed else hash(value.getvalue())
    if kind.__module__ in ("queue", "_queue", "asyncio.queues") and hasattr(kind, "qsize"):
        return int(value.qsize())
    if kind.__module__ == "random" and kind.__name__ == "Random":
        return hash(value.getstate())
    if not is_argument or issubclass(kind, type) or kind.__module__.startswith(("logging", "threading", "asyncio")):
        return None
    # A client has its own affairs in private attributes, but so has many a container.
    found: dict[str, object] = {}
    for name, member in parts.any_attributes(value).items():
        if name[:1] != "_" or hasattr(kind, "__len__"):
            if type(member) in ATOMS:
                found[name] = repr(member)
            elif (held := items(member)) is not None:
                found[name] = len(held)
    return tuple(found.items())
