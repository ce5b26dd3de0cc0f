"""The passages that one query may see. Every statistic comes from them alone, so other runs cannot change a score."""

from __future__ import annotations

from activegraph_cli.recall.index import place_and_length, rowid_of

try:
    from _bisect import bisect_right
except ImportError:
    from bisect import bisect_right

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.recall.index import Index

# This many positions stay empty between runs, so that no score spreads from one run into the next.
_GAP = 16
_POSTINGS = "SELECT rowid FROM postings WHERE postings MATCH ? AND rowid >= ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"


class Stretch:
    """The part of one partition that a query sees: its first `count` passages.

    They have the positions from `start` on, and their events are read through `run`.
    """

    __slots__ = ("count", "partition", "run", "start")

    def __init__(self, run: Run, partition: int, start: int, count: int) -> None:
        self.run = run
        self.partition = partition
        self.start = start
        self.count = count


class Corpus:
    """The stretches of one query, end to end. A passage's position is its number among them all, in log order."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.stretches: list[Stretch] = []
        self.count = self.length = self.end = 0
        self._rows = index.database.rows

    def add(self, run: Run, slices: list[Slice]) -> None:
        self.end += _GAP
        for part in slices:
            partition = self.index.partition_of(run, part)
            count, length = self.index.extent(partition, part.until)
            if count:
                self.stretches.append(Stretch(run, partition, self.end, count))
                self.count, self.length, self.end = self.count + count, self.length + length, self.end + count

    def matching(self, expression: str, most: int) -> dict[int, int]:
        """The length of each of the newest passages that match an FTS5 expression, by position."""
        found: dict[int, int] = {}
        for stretch in reversed(self.stretches):
            partition = stretch.partition
            rows = self._rows(
                _POSTINGS, expression, rowid_of(partition, 0), rowid_of(partition, stretch.count), most - len(found)
            )
            found |= place_and_length([rowid for (rowid,) in rows], partition, stretch.start)
            if len(found) >= most:
                break
        return found

    def count_from(self, position: int) -> int:
        return sum(min(max(s.start + s.count - position, 0), s.count) for s in self.stretches)

    def passages(self, positions: Iterable[int]) -> Iterator[tuple[int, Run, int, int | None, int, str]]:
        """Position, run, seq, cause, traits and labels, for those positions that have a passage."""
        starts = [stretch.start for stretch in self.stretches]
        places: dict[Stretch, list[int]] = {}
        for position in positions if starts else ():
            stretch = self.stretches[bisect_right(starts, position) - 1]
            if 0 <= position - stretch.start < stretch.count:
                places.setdefault(stretch, []).append(position - stretch.start)
        for stretch, listed in places.items():
            for place, seq, cause, traits, labels in self._rows(
                "SELECT place, seq, cause, traits, labels FROM json_each(?2)"
                " CROSS JOIN passages ON partition_id = ?1 AND place = value",
                *(stretch.partition, str(listed)),
            ):
                yield stretch.start + place, stretch.run, seq, cause, traits, labels

    def position_of(self, run: Run, seq: int) -> int | None:
        sql = "SELECT place FROM passages INDEXED BY passages_by_seq WHERE partition_id = ? AND seq = ? AND place < ?"
        for stretch in reversed(self.stretches):
            if stretch.run is run and (found := self._rows(sql, stretch.partition, seq, stretch.count)):
                return stretch.start + int(found[0][0])
        return None
