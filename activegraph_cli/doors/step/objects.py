"""The script's objects that a step works on: its `self`, its closure and its arguments.

The first two are part of its request. What it changes in any of them is part of its response, and is changed again when
it is served. But nothing shows who changed an object that several workers share, so such a change is only named.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from activegraph_cli.doors.step.changes import Maker, Writer, differences
from activegraph_cli.doors.step.picture import (
    ATOMS,
    MAX_CHARS,
    Copy,
    Name,
    Picture,
    cells_of,
    counted,
    digest,
    layers_of,
)
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.native import encoded

_MAX_RIVALS, _MAX_OUTER, _MAX_UNREPEATABLE = 128, 32, 1000
_WORDS = {"args": "the argument {}", "closure": "the variable {}", "self": "self.{}"}
_ITEMS = "__value__"
# The latest call in this context. A task, or a thread that was given a context, begins with its parent's.
_LATEST: ContextVar[Objects | None] = ContextVar("active_graph_objects", default=None)
# The calls that are running or are a worker's latest, from the oldest.
_calls: list[weakref.ref[Objects]] = []
# By their ids, objects that a resume will find otherwise than they are now, and whether their order is chance.
_unrepeatable: dict[int, tuple[object, bool]] = {}
_lock = threading.RLock()


def _start_afresh() -> None:
    global _lock
    _lock = threading.RLock()
    _calls.clear()


os.register_at_fork(after_in_child=_start_afresh)


class Holdings:
    """What one function holds besides its arguments. `own` is its parameter `self` or `cls`, if it has one."""

    def __init__(self, function: Any, own: str, ignored: Collection[str], warn: Callable[[str], None]) -> None:
        self.own = own
        self.ignored = {"self" + name[3:] if name.partition(".")[0] == "cls" else name for name in ignored}
        self.warn = warn
        self.warned_of: set[str] = set()
        self.bound: Any = None
        self.closure: dict[str, Any] = {}
        if type(function) is functools.partial:
            function = self._open_partial(function)
        # The package of a method that was bound already may well be a library.
        self.package = (function.__module__ or "").partition(".")[0] if inspect.isfunction(function) else ""
        for layer in (layers := layers_of(function)):
            if inspect.ismethod(layer) or (inspect.isbuiltin(layer) and not inspect.ismodule(layer.__self__)):
                self.bound = layer.__self__
        if len(layers) == 1 and not (inspect.isroutine(function) or inspect.isclass(function)):
            self.bound, function = function, type(function).__call__
        self.closure |= cells_of(function.__func__ if inspect.ismethod(function) else function, self.package)

    def _open_partial(self, partial: functools.partial[Any]) -> Any:
        """Take what a partial has been given as variables of its closure, and return its function."""
        names: list[str] = []
        with suppress(TypeError, ValueError):
            names = list(inspect.signature(partial.func).parameters)
        self.closure = {names[n] if n < len(names) else str(n): value for n, value in enumerate(partial.args)}
        if names[:1] in (["self"], ["cls"]) and partial.args:
            self.bound = self.closure.pop(names[0])
        self.closure |= {**partial.keywords, "__function__": getattr(partial.func, "__qualname__", "")}
        return partial.func

    def of_call(self, arguments: dict[str, Any]) -> Objects | None:
        """The objects of a call with these arguments, if it has any."""
        holder = arguments.get(self.own, self.bound)
        args = {name: each for name, each in arguments.items() if type(each) not in ATOMS and name != self.own}
        return Objects(self, holder, args) if args or self.closure or holder is not None else None


class Objects:
    """The objects of one call. `holder` is its `self`, or None."""

    def __init__(self, holdings: Holdings, holder: Any, args: dict[str, Any]) -> None:
        self._holdings = holdings
        self._class = "" if holder is None else (holder if isinstance(holder, type) else type(holder)).__name__
        self._picture = picture = Picture(holdings.package)
        self._shown = _surroundings(picture, holder, holdings.closure)
        picture.members("args", args, "args")
        self._state: set[Name] = set()
        self._changed: set[Name] = set()
        # The ids of the objects that another worker has too.
        self._shared: set[int] = set()
        self._is_running = True
        self._task = weakref.ref(task) if (task := _current_task()) else None
        self._thread = threading.current_thread()
        # The main thread is the parent of every worker, and needs no name.
        self._worker = id(task or self._thread) if task or self._thread is not threading.main_thread() else 0
        before = _LATEST.get()
        # The workers that this one descends from, and the calls that are around this one.
        self._lineage: set[int] = {0, self._worker, *(before._lineage if before else ())}
        outer = (*before._outer, before) if before else ()
        self._outer: list[Objects] = [call for call in outer if call._is_running][-_MAX_OUTER:]
        _LATEST.set(self)
        with _lock:
            self._meet_rivals()

    def request(self, has_class_in_name: bool) -> dict[str, object]:
        """The fields `self` and `closure`."""
        found: dict[str, dict[str, Raw]] = {}
        if self._class and not has_class_in_name and "self" not in self._holdings.ignored:
            found["self"] = {"__class__": Raw(encoded(self._class))}
        for part, members in self._shown.items():
            for name, shown in members.items():
                if self._holdings.ignored.isdisjoint(("self", f"self.{name}") if part == "self" else (name,)):
                    text = encoded(shown)
                    found.setdefault(part, {})[name] = Raw(text if len(text) <= MAX_CHARS else encoded(digest(text)))
        return dict(found)

    def note_start(self) -> None:
        """Note that the function starts now. What has changed since the request was made is another worker's doing."""
        if self._worker or threading.active_count() > 1:
            self._shared.update(id(copy.value) for copy, *_ in differences(self._picture))

    def fields(self, has_failed: bool) -> dict[str, object]:
        """The fields `changes` and `state` of the response, once the function has ended."""
        copies, out_of_order = self._picture.copies, set()
        changes: list[dict[str, Any]] = []
        for key in copies.keys() & _unrepeatable.keys():
            self._state |= copies[key].names
            out_of_order |= copies[key].names if _unrepeatable.get(key, (0, False))[1] else set()
        writer, lost = Writer(self._picture), set()
        unsure: list[tuple[Copy, set[Name]]] = []
        for copy, way, key, new in list(differences(self._picture)):
            self._changed |= (names := _names_of(copy, way, key))
            change = None
            if id(copy.value) not in self._shared and out_of_order.isdisjoint(names):
                change = writer.change(len(changes), copy, way, key, new)
            if change:
                changes.append(change | {"of": min(names)})
            else:
                lost.add(min(names))
            if has_failed or not change:  # a failed step may run again, and then do something else
                unsure.append((copy, names))
        if unsure:
            self._note_those_that_show(unsure)
        self._end()
        return _fields(changes, lost, self._state)

    def too_large(self) -> dict[str, object]:
        """The same fields, for changes that there is no room for."""
        return _fields([], self._changed, self._state | self._changed)

    def redo(self, step: str, response: dict[str, Any]) -> None:
        """Make the changes of a response that is served, and warn of those that cannot be made."""
        maker, failed = Maker(self._picture), set()
        try:
            for number, change in enumerate(response.get("changes", ())):
                if not maker.make(number, change):
                    failed.add(_WORDS[change["of"][0]].format(change["of"][1]).removesuffix("." + _ITEMS))
        except (TypeError, LookupError):
            raise InvalidError(f"the recorded answer of {step} has `changes` that no step has written") from None
        self._end()
        if failed := failed - self._holdings.warned_of:
            self._holdings.warned_of |= failed
            self._holdings.warn(
                f"{step} was served, and the change to {', '.join(sorted(failed))} could not be made again; that needs "
                "data without a secret, in an object that no other worker has, so return it and make the change outside"
            )

    def warn_of_given_answer(self, step: str) -> None:
        """Say that an answer which a person gave changes none of the arguments."""
        copies = [copy for copy in self._picture.copies.values() if not isinstance(copy.value, (tuple, frozenset))]
        copies = [copy for copy in copies if copy.attributes is not None or copy.items is not None]
        if names := sorted({name for copy in copies for part, name in copy.names if part == "args"}):
            self._holdings.warn(
                f"{step} was served an answer that a person gave, so if it changes {' or '.join(names)} in place, "
                "that change is not made"
            )

    def _meet_rivals(self) -> None:
        """Note the objects that this call has in common with those of other workers."""
        mine, has_looked_back = self._picture.copies, False
        calls = [call for reference in _calls[-_MAX_RIVALS:] if (call := reference()) and call._is_live()]
        calls = [call for call in calls if call._is_running or call._worker != self._worker]
        _calls[-_MAX_RIVALS:] = map(weakref.ref, [*calls, self])
        for call in reversed(calls):
            # A worker mostly waits for those that it has started, so it is their rival only while it takes a step.
            is_kin = call._worker in self._lineage or self._worker in call._lineage
            if call in self._outer or (is_kin and not call._is_running):
                continue
            common = mine.keys() & call._picture.copies.keys()
            self._shared |= common
            call._shared |= common
            if common and not (call._is_running or has_looked_back):
                self._look_back_at(call)
                has_looked_back = True

    def _look_back_at(self, rival: Objects) -> None:
        """Note what has been counted or collected since a rival's last step. No running step may have seen that."""
        for old, way, key, new in differences(rival._picture):
            is_collected = way == "items" or type(new) in (int, float) or (way == "key" and key not in old.items)
            copy = self._picture.copies.get(id(old.value))
            if copy and (is_collected or rival._changed & _names_of(old, way, key)):
                self._note_unrepeatable(copy, _names_of(copy, way, key), is_shared=True)

    def _note_those_that_show(self, changes: list[tuple[Copy, set[Name]]]) -> None:
        """Note the changes that make a request differ. A new token or a line in a buffer does not."""
        root = self._picture.at.get("self")
        after = _surroundings(Picture(self._picture.package), root and root.value, self._holdings.closure)
        for copy, names in changes:
            if showing := {(p, n) for p, n in names if p == "args" or after[p].get(n, ()) != self._shown[p].get(n, ())}:
                self._note_unrepeatable(copy, showing, id(copy.value) in self._shared)

    def _note_unrepeatable(self, copy: Copy, names: set[Name], is_shared: bool) -> None:
        # An argument is most of what tells calls apart, so it stays until a later call is given that very object.
        self._state |= {name for name in names if is_shared or name[0] != "args"}
        with _lock:
            if is_shared or id(copy.value) not in _unrepeatable:
                _unrepeatable[id(copy.value)] = copy.value, is_shared and type(copy.items) is list
            if len(_unrepeatable) > _MAX_UNREPEATABLE:
                del _unrepeatable[next(iter(_unrepeatable))]

    def _is_live(self) -> bool:
        if self._task:
            return (task := self._task()) is not None and not task.done()
        return self._thread.is_alive()

    def _end(self) -> None:
        self._is_running = False
        if not self._worker:  # it is nobody's rival now, and must not keep the script's objects alive
            self._picture = Picture("")


