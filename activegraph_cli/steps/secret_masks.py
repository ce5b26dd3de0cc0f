"""Masks under which all secrets are alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from activegraph_cli.jsontext import Pairs
from activegraph_cli.jsontext.masks import Masks
from activegraph_cli.redaction import in_text, may_hold_any

if TYPE_CHECKING:
    from collections.abc import Iterable

# Masks and folders, and the known secrets if secrets are to be alike.
Rules: TypeAlias = tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...] | None]
_SHORTEST_CHARS = 8


def masks_for(masks: Iterable[str], folders: Iterable[str], secrets: Iterable[str] | None) -> Masks:
    return Masks(masks, folders) if secrets is None else _SecretMasks(masks, folders, secrets)


class _SecretMasks(Masks):
    def __init__(self, masks: Iterable[str], folders: Iterable[str], secrets: Iterable[str]) -> None:
        super().__init__(masks, folders)
        self._plain = Masks(masks, folders)
        self._secrets = dict.fromkeys(secrets, "SECRET")

    def in_key(self, key: str) -> str:
        return self._plain.in_key(self._alike(key))

    def in_value(self, value: object) -> object:
        if isinstance(value, Pairs):
            return Pairs((self.in_key(key), self.in_value(member)) for key, member in value)
        if isinstance(value, list):
            return [self.in_value(item) for item in value]
        return self._plain.in_value(self._alike(value) if isinstance(value, str) else value)

    def _alike(self, text: str) -> str:
        if len(text) < _SHORTEST_CHARS or not ("<secret>" in text or may_hold_any(text, self._secrets)):
            return text
        from activegraph_cli.redaction.markers import alike

        return text if (changed := alike(in_text(text, self._secrets))) == text else changed
