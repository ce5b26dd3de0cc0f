"""Hashing a behaviour's definition, so that a host can tell whether its operator registered the same one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import dumps, parse

if TYPE_CHECKING:
    from activegraph_cli.log.interface import BehaviorRow


def mark_of(row: BehaviorRow) -> str:
    return sha3(dumps([*row[:5], parse(row[5])]).encode(errors="backslashreplace")).hex()
