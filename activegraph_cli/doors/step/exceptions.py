"""A step's exception as JSON, and back. Nothing is imported for it, and its class's __init__ is not run."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.native import to_json

# The attributes that built-in exceptions keep outside their __dict__.
_BUILT_IN = {
    OSError: ("errno", "strerror", "filename", "filename2"),
    SystemExit: ("code",),
    ImportError: ("name", "path"),
    StopIteration: ("value",),
}


def described(error: BaseException) -> dict[str, object]:
    """Its classes from the narrowest, its message, and those of its arguments and attributes that JSON can hold."""
    own = [name for kind, names in _BUILT_IN.items() if isinstance(error, kind) for name in names]
    attributes = {name: value for name in own if (value := getattr(error, name)) is not None} | vars(error)
    kept = {name: text for name, value in attributes.items() if (text := _json(value))}
    classes = [_name_of(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    fields: dict[str, object] = {"classes": classes, "message": _message_of(error) or ""}
    return fields | ({"args": args} if (args := _json(error.args)) else {}) | ({"attributes": kept} if kept else {})


def rebuilt(fields: dict[str, Any]) -> BaseException:
    """The same class if the script has it by now. Otherwise one of that name, under the nearest base that it has."""
    loaded, names, message = _loaded_classes(), fields["classes"], fields["message"]
    for kind in (loaded[name] for name in names if name in loaded):
        for args in (fields.get("args"), [message]) if _name_of(kind) == names[0] else ():
            error = None if args is None else _built(kind, args, fields)
            if error is not None and _message_of(error) == message:
                return error
        module, _, name = names[0].partition(":")
        with suppress(TypeError):  # not every class can have a subclass
            members = {"__module__": module, "__str__": lambda _: message, "_is_rebuilt": True}
            error = _built(type(name.rpartition(".")[2], (kind,), members), fields.get("args", [message]), fields)
            if error is not None:
                return error
    return Exception(message)


def _built(kind: type[BaseException], args: list[object], fields: dict[str, Any]) -> BaseException | None:
    base: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))
    try:
        error: BaseException = base.__new__(kind)
    except TypeError:
        return None
    object.__setattr__(error, "args", tuple(args))  # it may be a frozen dataclass
    own = [name for built_in, names in _BUILT_IN.items() if issubclass(kind, built_in) for name in names]
    for name, value in fields.get("attributes", {}).items():
        if name in own:
            setattr(error, name, value)
        else:
            vars(error)[name] = value
    return error


def _loaded_classes() -> dict[str, type[BaseException]]:
    found, pending = {}, [BaseException]
    while pending:
        if "_is_rebuilt" not in vars(kind := pending.pop(0)):
            found[_name_of(kind)] = kind
            pending += type.__subclasses__(kind)
    return found


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _message_of(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:  # its __str__ needs an attribute that JSON could not hold
        return None


def _json(value: object) -> Raw | None:
    try:
        return Raw(to_json(value, "it"))
    except InvalidError:
        return None
