"""The scanner behind the standard `json` module, whose own import costs more than an append.

Its C module is private, so it is tried once, and the public module stands in if it has changed.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Scanner = Callable[[str, int], tuple[Any, int]]

try:
    from _json import encode_basestring, scanstring

    if scanstring('"\\n"', 1) != ("\n", 4) or encode_basestring("\n") != '"\\n"':
        raise ImportError
except (ImportError, TypeError):
    from json.decoder import scanstring  # type: ignore[attr-defined, no-redef]
    from json.encoder import encode_basestring


def scanner_with(**hooks: Any) -> Scanner:
    """A function from a text and a position to the value there and its end. `hooks` are those of `JSONDecoder`."""
    try:
        from _json import make_scanner

        grammar: Any = type("Grammar", (), {"strict": True, "object_hook": None, "array_hook": None} | hooks)
        scan: Scanner = make_scanner(grammar)
        if scan(" [{}]", 1) == ([hooks["object_pairs_hook"]([])], 5):
            return scan
    except (ImportError, AttributeError, TypeError):
        pass
    from json import JSONDecoder

    return JSONDecoder(**hooks).raw_decode


__all__ = ["encode_basestring", "scanner_with", "scanstring"]
