"""Ranking: BM25 in which a passage also counts its neighbours' words, adjusted by its labels and traits."""

from __future__ import annotations

from math import log

from activegraph_cli.recall.passage import IS_ECHO, TELLS_TIME
from activegraph_cli.recall.postings import postings_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.log.model import Run
    from activegraph_cli.recall.corpus import Corpus
    from activegraph_cli.recall.postings import Postings
    from activegraph_cli.recall.query import Query

_K1, _B = 1.5, 0.6
# By distance, the share that a neighbour gets. More goes forward, since an answer follows its question.
_NEAR = ((-2, 0.15), (-1, 0.25), (0, 1.0), (1, 0.4), (2, 0.2))
# A topic lasts longer than that. This only adds to the score of a passage that is a match or near one.
_REACH = 6
_AROUND = [(distance, 1 - abs(distance) / (_REACH + 1)) for distance in range(-_REACH, _REACH + 1)]
_AROUND_WEIGHT = 0.8
# So that having a word is always worth more than being among many that have it.
_OWN_WEIGHT = 0.4
# For each standard deviation by which an embedding is nearer to the query than the mean is.
_LIKENESS_WEIGHT, _LIKENESS_AROUND_WEIGHT = 0.9, 0.4
# For each of its labels that the query names. A rare one has counted as words already.
_COMMON_LABEL_FACTOR, _LABEL_FACTOR = 2.2, 1.2
_TIME_FACTOR, _ECHO_FACTOR = 1.6, 0.5
# The cause of one of the best passages is its neighbour, however far back it lies.
_BEST_WITH_CAUSES, _CAUSE_SHARE = 20, 0.4


class Hit:
    """A passage that was found, with its score."""

    __slots__ = ("cause", "position", "run", "score", "seq")

    def __init__(self, position: int, run: Run, seq: int, cause: int | None, score: float) -> None:
        self.position = position
        self.run = run
        self.seq = seq
        self.cause = cause
        self.score = score


def ranked(corpus: Corpus, query: Query, likeness: dict[int, float], most: int) -> list[Hit]:
    """The hits, best first, and the newer first among equals. `likeness` is by position, from the embeddings."""
    near = {position: _LIKENESS_WEIGHT * value for position, value in _spread(likeness, _NEAR).items()}
    around = {position: _LIKENESS_AROUND_WEIGHT * value for position, value in _spread(likeness, _AROUND).items()}
    for term, postings in postings_of(corpus, query.terms).items():
        weight = query.terms[term] * log(1 + (corpus.count - postings.holders + 0.5) / (postings.holders + 0.5))
        _add_saturated(near, _spread(_by_length(postings, corpus), _NEAR), weight)
        _add_saturated(around, _spread(postings.counts, _AROUND), weight * _AROUND_WEIGHT)
        _add_saturated(near, postings.counts, weight * _OWN_WEIGHT)
    scores = {position: score + around[position] for position, score in near.items()}
    hits = {}
    best = sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)[:most]
    for position, run, seq, cause, traits, labels in corpus.passages(best):
        hits[position] = Hit(position, run, seq, cause, scores[position] * _factor(query, traits, labels))
    _add_causes(corpus, hits)
    return _best_first(hits)


def _by_length(postings: Postings, corpus: Corpus) -> dict[int, float]:
    fixed, per_word = _K1 * (1 - _B), _K1 * _B * corpus.count / max(corpus.length, 1)
    lengths = postings.lengths
    return {position: count / (fixed + per_word * lengths[position]) for position, count in postings.counts.items()}


def _spread(values: dict[int, float], shares: Sequence[tuple[int, float]]) -> dict[int, float]:
    spread: dict[int, float] = {}
    so_far = spread.get
    for distance, share in shares:
        for position, value in values.items():
            target = position + distance
            spread[target] = so_far(target, 0.0) + share * value
    return spread


def _add_saturated(scores: dict[int, float], counts: dict[int, float], weight: float) -> None:
    """Add one term's counts to the scores, with diminishing returns.

    This follows the spread to neighbours, so that several of the query's words beat one of them many times.
    """
    so_far = scores.get
    for position, count in counts.items():
        scores[position] = so_far(position, 0.0) + weight * count / (count + 1)


def _factor(query: Query, traits: int, labels: str) -> float:
    factor = 1.0
    for label in filter(query.names, labels.split(",") if labels else ()):
        factor *= _COMMON_LABEL_FACTOR if label in query.common_labels else _LABEL_FACTOR
    if query.asks_when and traits & TELLS_TIME:
        factor *= _TIME_FACTOR
    return factor * _ECHO_FACTOR if traits & IS_ECHO else factor


def _add_causes(corpus: Corpus, hits: dict[int, Hit]) -> None:
    for hit in _best_first(hits)[:_BEST_WITH_CAUSES]:
        if hit.cause and (position := corpus.position_of(hit.run, hit.cause)) is not None:
            cause = hits.setdefault(position, Hit(position, hit.run, hit.cause, None, 0.0))
            cause.score = max(cause.score, _CAUSE_SHARE * hit.score)


def _best_first(hits: dict[int, Hit]) -> list[Hit]:
    return sorted(hits.values(), key=lambda hit: (hit.score, hit.position), reverse=True)
