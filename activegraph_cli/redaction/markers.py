"""Markers: their forms, comparing them alike, and giving them their values back.

    [REDACTED:NAME]           as it is stored. NAME is a variable's, or a shape's kind and digest.
    [REDACTED:NAME:url]       where the secret had one of the `spellings`
    [REDACTED:NAME~CHECKSUM]  a *lost* one, which a script is served if the value is not to be had

A lost marker is never stored, so no recording or manual has one. Whatever holds one has it from a served call.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import quote
from activegraph_cli.redaction.shapes import TOKEN, is_digest_name, shapes_in
from activegraph_cli.redaction.variables import listed_in, secrets_in

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator, Mapping

_NAME = r"[A-Za-z0-9_.-]{1,200}"
_STORED = re.compile(rf"\[REDACTED:({_NAME})((?::[a-z0-9]{{1,8}}){{0,3}})\]")
# A script may have put it into a URL.
_LOST = re.compile(
    rf"(?:\[|%5[Bb])REDACTED(?::|%3[Aa])({_NAME})((?:(?::|%3[Aa])[a-z0-9]{{1,8}}){{0,3}})(?:~|%7[Ee])([0-9a-f]{{8}})(?:\]|%5[Dd])"
)
_MAX_BYTES = 256
# What stands for any secret in a comparison. A step's `self` has it too, in the place of a header's whole value.
ANY_SECRET = "<secret>"
_ANY = re.compile(f"(?:Bearer |Basic )?(?:{_STORED.pattern}|{ANY_SECRET})")


def as_stored(text: str) -> Iterator[tuple[int, int, str, str]]:
    """Where a text has markers, each with its stored form, and with its lost form if it is lost."""
    for found in _STORED.finditer(text):
        yield found.start(), found.end(), found[0], ""
    for found in _lost(text):
        stored = f"[REDACTED:{found[1]}{re.sub('%3[Aa]', ':', found[2])}]"
        yield found.start(), found.end(), stored, _as_lost(found[1], "")


def names_in(text: str) -> list[str]:
    return [found[1] for found in _STORED.finditer(text)]


def are_other_tokens(one: str, other: str) -> bool:
    """Whether the digests in two texts' markers show that they are about different tokens."""
    ones, others = (set(filter(is_digest_name, names_in(text))) for text in (one, other))
    return not (ones <= others or others <= ones)


def lost_in(text: str) -> str:
    """The first lost marker in a text, or nothing."""
    return next((_as_lost(found[1], "") for found in _lost(text)), "")


def name_of(lost: str) -> str:
    return lost.partition(":")[2].partition("~")[0]


def alike(text: str) -> str:
    """A redacted text, with one word for every marker."""
    return _ANY.sub(ANY_SECRET, text)


class Restorer:
    """Gives markers the values that an environment has today. A marker whose value is not there becomes a lost one.

    `found` are the names that redacting put in, and any other marker is only text. If they are not known, as in what
    an older release stored, only a listed variable is read. `more` are further secrets, by value. `lost` has the names
    of the markers that were lost.
    """

    def __init__(
        self, environment: Mapping[str, str], found: Collection[str] | None, more: Mapping[str, str] | None = None
    ) -> None:
        self.lost: list[str] = []
        self._environment = environment
        self._found = found
        self._more = more or {}
        self._values: dict[str, str] | None = None

    def text(self, text: str) -> str:
        return _STORED.sub(self._value_of, text)

    def json(self, text: str) -> str:
        """The same for JSON, in which a marker is always within a string."""
        return _STORED.sub(
            lambda found: quote(self._value_of(found))[1:-1].encode(errors="backslashreplace").decode(), text
        )

    def stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same for bytes that come in pieces, between which a marker may be split."""
        held = b""
        for chunk in chunks:
            held += chunk
            cut = held.rfind(b"[", max(len(held) - _MAX_BYTES, 0)) % (len(held) + 1)
            if cut:
                yield self._bytes(held[:cut])
            held = held[cut:]
        if held:
            yield self._bytes(held)

    def _bytes(self, data: bytes) -> bytes:
        if b"[REDACTED:" not in data:
            return data
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _value_of(self, marker: re.Match[str]) -> str:
        name, ways = marker.groups()
        if self._found is not None and name not in self._found:
            return marker[0]
        if self._values is None:
            self._values = self._todays_values()
        if (value := self._values.get(name)) is None:
            self.lost += [] if name in self.lost else [name]
            return _as_lost(name, ways)
        if not ways:
            return value
        from activegraph_cli.redaction.spellings import spelled

        return spelled(value, ways.split(":")[1:])

    def _todays_values(self) -> dict[str, str]:
        environment = self._environment
        values = {name: secret for secret, name in self._more.items()} | secrets_in(environment)
        if self._found is None:
            allowed = {*listed_in(environment), "AG_GATEWAY"}
            return {name: value for name, value in values.items() if name in allowed or is_digest_name(name)}
        if any(name.startswith(TOKEN) and is_digest_name(name) for name in self._found):
            # A token's digest shows it to be the very same, whichever variable has it.
            for text in environment.values():
                for start, end, name in shapes_in(text):
                    if name.startswith(TOKEN):
                        values.setdefault(name, text[start:end])
        return values


def _lost(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _LOST.finditer(text) if found[3] == _checksum(found[1]))


def _as_lost(name: str, ways: str) -> str:
    return f"[REDACTED:{name}{ways}~{_checksum(name)}]"


def _checksum(name: str) -> str:
    return sha3(f"lost {name}".encode()).hex()[:8]
