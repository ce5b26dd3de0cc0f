"""The script's objects that a step works on: its `self`, its closure and its arguments.

The first two are part of its request. What it changes in any of them is part of its response, and is changed again when
it is served.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any

from activegraph_cli.doors.step import bytecode, tracing
from activegraph_cli.doors.step.parts import ATOMS, MISSING, Parts, items, parts_for, wrapped_by
from activegraph_cli.doors.step.portrait import portrait
from activegraph_cli.doors.step.redo import Redo
from activegraph_cli.doors.step.watch import Watch, copies
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.native import encoded, from_json

# How many watched steps are around the running code.
_DEPTH: ContextVar[int] = ContextVar("active_graph_depth", default=0)
# By the id of a `self` or a function: a reference to it, and the first worker that took a step with it.
_first_workers: dict[int, tuple[weakref.ref[Any], object]] = {}
_MAX_REMEMBERED = 4096


class Holdings:
    """What one function holds besides its arguments. `own` is its parameter `self` or `cls`, if it has one."""

    def __init__(self, function: Any, own: str, ignored: Collection[str], warn: Callable[[str], None]) -> None:
        self.own = own
        self.ignored = set(ignored)
        self.warn = functools.cache(warn)  # each message once
        self.bound: Any = MISSING
        self.given: dict[str, Any] = {}
        if type(function) is functools.partial:
            function = self._open_partial(function)
        # The package of a method that was bound already may well be a library.
        is_plain = type(function) is types.FunctionType
        self.parts = parts_for((function.__module__ or "").partition(".")[0] if is_plain else "")
        for layer in wrapped_by(function):
            if inspect.ismethod(layer) or (inspect.isbuiltin(layer) and not inspect.ismodule(layer.__self__)):
                self.bound = MISSING if layer.__self__ is None else layer.__self__
        if len(wrapped_by(function)) == 1 and not (inspect.isroutine(function) or inspect.isclass(function)):
            self.bound, function = function, type(function).__call__
        self.function = function.__func__ if inspect.ismethod(function) else function
        self.closure = self.parts.closure(self.function)
        self.drawn = bytecode.drawn_in_closure(self.parts, self.function) if self.closure else frozenset()
        self.code_for = functools.lru_cache(64)(functools.partial(_Code, self.parts, self.function))

    def _open_partial(self, partial: functools.partial[Any]) -> Any:
        """Take what a partial has been given as variables of its closure, and return its function."""
        names: list[str] = []
        with suppress(TypeError, ValueError):
            names = list(inspect.signature(partial.func).parameters)
        self.given = {names[n] if n < len(names) else str(n): value for n, value in enumerate(partial.args)}
        if names[:1] in (["self"], ["cls"]) and partial.args:
            self.bound = self.given.pop(names[0])
        self.given |= {**partial.keywords, "__function__": getattr(partial.func, "__qualname__", "")}
        return partial.func

    def of_call(self, arguments: dict[str, Any]) -> Objects | None:
        """The objects of a call with these arguments, if it has any."""
        roots: dict[str, Any] = {}
        if (holder := arguments.get(self.own, self.bound)) is not MISSING:
            roots["self"] = holder
        if self.closure or self.given:
            roots["closure"] = self.closure | self.given
        if args := {name: each for name, each in arguments.items() if type(each) not in ATOMS and name != self.own}:
            roots["args"] = args
        return Objects(self, roots) if roots else None


class _Code:
    """What a step's code does with names, given the classes of its objects, and what the script's other code does."""

    def __init__(self, parts: Parts, function: Any, classes: frozenset[type]) -> None:
        self._parts = parts
        self._classes = classes
        self._own = bytecode.reach(parts, function, classes)
        self.uses = bytecode.uses_of(self._own)
        self._changed_by_others: frozenset[str] | None = None

    def changed_by_others(self) -> frozenset[str]:
        """The other code is that of the classes, and all that is on the stack of some thread."""
        if self._changed_by_others is None:
            outer = {each.__code__ for kind in self._classes for _, each in bytecode.methods_of(self._parts, kind)}
            frame: types.FrameType | None
            for frame in sys._current_frames().values():
                while frame:
                    if self._parts.is_own_file(frame.f_code.co_filename):
                        outer.add(frame.f_code)
                    frame = frame.f_back  # noqa: PLW2901
            codes = {inner for code in outer for inner in bytecode.with_inner(code)} - self._own
            others = (code for code in codes if code.co_name not in bytecode.CONSTRUCTORS)
            self._changed_by_others = bytecode.uses_of(others).changed
        return self._changed_by_others


class Objects:
    """The objects of one call."""

    def __init__(self, holdings: Holdings, roots: dict[str, Any]) -> None:
        self._holdings = holdings
        self._parts = parts = holdings.parts
        self._roots = roots
        self._worker = _this_worker()
        # The fields `changes` and `state` of the response.
        self.fields: dict[str, object] = {}
        # The values under each root, by name.
        self._members = {"args": roots.get("args", {}), "self": {}, "closure": dict(holdings.given)}
        if "self" in roots:
            holder = roots["self"]
            self._members["self"] = parts.any_attributes(holder)
            if not isinstance(holder, type) and parts.is_own_class(type(holder)):
                roots["class"] = type(holder)
        for variable in holdings.closure.values():
            self._members["closure"] |= parts.attributes(variable) or {}
        self._shared = self._shared_roots() if self._worker else []

    def request(self, has_class_in_name: bool) -> dict[str, object]:
        """The fields `self` and `closure`."""
        ignored, found = self._holdings.ignored, {}
        if "self" in self._roots and ignored.isdisjoint(("self", "cls")):
            holder, members = self._roots["self"], self._members["self"]
            members = {name: members[name] for name in members if ignored.isdisjoint((f"self.{name}", f"cls.{name}"))}
            found["self"] = portrait(self._parts, members, holder) | self._rest_of(holder, has_class_in_name)
        variables = {name: each for name, each in self._roots.get("closure", {}).items() if name not in ignored}
        found["closure"] = portrait(self._parts, variables, drawn=self._holdings.drawn)
        return {field: members for field, members in found.items() if members}

    def _rest_of(self, holder: Any, has_class_in_name: bool) -> dict[str, Raw]:
        """What tells an object from others, apart from its attributes."""
        kind, rest = holder if isinstance(holder, type) else type(holder), {}
        if not has_class_in_name:
            rest["__class__"] = kind.__name__
        is_value = items(holder) is not None or isinstance(holder, (str, int, float, bytes))
        if is_value or (kind is not holder and not self._parts.is_open(kind)):
            rest["__value__"] = holder
        return portrait(self._parts, rest)

    def watched(self) -> ExitStack:
        """Begin to watch the objects. Once the result is closed, `fields` says what the step has changed."""
        code, depth, ending = self._code(), _DEPTH.get(), ExitStack()
        others_change = code.changed_by_others if self._worker else None
        has_aliases = bool(code.uses.changed.difference(*self._members.values()))
        watch = Watch(self._parts, self._roots, code.uses, others_change, depth, self._holdings.ignored, has_aliases)
        ending.callback(self._describe, watch, code)
        ending.callback(watch.close)
        _DEPTH.set(depth + 1)
        ending.callback(_DEPTH.set, depth)
        if self._worker and self._named_in(code.uses.changed):
            ending.enter_context(tracing.traced(self._parts, watch.claim))
        return ending

    def _describe(self, watch: Watch, code: _Code) -> None:
        # Without the field, a response that changed nothing could not be told from one that does not say.
        if watch.edits or self._named_in(code.uses.changed):
            self.fields["changes"] = Raw(encoded(watch.edits))
        Redo(self._parts, self._roots, watch.depth).note_lost(watch.edits)
        seen = {names for names in watch.seen if len(names) == 2 and (names[0] != "args" or watch.has_overlapped)}
        # What workers count or collect in an object that they share is chance, whether or not this step saw it change.
        for root, name in self._named_in(code.uses.changed | code.changed_by_others()) if self._shared else ():
            value = self._members[root][name]
            if root in self._shared and (type(value) in (int, float) or items(value) is not None):
                seen.add((root, name))
        state = {root: sorted(name for each, name in seen if each == root) for root in ("self", "closure", "args")}
        if seen:
            self.fields["state"] = {root: names for root, names in state.items() if names}

    def too_large(self) -> dict[str, object]:
        """The same fields, for changes that there is no room for."""
        places = {tuple(edit.get("lost") or edit["at"][:2]) for edit in from_json(str(self.fields["changes"]))}
        lost = [{"at": list(place), "lost": list(place)} for place in sorted(places, key=str) if place[0] != "new"]
        Redo(self._parts, self._roots, 0).note_lost(lost)
        return self.fields | {"changes": Raw(encoded(lost))}

    def redo(self, step: str, response: dict[str, Any]) -> None:
        """Make the changes of a response that is served, and warn of those that cannot be made."""
        if "changes" not in response:
            if places := self._named_in(self._code().uses.changed):
                self._holdings.warn(
                    f"{step} was served an answer that does not say what it changed in {_listed(places)}, so that is "
                    "left as it was"
                )
            return
        redo = Redo(self._parts, self._roots, _DEPTH.get())
        try:
            failed = redo.make(response["changes"])
            redo.note_lost(response["changes"])
        except (TypeError, LookupError, AttributeError):
            raise InvalidError(f"the recorded answer of {step} has `changes` that no step has written") from None
        if failed:
            self._holdings.warn(
                f"{step} was served, and its change to {_listed(failed)} could not be made again; a change is recorded "
                "only if it is data and holds no secret, so make this one outside the step"
            )

    def _named_in(self, names: Collection[str]) -> list[tuple[str, str]]:
        return [(root, name) for root, members in self._members.items() for name in members if name in names]

    def _code(self) -> _Code:
        kinds = {type(value) for members in self._members.values() for value in members.values()}
        if "self" in self._roots:
            kinds.add(holder if isinstance(holder := self._roots["self"], type) else type(holder))
        return self._holdings.code_for(frozenset(filter(self._parts.is_own_class, kinds - ATOMS)))

    def _shared_roots(self) -> list[str]:
        """Which of `self` and the closure another worker has taken a step with."""
        shared = []
        if len(_first_workers) > _MAX_REMEMBERED:
            _first_workers.clear()
        for root, holder in (("self", self._roots.get("self")), ("closure", self._holdings)):
            reference, worker = _first_workers.get(id(holder), (None, None))
            if reference is None or reference() is not holder:
                with suppress(TypeError):  # it has slots
                    _first_workers[id(holder)] = weakref.ref(holder), self._worker
            elif worker != self._worker:
                shared.append(root)
        return shared


def _this_worker() -> object:
    """Something that tells this task or thread from others, or None for a main thread that works alone."""
    tasks, loops = sys.modules.get("asyncio.tasks"), sys.modules.get("asyncio.events")
    if tasks and loops and loops._get_running_loop() and (task := tasks.current_task()):
        return task.get_name(), id(task)
    thread = threading.current_thread()
    is_alone = thread is threading.main_thread() and (_DEPTH.get() or not copies)
    return None if is_alone else (thread.name, thread.ident)


def _listed(places: Collection[Any]) -> str:
    words = {"args": "the argument {}", "closure": "the variable {}", "self": "self.{}", "class": "self.{}"}
    shown = (words.get(place[0], "an object").format(place[1]) if len(place) > 1 else "self" for place in places)
    return " and ".join(dict.fromkeys(shown))
