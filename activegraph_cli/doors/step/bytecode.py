"""What the script's code does with its attributes and variables, as far as its bytecode shows.

Only names are compared, so this is a guess. It is used where the values alone cannot tell: which of two workers made a
change, whether a number was added to or replaced, and whether a value was drawn by chance.
"""

from __future__ import annotations

import dis
import functools
import types
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from activegraph_cli.doors.step.parts import Parts, wrapped_by

CONSTRUCTORS = ("__init__", "__post_init__", "model_post_init", "__new__")
_STORES = ("STORE_ATTR", "DELETE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
_READS = ("LOAD_FAST", "LOAD_DEREF")
_CHANGING = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "remove", "pop", "popleft", "popitem", "clear", "sort"}
    | {"reverse", "rotate", "add", "discard", "update", "setdefault", "move_to_end", "subtract"}
)
CLOCKS = frozenset({"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns", "process_time"})
_DRAWING = CLOCKS | {"now", "utcnow", "today", "strftime", "uuid1", "uuid4", "uuid7", "urandom", "token_hex"}
_DRAWING |= {"token_urlsafe", "getpid", "get_ident", "gethostname", "mkdtemp", "mkstemp", "randint", "getrandbits"}
_MAX_FUNCTIONS = 500


class Uses(NamedTuple):
    """The names that some code has, those that it changes, and those of the last that it adds to or subtracts from.

    Of those that are `changed_within`, it changes a member of a member, as in `rows[n]["paid"] = True`.
    """

    named: frozenset[str]
    changed: frozenset[str]
    added_to: frozenset[str]
    changed_within: frozenset[str]


class Scan(NamedTuple):
    """One function's `uses`, and the names that each of its `lines` changes.

    Of the attributes and the variables of closures that it sets, some are `drawn` from a clock or from chance alone.
    Others are `derived` from what it was given.
    """

    uses: Uses
    lines: dict[int, frozenset[str]]
    drawn: frozenset[str]
    derived: frozenset[str]


@functools.lru_cache(4096)
def scan(code: types.CodeType) -> Scan:
    # The instructions of `self.rows[n].append` all start at one column, and so are told from those of its arguments.
    chains: dict[tuple[int, int | None], list[dis.Instruction]] = defaultdict(list)
    for each in dis.get_instructions(code):
        if each.positions and each.positions.lineno:
            chains[each.positions.lineno, each.positions.col_offset].append(each)
    changed, summed, named, stored = (defaultdict[int, set[str]](set) for _ in range(4))
    inputs, within = Counter[int](), set[str]()
    for (line, _), chain in chains.items():
        names = {name for each in chain for name in _names_in(each)}
        named[line] |= names
        stored[line] |= {each.argval for each in chain if each.opname in ("STORE_ATTR", "STORE_DEREF")}
        # The object whose attribute is set is read too, and is no input.
        inputs[line] += sum(len(_names_in(each)) for each in chain if each.opname.startswith(_READS))
        inputs[line] -= sum(each.opname == "STORE_ATTR" for each in chain)
        if any(_is_change(each, code) for each in chain):
            changed[line] |= names - _CHANGING - {"self", "cls"}
            if any(each.opname == "BINARY_SUBSCR" or each.argrepr in ("[]", "get") for each in chain):
                within |= names
        if any(each.opname == "BINARY_OP" and each.argrepr in ("+", "-", "+=", "-=") for each in chain):
            summed[line] |= names
    drawn = _union(stored[line] for line, names in named.items() if (names - stored[line]) & _DRAWING)
    derived = _union(names for line, names in stored.items() if inputs[line] > 0)
    added_to = _union(names & summed[line] for line, names in changed.items())
    uses = Uses(_union(named.values()), _union(changed.values()), added_to, frozenset(within))
    return Scan(uses, {line: frozenset(names) for line, names in changed.items()}, drawn, derived)


def drawn_by(codes: Iterable[types.CodeType], by_default: Iterable[str] = ()) -> frozenset[str]:
    """The names that this code sets from a clock or from chance, and from nothing else."""
    scans = list(map(scan, codes))
    return _union([by_default, *(each.drawn for each in scans)]) - _union(each.derived for each in scans)


def drawn_in_closure(parts: Parts, function: Any) -> frozenset[str]:
    """The same of the code around a function, which is found by the function's qualified name."""
    codes = []
    for layer in _own_functions(parts, function):
        first, *rest = layer.__code__.co_qualname.partition(".<locals>")[0].split(".")
        outer = layer.__globals__.get(first)
        for name in rest:
            outer = vars(outer).get(name) if isinstance(outer, type) else None
        codes += [code for each in _own_functions(parts, outer) for code in with_inner(each.__code__)]
    return drawn_by(codes) - {name for code in codes for name in code.co_varnames[: code.co_argcount]}


def uses_of(codes: Iterable[types.CodeType]) -> Uses:
    every = [scan(code).uses for code in codes]
    return Uses(*(_union(uses[n] for uses in every) for n in range(len(Uses._fields))))


def reach(parts: Parts, function: Any, classes: Iterable[type]) -> set[types.CodeType]:
    """The script's own code that a function names, and so on: functions, and methods of these classes."""
    methods = defaultdict(list)
    for kind in classes:
        for name, method in methods_of(parts, kind):
            methods[name].append(method)
    found: set[types.CodeType] = set()
    pending = list(_own_functions(parts, function))
    while pending and len(found) < _MAX_FUNCTIONS:
        if (each := pending.pop()).__code__ in found:
            continue
        found.update(codes := list(with_inner(each.__code__)))
        names = {name for code in codes for name in code.co_names}
        others = [each.__globals__.get(name) for name in names]
        others += [vars(module).get(name) for module in others if type(module) is types.ModuleType for name in names]
        others += [value for one in parts.closure(each).values() for value in (parts.attributes(one) or {}).values()]
        pending += [method for name in names for method in methods.get(name, ())]
        pending += [inner for other in others for inner in _own_functions(parts, other)]
    return found


def methods_of(parts: Parts, kind: type) -> Iterator[tuple[str, types.FunctionType]]:
    """The script's own methods and properties of a class."""
    for base in filter(parts.is_own_class, kind.__mro__):
        for name, value in list(vars(base).items()):
            for method in (value.fget, value.fset) if type(value) is property else (value,):
                inner = method.func if type(method) is functools.cached_property else method
                yield from ((name, function) for function in _own_functions(parts, inner))


def with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from with_inner(constant)


def _own_functions(parts: Parts, value: Any) -> Iterator[types.FunctionType]:
    for layer in wrapped_by(value.__func__ if type(value) is types.MethodType else value):
        if type(layer) is types.FunctionType and parts.is_own_file(layer.__code__.co_filename):
            yield layer


def _names_in(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opcode in dis.hasname or instruction.opcode in dis.haslocal or instruction.opcode in dis.hasfree:
        return instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
    return ()


def _is_change(instruction: dis.Instruction, code: types.CodeType) -> bool:
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return instruction.argval in _CHANGING
    if instruction.opname in ("STORE_DEREF", "DELETE_DEREF"):
        return instruction.argval in code.co_freevars
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr.endswith("=")
    return instruction.opname in _STORES


def _union(sets: Iterable[Iterable[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)
