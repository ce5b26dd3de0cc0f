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
from activegraph_cli.steps.secret_masks import masks_for

if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.jsontext.masks import Masks
    from activegraph_cli.log.values import Values
    from activegraph_cli.steps.secret_masks import Rules

_EMPTY_LIST = b"[]"
# Requests repeat their keys, and their names, roles and other short texts.
_MAX_REMEMBERED_SCALARS, _SHORT_CHARS = 4096, 100


@lru_cache(maxsize=8)
def packed_identity(rules: Rules) -> PackedIdentity:
    """The one for these masks, which all runs share, since a value's name stands for the same content in each."""
    return PackedIdentity(masks_for(*rules))


class PackedIdentity:
    """Hashes packed values under some masks."""

    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        self._known: dict[str, bytes] = {}
        self._of_short = lru_cache(_MAX_REMEMBERED_SCALARS, typed=True)(self._of_scalar)
        self._of_key = lru_cache(_MAX_REMEMBERED_SCALARS)(lambda key: ascii(masks.in_key(key)).encode())

    def of(self, value: object, values: Values | None, depth: int = 0) -> bytes:
        """The hash of a parsed value, whose references are to `values`."""
        if isinstance(value, str):
            return self._of_short(value) if len(value) < _SHORT_CHARS else self._of_scalar(value)
        if depth > MAX_DEPTH + 2:
            raise DamagedError(f"a recorded call is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, list):
            return self._extended(_EMPTY_LIST, value, values, depth)
        if not isinstance(value, Pairs):
            return self._of_short(value)
        first_key = value[0][0] if value else ""
        if first_key in ("$list", "$chunks", "$json"):
            assert values
            if first_key == "$list":
                return self._of_list(str(value[0][1]), values, depth)
            if (reference := dumps(value)) not in self._known:
                self._known[reference] = self.of(referred_to(value, values), values, depth)
            return self._known[reference]
        members = []
        for key, member in value:
            is_short = isinstance(member, str) and len(member) < _SHORT_CHARS
            members.append(
                self._of_key(key) + (self._of_short(member) if is_short else self.of(member, values, depth + 1))
            )
        members.sort()
        return sha3(b"{" + b",".join(members))

    def _of_scalar(self, value: object) -> bytes:
        return fingerprint(self._masks.in_value(value))

    def _of_list(self, name: str, values: Values, depth: int) -> bytes:
        unknown = []
        while name and name not in self._known:
            before, texts = values.node(name)
            unknown.append((name, texts))
            name = before
        digest = self._known[name] if name else _EMPTY_LIST
        for name, texts in reversed(unknown):
            self._known[name] = digest = self._extended(digest, map(parse, texts), values, depth)
        return digest

    def _extended(self, digest: bytes, more: Iterable[object], values: Values | None, depth: int) -> bytes:
        for item in more:
            digest = sha3(b"[" + digest + self.of(item, values, depth + 1))
        return digest
