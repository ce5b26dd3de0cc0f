"""The shell's exported variables, of which the resident process must know those that hold secrets."""

from __future__ import annotations

import codecs
import os
import re
from functools import lru_cache

from activegraph_cli.redaction.variables import secrets_in

# `export -p` gives a value in double quotes, or from bash 5.2 on as $'…' if it has a control character.
_EXPORTED = re.compile(
    rb"""^(?:declare -\w+|export) (\w+)=(?:"((?:[^"\\]++|\\.)*+)"|\$'((?:[^'\\]++|\\.)*+)')""", re.MULTILINE | re.DOTALL
)


@lru_cache(4)
def secret_variables(listing: bytes) -> dict[str, str]:
    """Those in the output of `export -p` that hold a secret."""
    variables = {}
    for name, quoted, escaped in _EXPORTED.findall(listing):
        if escaped:
            value = codecs.decode(re.sub(rb"\\(.)", _without_e, escaped), "unicode_escape").encode("latin-1", "replace")
        else:
            value = re.sub(rb'\\([$`"\\])', rb"\1", quoted)
        variables[name.decode()] = os.fsdecode(value)
    names = {name.partition(".")[0] for name in secrets_in(variables)}
    return {name: value for name, value in variables.items() if name in names}


def _without_e(escape: re.Match[bytes]) -> bytes:
    """Bash has \\E for the escape character, and Python has not."""
    return b"\x1b" if escape[1] == b"E" else escape[0]