def _surroundings(picture: Picture, holder: Any, closure: dict[str, Any]) -> dict[str, dict[str, object]]:
    """Add `self` and the closure to a picture, and return how each of their members is shown."""
    shown = picture.members("self", {_ITEMS: holder}, "self") if isinstance(holder, (str, int, float, bytes)) else {}
    if holder is not None:
        copy = picture.root(holder, "self")
        items = {} if copy.items is None else {_ITEMS: copy.items}
        shown |= picture.members("self", counted(holder, copy.attributes or {}, picture.package) | items, "self")
        if not isinstance(holder, type):  # a method may change a variable of its class
            picture.members("self", picture.root(type(holder), "class").attributes or {}, "class")
    return {"self": shown, "closure": picture.members("closure", closure, "closure")}


def _current_task() -> Any:
    loops = sys.modules.get("asyncio.events")
    return sys.modules["asyncio.tasks"].current_task() if loops and loops._get_running_loop() else None


def _names_of(copy: Copy, way: str, key: Any) -> set[Name]:
    """The members that a change of this object changes."""
    return copy.names | ({("self", key if way == "attribute" else _ITEMS)} if copy.path in ("self", "class") else set())


def _fields(changes: list[dict[str, Any]], lost: set[Name], state: set[Name]) -> dict[str, object]:
    """A change that is lost says only what it is "of"."""
    changes = changes + [{"of": name} for name in sorted(lost)]
    parts = {part: sorted(name for each, name in state if each == part) for part, _ in sorted(state)}
    fields: dict[str, object] = {"changes": Raw(encoded(changes))} if changes else {}
    return fields | {"state": parts} if parts else fields
