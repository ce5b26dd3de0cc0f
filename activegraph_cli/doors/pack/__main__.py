"""The process in which a pack's functions run: a resident `worker`, or one `tool` or `gate`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from activegraph_cli.db import forks
from activegraph_cli.doors.pack.code import Code, described, warn_on_stderr
from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.jsontext.native import from_json, to_json
from activegraph_cli.packformat.sources import in_folder
from activegraph_cli.packformat.template import fill, look_up, render

if TYPE_CHECKING:
    from activegraph_cli.doors.pack.context import Context
    from activegraph_cli.packformat.model import Llm

_DEFAULT_LINES = [{"type": "finding.recorded", "payload": {"answer": "{{answer}}"}, "for_each": ""}]


def _serve(code: Code) -> None:
    """Answer firings, as `reactor/workers.py` describes. A function has no stdin, and prints to stderr."""
    worker = os.getpid()
    # A child of a function must not keep these open, or the reactor would not notice that this process has died.
    reading, writing = forks.unshared(os.dup(0)), forks.unshared(os.dup(1))
    with open(reading, "rb", closefd=False) as requests, open(writing, "wb", closefd=False) as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        for request in requests:
            name, variables, given = from_json(request.decode())
            os.environ.update(variables)
            try:
                status, text = 0, _fire(code, name, given)
            except (Exception, SystemExit) as cause:
                if os.getpid() != worker:
                    raise
                status, text = cause.status if isinstance(cause, Error) else 1, described(cause)
            if os.getpid() != worker:  # the function has forked, and only the parent answers
                return
            sys.stdout.flush()
            data = text.encode(errors="backslashreplace")
            answers.write(b"%d %d\n%b" % (status, len(data), data))
            answers.flush()


def _fire(code: Code, name: str, given: dict[str, Any]) -> str:
    spec, context = code.pack.behaviors[name], code.context(given)
    if spec.llm:
        lines: Any = _lines_of_prompt(spec.llm, context)
    else:
        lines = code.function(spec.program.function)(context)
    if lines is None:
        return ""
    if isinstance(lines, (str, set, frozenset)) or not hasattr(lines, "__iter__"):
        raise InvalidError(f"it returned a {type(lines).__name__}, and not batch lines or None")
    listed = [lines] if isinstance(lines, Mapping) else lines
    return "\n".join(to_json(line, f"events[{n}]") for n, line in enumerate(listed))


def _lines_of_prompt(llm: Llm, context: Context) -> Iterator[dict[str, Any]]:
    """The body of a behaviour that is a prompt."""
    values = context.values_for_templates()
    values["answer"] = _answer(llm, context, values)
    for line in llm.emit or _DEFAULT_LINES:
        template = {key: part for key, part in line.items() if key != "for_each"}
        if not (path := str(line["for_each"])):
            yield fill(template, values)
        elif isinstance(items := look_up(path, values), list):
            yield from (fill(template, values | {"item": item, "index": n}) for n, item in enumerate(items, 1))
        else:
            raise InvalidError(f"for_each: {path} is not a list")


def _answer(llm: Llm, context: Context, values: dict[str, Any]) -> Any:
    options: dict[str, Any] = {"schema": llm.schema, "max_tokens": llm.max_tokens, "temperature": llm.temperature}
    options |= {"system": render(llm.system, values) or None, "model": render(llm.model, values)}
    if not llm.tools:
        return context.llm(render(llm.prompt, values), **options)
    return context.conversation(llm.tools, max_turns=llm.max_turns, **options).ask(render(llm.prompt, values))


def _use_tool(code: Code, reference: str, name: str) -> int:
    text = sys.stdin.buffer.read().decode(errors="replace")
    takes_json = code.pack.tools[name].input is not None
    result = code.function(reference)(code.context({"input": json.loads(text) if takes_json else text}))
    if result is not None:
        print(result if isinstance(result, str) else to_json(result, "the result"))
    return 0


def _ask_gate(code: Code, reference: str) -> int:
    verdict = code.function(reference)(code.context(json.load(sys.stdin.buffer)))
    if verdict is None or verdict is True:
        return 0
    print(verdict or "it returned False")
    return 1


def _main(role: str, *words: str) -> int:
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    code = Code(in_folder(os.environ["AG_PACK_DIR"]), warn_on_stderr)
    try:
        if role == "worker":
            _serve(code)
            return 0
        return _use_tool(code, *words) if role == "tool" else _ask_gate(code, *words)
    except Exception as cause:
        print(described(cause))  # on stdout, where it is recorded, and where a model sees it
        return cause.status if isinstance(cause, Error) else 1
    finally:
        code.close()


sys.exit(_main(*sys.argv[1:]))
