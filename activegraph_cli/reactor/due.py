"""Finding the firings that are due for one behaviour."""

from __future__ import annotations

from activegraph_cli.graph import firings
from activegraph_cli.graph.match import log_order
from activegraph_cli.jsontext import parse
from activegraph_cli.log.model import APPLIED, OBJECT_FIELDS, REJECTED
from activegraph_cli.log.validate import is_object_id, is_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.errors import InvalidError
    from activegraph_cli.graph.match import Match
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.model import Event
    from activegraph_cli.reactor.behavior import Behavior


class Due:
    """One firing that is due. `seq` is the event that completed the match, or the event that is subscribed to."""

    __slots__ = ("key", "match", "seq", "was_tried")

    def __init__(self, seq: int, match: Match, for_event: bool, was_tried: bool = False) -> None:
        self.was_tried = was_tried
        self.seq = seq
        self.match = match
        self.key = "|".join((f"@{seq}", *match) if for_event else match)


def objects_named(event: Event) -> list[str]:
    fields = dict(parse(event.payload))
    named = [fields.get(name) for name in OBJECT_FIELDS.get(event.type, ("id", "src", "dst"))]
    return [str(value) for value in filter(is_text if event.type in OBJECT_FIELDS else is_object_id, named)]


class DueFirings:
    """The finder of one behaviour's due firings.

    The reactor has a finder for each behaviour, and asks it each round.
    """

    def __init__(self, behavior: Behavior, warn: Callable[[str], None]) -> None:
        self.behavior = behavior
        self.matcher = behavior.matcher()
        # The seq up to which the last `gather` has covered the log.
        self.ripe_until = 0
        self._warn: Callable[[str], None] | None = warn
        if self.matcher:
            self.matcher.on_fault = self._warn_once

    def fire_key(self, key: str) -> str:
        return f"{self.behavior.name}|{key}"

    def gather(self, graph: Graph, handled: int, retry_failed: bool) -> list[Due]:
        """The firings that are due, in log order.

        The log is searched after the seq `handled`. Whatever was due before that has fired, or no longer matched when
        its turn came.
        """
        fresh = self._new_shapes(graph, handled) if self.behavior.watches_shape else self._new_events(graph, handled)
        self.ripe_until = self._ripe_until(graph, handled)
        ripe = (item for item in fresh if item.seq <= self.ripe_until)
        due = {item.key: item for item in (*self._unsettled(graph, handled, retry_failed), *ripe)}
        return sorted(due.values(), key=lambda item: log_order(item.seq, item.match))

    def _ripe_until(self, graph: Graph, handled: int) -> int:
        """The last seq that may fire now. A behaviour with `after = N` waits until N more events have followed."""
        if not (count := self.behavior.after):
            return graph.seq
        from collections import deque

        from activegraph_cli.graph.view import is_news

        news = filter(is_news, graph.projection.log.events.read(graph.run, handled, graph.seq))
        newest = deque((event.seq for event in news), count)
        return newest[0] - 1 if len(newest) == count else handled

    def _new_shapes(self, graph: Graph, handled: int) -> Iterator[Due]:
        """The matches that events after `handled` have touched, and that have not fired to the end."""
        assert self.matcher
        for match in self.matcher.touched_since(graph, handled):
            if (state := firings.state_of(graph, self.fire_key("|".join(match)))) in (None, "started"):
                yield Due(self.matcher.completed_at(graph, match), match, for_event=False, was_tried=bool(state))

    def _new_events(self, graph: Graph, handled: int) -> Iterator[Due]:
        """A firing for each subscribed event after `handled`, and each match that has held without a break since then.

        A match that fails when its turn comes is skipped, and no event records that. If it could hold again later and
        then fire, the log alone would not say what is still due.
        """
        holds_since: dict[Match, int] = {}
        for event in graph.projection.log.events.read(graph.run, handled, graph.seq, (self.behavior.on,)):
            for match in self._matches_for(graph.at(event.seq), event):
                due = Due(event.seq, match, for_event=True)
                if firings.state_of(graph, self.fire_key(due.key)) is None:
                    if match not in holds_since:
                        holds_since[match] = self.matcher.completed_at(graph, match, event.seq) if self.matcher else 0
                    if holds_since[match] <= event.seq:
                        yield due

    def _matches_for(self, graph: Graph, event: Event) -> Iterable[Match]:
        """An event's matches, in the graph as it left it, so that they do not depend on when `react` is called."""
        if self.matcher is None:
            return [()]
        object_ids = objects_named(event)
        return self.matcher.containing(graph, object_ids) if object_ids else self.matcher.all(graph)

    def _unsettled(self, graph: Graph, handled: int, retry_failed: bool) -> Iterator[Due]:
        """The earlier firings to run again.

        They were cut short, or waited for a patch and one has been settled since, or failed and `retry_failed` is set.
        """
        variables = self.matcher.variables if self.matcher else []
        settled_at = graph.projection.log.events.last(graph.run, (APPLIED, REJECTED))
        since = 0 if retry_failed or settled_at > handled else handled
        for fire_key, (state, seq) in firings.unsettled(graph, self.behavior.name, since).items():
            if not seq or not (retry_failed or state == "started" or (state == "waiting" and settled_at > seq)):
                continue
            started = graph.projection.log.events.at(graph.run, seq)
            bound = dict(dict(parse(started.payload)).get("match") or ())
            match = tuple(str(dict(node).get("id")) for node in bound.values())
            due = Due(started.caused_by or seq, match, for_event=not self.behavior.watches_shape, was_tried=True)
            # The behaviour may have been given another pattern since.
            if len(match) == len(variables) and self.fire_key(due.key) == fire_key:
                if self.matcher is None or self.matcher.test(graph, match):
                    yield due

    def _warn_once(self, fault: InvalidError) -> None:
        if self._warn:
            self._warn(f"behaviour {self.behavior.name}: {fault}; that counts as no match")
        self._warn = None
