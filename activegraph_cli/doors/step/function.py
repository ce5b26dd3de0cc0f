"""What is recorded of a function that is a step: the request of each call, and the fields of its response."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from activegraph_cli.doors.step import exceptions, running
from activegraph_cli.doors.step.arguments import Arguments
from activegraph_cli.doors.step.results import Results
from activegraph_cli.doors.step.values import as_json
from activegraph_cli.errors import InvalidError, with_status
from activegraph_cli.jsontext import Raw, byte_length
from activegraph_cli.jsontext.native import from_json

if TYPE_CHECKING:
    from activegraph_cli.doors.step.objects import Holdings, Objects

_SCALARS = frozenset({str, int, float, bool, type(None)})
# Where the function of each step that has been called is defined.
_places: dict[str, tuple[str, int] | None] = {}


class RecordedFunction:
    """A function and the options of its `step`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        is_named: bool = True,
        key: object = None,
        once: bool | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        self._function = function
        self._name = name
        self._key = key
        self._once = once
        signature = inspect.signature(function)
        own = {"self", "cls"}.intersection(list(signature.parameters)[:1])
        self._arguments = Arguments(name, signature, {*ignored, *own})
        self._results = Results(name, function, running.warn)
        self._is_named = is_named
        self._own = own.pop() if own else ""
        self._ignored = ignored
        self._holds_nothing = inspect.isfunction(function) and not (self._own or function.__closure__)
        code = getattr(function, "__code__", None)
        self._place = (code.co_filename, code.co_firstlineno) if code else None
        self._has_warned = False

    def invoked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Invocation:
        request: dict[str, object] = {"args": self._arguments.of_call(args, kwargs)}
        objects = self._objects(args, kwargs)
        key = self._key(*args, **kwargs) if callable(self._key) else self._key
        if key is not None:
            request["key"] = Raw(as_json(key, f"the key of {self._name}"))
        elif objects:
            request |= objects.request(has_class_in_name=bool(self._own and args and not self._is_named))
        run = functools.partial(self._function, *args, **kwargs)
        return Invocation(self._name_on(args), request, self._once, run, self._results, objects)

    def _objects(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Objects | None:
        arguments = self._arguments.changeable_defaults | self._arguments.bound(args, kwargs)
        if self._holds_nothing and _SCALARS.issuperset(map(type, arguments.values())):
            return None
        return self._holdings.of_call(arguments)

    @functools.cached_property
    def _holdings(self) -> Holdings:
        from activegraph_cli.doors.step.objects import Holdings  # a function of strings and numbers needs none of it

        return Holdings(self._function, self._own, self._ignored, running.warn)

    def _name_on(self, args: tuple[Any, ...]) -> str:
        """The step's name. A method's includes its object's class, since each tool of a framework has a `run`."""
        name = self._name
        if self._is_named:
            return name
        if self._own and args:
            name = f"{(args[0] if isinstance(args[0], type) else type(args[0])).__name__}.{name}"
        if (first := _places.setdefault(name, self._place)) != self._place and not self._has_warned:
            self._has_warned = True
            one, other = (":".join(map(str, place or ())) or None for place in (first, self._place))
            running.warn(
                f"the functions at {one} and {other} are both the step {name}, so one may be served the other's "
                "result; give one a name of its own, with @step(name=...)"
            )
        return name


class Invocation:
    """One call of such a function. `run()` makes it, and `request` holds the fields of its request."""

    def __init__(
        self,
        name: str,
        request: dict[str, object],
        once: bool | None,
        run: Callable[[], Any],
        results: Results,
        objects: Objects | None,
    ) -> None:
        self.name = name
        self.request = request
        self.once = once
        self._run = run
        self._results = results
        self._objects = objects

    @property
    def run(self) -> Callable[[], Any]:
        """The call, to be made at once. A method in its place would be a frame of the traceback, which is stored."""
        if self._objects:
            self._objects.note_start()
        return self._run

    def recorded(self, result: Any) -> tuple[dict[str, object], Any]:
        """The fields of the response for this result, and what the caller gets in its place."""
        of_objects = self._objects.fields(has_failed=False) if self._objects else {}
        fields, returned = self._results.recorded(result)
        return fields | of_objects, returned

    def failed(self, fields: dict[str, object]) -> dict[str, object]:
        """The fields of the response for a call that raised an exception, which these describe."""
        return fields | self._objects.fields(has_failed=True) if self._objects else fields

    def within(self, most_bytes: int, fields: dict[str, object]) -> dict[str, object]:
        """The fields that `recorded` gave, or those of an error if they are too large to store."""
        if isinstance(text := fields.get("result"), Raw) and byte_length(text) > most_bytes:
            return self._results.unrecorded(f"result is over {most_bytes} bytes (AG_MAX_VALUE)")
        if self._objects and isinstance(changes := fields.get("changes"), Raw):
            if byte_length(changes) + byte_length(str(text or "")) > most_bytes:
                return fields | self._objects.too_large()
        return fields

    def served(self, response: str, is_given: bool) -> Any:
        """Return or raise what a recorded response holds, after making the changes that it records.

        One that `is_given` comes from `settle` or `fork`.
        """
        fields = from_json(response)
        if self._objects and is_given:
            self._objects.warn_of_given_answer(self.name)
        if self._objects:
            self._objects.redo(self.name, fields)
        if "exception" in fields:
            raise exceptions.rebuilt(fields["exception"])
        if "recorded" in fields:
            raise InvalidError(fields["error"])
        if "error" in fields:
            raise with_status(fields.get("exit", 1))(f"{self.name}: {fields['error']}")
        return self._results.served(fields)
