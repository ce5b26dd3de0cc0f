"""Where a query's terms occur, read with a bound however common they are.

FTS5's own bm25() would count the whole table, and so let other runs and later events change an answer.
"""

from __future__ import annotations

from activegraph_cli.recall.passage import REPEATED
from activegraph_cli.recall.words import family_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from activegraph_cli.recall.corpus import Corpus

_POSTINGS_PER_QUERY, _MOST_PER_TERM = 4000, 1000
# What a passage counts for if it has only a word with the same beginning, and if it has the term more than once.
_FAMILY_COUNT, _REPEATED_COUNT = 0.35, 2.0


class Postings:
    """The passages that have one term.

    `counts` and `lengths` are by position. `holders` estimates how many passages have the term, since only the newest
    are read if it is common (`is_cut`).
    """

    def __init__(self, corpus: Corpus, term: str, most: int) -> None:
        self.quoted = f'"{term}"'
        self.lengths = corpus.matching(self.quoted, most)
        self.counts = dict.fromkeys(self.lengths, 1.0)
        self.holders = float(len(self.lengths))
        self.is_cut = len(self.lengths) == most
        if self.is_cut:
            # The older part may be as dense, or the word may be a recent burst. This is the geometric mean of the two.
            self.holders *= (corpus.count / corpus.count_from(min(self.lengths))) ** 0.5
        elif family := family_of(term):
            relatives = corpus.matching(f'"{family}" NOT {self.quoted}', most - len(self.lengths))
            self.add(relatives, _FAMILY_COUNT)
            self.holders += _FAMILY_COUNT * len(relatives)
        if self.lengths:
            for position in self.counts.keys() & corpus.matching(f'"{term}{REPEATED}"', most):
                self.counts[position] = _REPEATED_COUNT

    def add(self, lengths: dict[int, int], count: float = 1.0) -> None:
        self.lengths |= lengths
        self.counts = dict.fromkeys(lengths, count) | self.counts


def postings_of(corpus: Corpus, terms: Collection[str]) -> dict[str, Postings]:
    """The postings of each term.

    A common term gives only its newest passages, and older ones that also have a rare term or all the common ones.
    """
    most = min(_POSTINGS_PER_QUERY // max(len(terms), 1), _MOST_PER_TERM)
    found = {term: postings for term in terms if (postings := Postings(corpus, term, most)).counts}
    common = [postings for postings in found.values() if postings.is_cut]
    rare = " OR ".join(postings.quoted for postings in found.values() if not postings.is_cut)
    with_all = corpus.matching(" AND ".join(each.quoted for each in common), most // 4) if len(common) > 1 else {}
    for postings in common:
        postings.add(with_all)
        if rare:
            postings.add(corpus.matching(f"{postings.quoted} AND ({rare})", most // 2))
    return found
