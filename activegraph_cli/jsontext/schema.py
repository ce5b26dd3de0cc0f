"""JSON Schema, applied to JSON text. Numbers are judged by their digits, and a `$ref` never fetches anything."""

from __future__ import annotations

from decimal import Decimal, localcontext

from activegraph_cli.errors import InvalidError, quoted, shortened
from activegraph_cli.jsontext import JsonError, Number, Pairs, check_depth, dumps, parse, quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from jsonschema import ValidationError

# Python refuses to print an int of more than 4300 digits.
_MAX_DIGITS = 4000
# The validator recurses, with several frames for each level.
_MAX_DEPTH = 64
# The validator has no function for these: they are notes, or other keywords read them.
_PASSIVE_KEYWORDS = (
    "$schema $id $anchor $dynamicAnchor $recursiveAnchor $vocabulary $comment $defs title description default examples"
    " deprecated readOnly writeOnly then else minContains maxContains contentEncoding contentMediaType contentSchema"
)
_SHOWN_VALUE_CHARS = 60
_SHOWN_REASON_CHARS = 300


class Schema:
    """A checked JSON Schema, of draft 2020-12 unless `$schema` names another.

    As the standard says, `format` is not enforced.
    """

    def __init__(self, text: str) -> None:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        from activegraph_cli.jsontext.keywords import bounded

        try:
            root = _load(text)
            draft: Any = Draft202012Validator
            if isinstance(root, dict) and isinstance(root.get("$schema"), str):
                draft = validators.validator_for(root, default=draft)
            _check_schema(draft, root, "$")
            _check_references(draft, root)
        except (_Fault, ValueError) as fault:  # urllib raises the latter, for a URI in the schema
            raise InvalidError(f"not a valid JSON Schema: {_encodable(str(fault))}") from None
        # A reference to the root would bring its `$schema` in again, and with that the plain validator.
        applied = {key: part for key, part in root.items() if key != "$schema"} if isinstance(root, dict) else root
        # The default registry would download what it lacks.
        self._validator = bounded(draft)(applied, registry=Registry())
        self._draft, self._root = draft, root

    def refuse_unknown_keywords(self) -> None:
        """Raise on an unknown keyword, unless it starts with x-.

        The standard ignores them, so a typo would check nothing.
        """
        from difflib import get_close_matches

        from referencing.jsonschema import specification_with

        rules = specification_with(self._draft.ID_OF(self._draft.META_SCHEMA))
        known = {*self._draft.VALIDATORS, *self._draft.META_SCHEMA.get("properties", ()), *_PASSIVE_KEYWORDS.split()}
        places, pending = dict(_places(self._root, "$")), [self._root]
        while pending:
            if isinstance(schema := pending.pop(), dict):
                pending += rules.subresources_of(schema)
                for keyword in schema.keys() - known:
                    if not keyword.startswith("x-"):
                        hint = next((f"did you mean {word}?" for word in get_close_matches(keyword, known)), None)
                        raise InvalidError(f"{places[id(schema)]}: unknown keyword {quoted(keyword)}", hint=hint)

    def fault(self, value_text: str) -> str | None:
        """Why the value breaks the schema, as `$.path: reason`."""
        from jsonschema.exceptions import best_match

        from activegraph_cli.jsontext.keywords import PATTERN_TIMEOUT_S, SlowPatternError, time_left

        time_left.set(PATTERN_TIMEOUT_S)
        try:
            with localcontext(prec=2 * _MAX_DIGITS):
                error = best_match(self._validator.iter_errors(_load(value_text)))
        except _Fault as fault:
            return _encodable(str(fault))
        except SlowPatternError as slow:
            return f"$: the pattern {quoted(slow)} takes over {PATTERN_TIMEOUT_S} s on it, so it cannot be checked"
        except ArithmeticError:
            return "$: holds a number that is too large to check"
        except RecursionError:
            return "$: nested too deeply to check"
        return None if error is None else _encodable(_described(error, "$"))


class _Fault(Exception):
    """A fault in a schema or a value, whose text is `$.path: reason`."""


class _Exact(Decimal):
    """A number with its exact digits. As a float, 0.07 would be no multiple of 0.01."""

    def __repr__(self) -> str:
        return str(self)


def _load(text: str) -> Any:
    try:
        value = parse(text)
        check_depth(value, text, _MAX_DEPTH)
    except JsonError as fault:
        if fault.reason.startswith("nested"):
            raise _Fault(f"$: nested more than {_MAX_DEPTH} levels deep") from None
        place = ""
        if (at := fault.position) is not None:
            line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
            place = f" at line {line}, column {column}"
        raise _Fault(f"$: not JSON: {fault.reason}{place}") from None
    return _native(value, ())


