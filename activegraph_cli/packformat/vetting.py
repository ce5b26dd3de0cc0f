"""The checks of a pack that are too slow to repeat at each use, made once when it is read from its folder."""

from __future__ import annotations

import symtable
from contextlib import contextmanager
from importlib.util import decode_source
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph.match import Matcher
from activegraph_cli.jsontext.schema import Schema
from activegraph_cli.packformat.content import MANIFEST
from activegraph_cli.packformat.table import did_you_mean
from activegraph_cli.packformat.template import paths_in

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.packformat.model import BehaviorSpec, Llm, Pack


def vet(pack: Pack) -> None:
    schemas = {f"kinds.{name}.schema": text for name, text in pack.kinds.items()}
    schemas |= {f"tools.{name}.input": tool.input for name, tool in pack.tools.items() if tool.input}
    for place, text in schemas.items():
        with _at(place):
            _vet_schema(text)
    for section in ("behaviors", "tools", "gates", "commands"):
        for name, spec in getattr(pack, section).items():
            with _at(f"{section}.{name}"):
                if spec.program.function:
                    _vet_function(pack, *spec.program.function.split(":"))
                if section == "behaviors":
                    _vet_behavior(pack, spec)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise error.at(f"{MANIFEST}: {place}") from None


def _vet_schema(text: str) -> None:
    Schema(text).refuse_unknown_keywords()


def _vet_function(pack: Pack, module: str, name: str) -> None:
    """Check that a module defines the function, without running any of it."""
    path = module.replace(".", "/") + ".py"
    try:
        symbols = symtable.symtable(decode_source(pack.files[path]), path, "exec").get_symbols()
    except (SyntaxError, ValueError) as cause:
        raise InvalidError(f"{path} is not valid Python: {cause}") from None
    defined = [symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    if name not in defined:
        raise InvalidError(f"{path} does not define {name}", hint=did_you_mean(name, defined))


def _vet_behavior(pack: Pack, spec: BehaviorSpec) -> None:
    if not spec.match and (spec.where or spec.absent):
        raise InvalidError("where and absent need match")
    if spec.on == "run.ended" or (spec.on == "object.removed" and spec.match):
        raise InvalidError(f"it would never fire on {spec.on}" + " with a match" * bool(spec.match))
    variables = Matcher(spec.match, spec.where, spec.absent).variables if spec.match else []
    if spec.llm:
        watches_shape = spec.match and spec.on in ("object.created", "relation.created")
        given = [*variables, "bind", "settings"]
        given += ["view"] if spec.view else []
        given += [] if watches_shape else ["event"]
        _vet_llm(pack, spec.llm, given)


def _vet_llm(pack: Pack, llm: Llm, given: list[str]) -> None:
    if llm.schema:
        _vet_schema(llm.schema)
    used = [(path, given) for path in paths_in([llm.prompt, llm.system, llm.model])]
    for line in llm.emit:
        each = line["for_each"]
        names = [*given, "answer", "item", "index"] if each else [*given, "answer"]
        used += [(path, names) for path in paths_in(line)]
        if each:
            used.append((each, [*given, "answer"]))
    for path, known in used:
        root, key = [*path.split("."), ""][:2]
        if root not in known:
            raise InvalidError(f"nothing fills {{{{{path}}}}}", hint=did_you_mean(root, known))
        if root == "settings" and key and key not in pack.settings:
            raise InvalidError(f"nothing fills {{{{{path}}}}}", hint=did_you_mean(key, pack.settings))
    if "view" in given and not any(path.partition(".")[0] == "view" for path, _ in used):
        raise InvalidError("it has a view, and its prompt has no {{view}}")
