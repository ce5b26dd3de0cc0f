"""How near each passage is to a query in meaning. A passage's vector is made when a query first needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy

from activegraph_cli.jsontext import parse
from activegraph_cli.recall.passage import strings_of
from activegraph_cli.recall.readable import Readable

if TYPE_CHECKING:
    from activegraph_cli.recall.corpus import Corpus, Stretch
    from activegraph_cli.recall.encoder import Encoder
    from activegraph_cli.recall.index import Index

_STORED = numpy.dtype("<f2")
_VECTORS_PER_COMMIT, _VECTORS_PER_PAGE = 128, 2048
_MOST = 1000
_PROSE_CHARS = 32
# With few passages the mean and the deviation are unreliable, so both are damped.
_UNRELATED_ADDED, _LEAST_DEVIATION = 2, 0.05


def likeness(corpus: Corpus, encoder: Encoder, text: str) -> dict[int, float]:
    """Score the passages nearest to a text, by position: the standard deviations of their cosine above the mean."""
    asked, positions, pages = encoder.vector(text), [], []
    for stretch in corpus.stretches:
        _catch_up(corpus.index, stretch, encoder)
        positions.append(numpy.arange(stretch.start, stretch.start + stretch.count))
        for first in range(0, stretch.count, _VECTORS_PER_PAGE):
            rows = corpus.index.database.rows(
                "SELECT vector FROM vectors WHERE model = ? AND partition_id = ?"
                " AND place >= ? AND place < ? ORDER BY place",
                *(encoder.identity, stretch.partition, first, min(first + _VECTORS_PER_PAGE, stretch.count)),
            )
            vectors = numpy.frombuffer(b"".join([vector for (vector,) in rows]), _STORED).reshape(len(rows), -1)
            # Not a matrix product, whose rounding depends on how the rows are split into pages.
            pages.append((vectors * asked).sum(axis=1))
    cosines, position_at = numpy.concatenate(pages), numpy.concatenate(positions)
    above = (cosines - cosines.sum() / (len(cosines) + _UNRELATED_ADDED)) / max(cosines.std(), _LEAST_DEVIATION)
    nearest = numpy.argsort(above, kind="stable")[-_MOST:]
    return {int(position_at[n]): float(above[n]) for n in nearest if above[n] > 0}


def _catch_up(index: Index, stretch: Stretch, encoder: Encoder) -> None:
    database, projection, partition = index.database, index.projection, stretch.partition
    count = "SELECT coalesce(max(place) + 1, 0) FROM vectors WHERE model = ? AND partition_id = ?"
    while (done := database.value(count, encoder.identity, partition)) < stretch.count:
        until = min(done + _VECTORS_PER_COMMIT, stretch.count)
        rows = []
        for place, seq in database.rows(
            "SELECT place, seq FROM passages WHERE partition_id = ? AND place >= ? AND place < ?",
            *(partition, done, until),
        ):
            event = Readable(projection.log, stretch.run).of(projection.log.events.at(stretch.run, seq))
            vector = encoder.vector(_prose(event.payload))
            rows.append((encoder.identity, partition, place, vector.astype(_STORED).tobytes()))
        with database.transaction(projection.lock):
            projection.require_unpurged(stretch.run)
            database.run_many("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?, ?)", rows)
        projection.progress(until, stretch.count)


def _prose(payload: str) -> str:
    """The text of a payload to embed. Short strings are left out, since ids, kinds and dates make events look alike."""
    strings = strings_of(parse(payload))
    least = min(_PROSE_CHARS, max(map(len, strings)) // 2)
    return "\n".join(text for text in strings if len(text) >= least)
