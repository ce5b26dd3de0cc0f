"""A payload that is too large for the budget, cut down to the parts that have the query's words."""

from __future__ import annotations

from activegraph_cli.jsontext import Pairs, dumps, parse
from activegraph_cli.recall.passage import strings_of
from activegraph_cli.recall.words import term_of, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

_CUT = "…"
_PIECE_CHARS, _FEWEST_CHARS = 40, 20
# Deeper than this, an object or an array becomes its strings.
_MAX_DEPTH = 6


def excerpts(payload: str, terms: Collection[str], most_chars: int) -> Iterator[str]:
    """Yield ever shorter forms of a payload, with shorter strings and fewer members."""
    value, cutter, chars = parse(payload), _Cutter(terms), most_chars
    while chars >= _FEWEST_CHARS:
        yield dumps(cutter.cut(value, chars, _MAX_DEPTH)).encode(errors="backslashreplace").decode()
        chars = chars * 2 // 3


class _Cutter:
    """Shortens a JSON value, keeping the members and the stretches of text that have the query's terms."""

    def __init__(self, terms: Collection[str]) -> None:
        self._terms = frozenset(terms)
        self._found: dict[str, frozenset[str]] = {}

    def cut(self, value: object, chars: int, depth: int) -> object:
        if not isinstance(value, (Pairs, list)):
            return self._window(value, chars) if type(value) is str else value
        if not depth:
            return self._window(" ".join(strings_of(value)), chars)
        if isinstance(value, list):
            return [self.cut(value[n], chars, depth - 1) for n in self._kept(value, chars)]
        kept = [value[n] for n in self._kept([member for _, member in value], chars)]
        return Pairs((key, self.cut(member, chars, depth - 1)) for key, member in kept)

    def _kept(self, members: list[object], chars: int) -> list[int]:
        most = chars // _FEWEST_CHARS
        if len(members) <= most:
            return list(range(len(members)))
        worth = [len(self._terms_in(" ".join(strings_of(member)))) for member in members]
        return sorted(sorted(range(len(members)), key=lambda n: -worth[n])[:most])

    def _window(self, text: str, chars: int) -> str:
        if len(text) <= chars:
            return text
        # The pieces overlap, so that a word on a border is whole in one of them.
        starts = range(0, len(text), _PIECE_CHARS)
        found = {start: terms for start in starts if (terms := self._terms_in(text[start : start + 2 * _PIECE_CHARS]))}
        counts: dict[str, int] = {}
        for term in (term for terms in found.values() for term in terms):
            counts[term] = counts.get(term, 0) + 1
        best = max(found, key=lambda start: sum(sorted(1 / counts[term] for term in found[start])), default=0)
        middle = best + self._first_match(text[best : best + 2 * _PIECE_CHARS])
        start = max(min(middle - chars // 3, len(text) - chars), 0)
        return _CUT * (start > 0) + text[start : start + chars] + _CUT * (start + chars < len(text))

    def _first_match(self, piece: str) -> int:
        return next((piece.index(word) for word in piece.split() if self._terms_in(word)), 0)

    def _terms_in(self, text: str) -> frozenset[str]:
        if text not in self._found:
            self._found[text] = self._terms.intersection(map(term_of, words_of(text)))
        return self._found[text]
