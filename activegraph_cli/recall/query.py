"""Parsing a query. It is only ever words: nothing in it is an operator."""

from __future__ import annotations

from activegraph_cli.recall.english import TIME_QUESTIONS
from activegraph_cli.recall.words import is_stop_word, term_of, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.recall.corpus import Corpus

_MAX_TERMS = 32
# Labels are looked for among so many of the first words.
_MAX_NAMING_WORDS = 200
# To find a long query's rarest terms, this many from each end are looked up, each to this many postings.
_TRIED_FROM_EACH_END, _POSTINGS_TRIED = 500, 32
# A label is common if a tenth of the latest passages have it, and at least five.
_SAMPLE, _COMMON_SHARE, _COMMON_COUNT = 200, 0.1, 5
# A common label, such as a speaker, says whose events are wanted, and hardly what they are about.
_COMMON_LABEL_WEIGHT = 0.1


class Query:
    """A query's weighted terms, and the hints in it: which labels it names, and whether it asks for a time."""

    def __init__(self, text: str, corpus: Corpus) -> None:
        self.text = text
        words = words_of(text)
        self._spaced = f" {' '.join(words[:_MAX_NAMING_WORDS])} "
        self.has_words = bool(words)
        self.asks_when = self._spaced.startswith(TIME_QUESTIONS, 1)
        self.common_labels = set(filter(self.names, _common_labels(corpus)))
        self._common = {word for label in self.common_labels for word in label.split()}
        telling = [word for word in words if not is_stop_word(word)] or words
        weights = {term_of(word): _COMMON_LABEL_WEIGHT if word in self._common else 1.0 for word in telling}
        # Term to weight.
        self.terms = {term: weights[term] for term in _rarest(list(weights), corpus)}

    def names(self, label: str) -> bool:
        return f" {label} " in self._spaced

    def topic(self) -> str:
        """The text less its common labels, which would outweigh the rest in an embedding."""
        kept = [piece for piece in self.text.split() if not self._is_common_label(piece)]
        return " ".join(kept) or self.text

    def _is_common_label(self, piece: str) -> bool:
        telling = [word for word in words_of(piece) if not is_stop_word(word)]
        return bool(telling) and self._common.issuperset(telling)


def _common_labels(corpus: Corpus) -> list[str]:
    counts: dict[str, int] = {}
    latest = list(corpus.passages(range(corpus.end - _SAMPLE, corpus.end)))
    for *_, labels in latest:
        for label in set(labels.split(",")):
            counts[label] = counts.get(label, 0) + 1
    least = max(_COMMON_SHARE * len(latest), _COMMON_COUNT)
    return [label for label, count in counts.items() if label and count >= least]


def _rarest(terms: list[str], corpus: Corpus) -> list[str]:
    if len(terms) <= _MAX_TERMS:
        return terms
    tried = dict.fromkeys(terms[:_TRIED_FROM_EACH_END] + terms[-_TRIED_FROM_EACH_END:])
    counts = {term: len(corpus.matching(f'"{term}"', _POSTINGS_TRIED)) for term in tried}
    return sorted(filter(counts.__getitem__, counts), key=counts.__getitem__)[:_MAX_TERMS]