def _native(value: object, path: tuple[str | int, ...]) -> object:
    if isinstance(value, Pairs):
        members = {}
        for key, member in value:
            # SQLite reads the first and Python the last, so the one that is checked may not be the one used.
            if key in members:
                raise _Fault(f"${_steps((*path, key))}: the key appears twice")
            members[key] = _native(member, (*path, key))
        return members
    if isinstance(value, list):
        return [_native(item, (*path, index)) for index, item in enumerate(value)]
    if not isinstance(value, Number):
        return value
    try:
        number = _Exact(value)
    except ArithmeticError:
        raise _Fault(f"${_steps(path)}: the number is too large to check") from None
    return int(number) if number.adjusted() < _MAX_DIGITS and number == number.to_integral_value() else number


def _steps(path: Iterable[str | int]) -> str:
    return "".join(
        f"[{step}]" if isinstance(step, int) else "." + (step if step.isidentifier() else quote(step)) for step in path
    )


def _described(error: ValidationError, root: str) -> str:
    reason, value = error.message, error.instance
    # The library begins with the whole value, as Python would write it.
    if reason.startswith(spelled := repr(value)):
        if isinstance(value, (dict, list)):
            shown = "the object" if isinstance(value, dict) else "the array"
        else:
            shown = spelled if isinstance(value, Decimal) else dumps(value)
        if error.validator not in ("required", "const", "dependentRequired"):
            reason = shortened(shown, _SHOWN_VALUE_CHARS) + reason[len(spelled) :]
    return f"{root}{_steps(error.absolute_path)}: {shortened(reason, _SHOWN_REASON_CHARS)}"


def _encodable(message: str) -> str:
    """Escape any half of a surrogate pair, which JSON can spell but which cannot be printed or stored."""
    return message.encode(errors="backslashreplace").decode()


def _check_schema(draft: Any, schema: object, place: str) -> None:
    from jsonschema.exceptions import best_match

    checker = draft(draft.META_SCHEMA, format_checker=draft.FORMAT_CHECKER)
    if (error := best_match(checker.iter_errors(schema))) is not None:
        raise _Fault(_described(error, place))


def _check_references(draft: Any, root: Any) -> None:
    """Check every reference now. The validator would meet a bad one only once some value led to it."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    rules = specification_with(draft.ID_OF(draft.META_SCHEMA))
    places = dict(_places(root, "$"))
    targets: dict[int, list[object]] = {}
    pending = [(root, Registry().resolver_with_root(rules.create_resource(root)))]
    while pending:
        schema, resolver = pending.pop()
        if not isinstance(schema, dict) or id(schema) in targets:
            continue
        targets[id(schema)] = list(_applied_to_same_value(schema))
        for child in rules.subresources_of(schema):
            if isinstance(child, dict):
                pending += [(child, resolver.in_subresource(rules.create_resource(child)))]
        for reference in [schema[keyword] for keyword in ("$ref", "$dynamicRef") if keyword in schema]:
            place = f"{places[id(schema)]}: the reference {quoted(reference)}"
            try:
                target = resolver.lookup(str(reference))
            except (Unresolvable, ValueError, TypeError):
                raise _Fault(f"{place} is not in this schema, and nothing is fetched") from None
            if not isinstance(reference, str) or not isinstance(target.contents, (dict, bool)):
                raise _Fault(f"{place} leads to no schema")
            if isinstance(target.contents, dict) and id(target.contents) not in targets:
                _check_schema(draft, target.contents, places[id(target.contents)])
            targets[id(schema)].append(target.contents)
            pending.append((target.contents, target.resolver))
    _check_for_loops(targets, places)


def _places(value: object, place: str) -> Iterator[tuple[int, str]]:
    if isinstance(value, dict):
        yield id(value), place
    if isinstance(value, (dict, list)):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(child, place + _steps([step]))


def _applied_to_same_value(schema: dict[str, Any]) -> Iterator[object]:
    for keyword in ("allOf", "anyOf", "oneOf", "not", "if", "then", "else"):
        found = schema.get(keyword)
        yield from found if isinstance(found, list) else [found]


def _check_for_loops(targets: dict[int, list[object]], places: dict[int, str]) -> None:
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter({schema: map(id, applied) for schema, applied in targets.items()}).prepare()
    except CycleError as loop:
        raise _Fault(f"{places[loop.args[1][0]]}: its references go round in a circle") from None
