"""The identity of a packed request, worked out without unpacking it.

It is a hash of the hashes of the request's parts, so it is the same however the request is packed. The hash of each
value is remembered by its name, and so a turn of a conversation costs only what is new in it.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from activegraph_cli.errors import DamagedError
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Pairs, dumps, parse
from activegraph_cli.jsontext.paths import fingerprint
from activegraph_cli.log.packing import MAX_DEPTH, referred_to

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.jsontext.masks import Masks
    from activegraph_cli.log.values import Values

_EMPTY_LIST = b"[]"


@lru_cache(maxsize=4)
def _remembered(rules: str) -> dict[str, bytes]:
    """The hashes of values under one set of masks. A name stands for the same content in every run."""
    return {}


class PackedIdentity:
    """Hashes the packed values of one lineage under some masks. `rules` is any text that tells those masks apart."""

    def __init__(self, values: Values, masks: Masks, rules: str) -> None:
        self._values = values
        self._masks = masks
        self._known = _remembered(rules)

    def of(self, value: object, depth: int = 0) -> bytes:
        if depth > MAX_DEPTH + 2:
            raise DamagedError(f"a recorded call is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, list):
            return self._extended(_EMPTY_LIST, value, depth)
        if not isinstance(value, Pairs):
            return fingerprint(self._masks.in_value(value))
        if value and value[0][0] == "$list":
            return self._of_list(str(value[0][1]), depth)
        if value and value[0][0] in ("$chunks", "$json"):
            if (reference := dumps(value)) not in self._known:
                self._known[reference] = self.of(referred_to(value, self._values), depth)
            return self._known[reference]
        members = [ascii(self._masks.in_key(key)).encode() + self.of(member, depth + 1) for key, member in value]
        return sha3(b"{" + b",".join(sorted(members)))

    def _of_list(self, name: str, depth: int) -> bytes:
        unknown = []
        while name and name not in self._known:
            before, texts = self._values.node(name)
            unknown.append((name, texts))
            name = before
        digest = self._known[name] if name else _EMPTY_LIST
        for name, texts in reversed(unknown):
            self._known[name] = digest = self._extended(digest, map(parse, texts), depth)
        return digest

    def _extended(self, digest: bytes, more: Iterable[object], depth: int) -> bytes:
        for item in more:
            digest = sha3(b"[" + digest + self.of(item, depth + 1))
        return digest
