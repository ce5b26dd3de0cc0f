"""Two tools that change nothing. A model writes their input, so neither trusts it."""

import ast
import json
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from activegraph_cli import Context, InvalidError

from .steps import STEP_KINDS

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_MAX_CHARS = 500
_MAX_FOUND = 5


def calculate(context: Context) -> str:
    if len(text := context["input"].strip()) > _MAX_CHARS:
        raise InvalidError(f"an expression has at most {_MAX_CHARS} characters")
    try:
        value = _value(ast.parse(text.replace("^", "**"), mode="eval").body)
        if not math.isfinite(value):
            raise OverflowError
    except ZeroDivisionError:
        raise InvalidError("division by zero") from None
    except OverflowError:
        raise InvalidError("the result is too large") from None
    except (SyntaxError, ValueError):
        raise InvalidError("give only real numbers, + - * / // % ** and brackets") from None
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            a, b = _value(left), _value(right)
            if isinstance(op, ast.Pow):
                math.pow(a, b)  # fails at once where the exact power would be huge, or complex
            return _OPERATORS[type(op)](a, b)
    raise ValueError


def look_up(context: Context) -> str:
    wanted = _words(context["input"])
    texts = [
        f"{node['id']} {json.dumps(node['data'], ensure_ascii=False)}"
        for node in context.store.graph(context.run)
        if node["kind"] not in ("question", *STEP_KINDS)
    ]
    found = sorted((text for text in texts if wanted & _words(text)), key=lambda text: -len(wanted & _words(text)))
    return "\n".join(found[:_MAX_FOUND]) or "Nothing was found."


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold().replace("\\n", " ")))
