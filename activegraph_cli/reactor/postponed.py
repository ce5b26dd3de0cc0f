"""In a check, a firing that failed and was retried by a later `react` waits for that one, since others came between."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.reactor.due import Due, DueFirings


class Postponed:
    """`until` has the recorded `react` of each such fire key, and `now` is the one that is being made again."""

    def __init__(self, until: dict[str, int]) -> None:
        self.now = 0
        self._until = until
        self._waiting: dict[str, Due] = {}

    def applied_to(
        self, due: list[tuple[DueFirings, Due]], finders: list[DueFirings], graph: Graph
    ) -> list[tuple[DueFirings, Due]]:
        """A round without the firings that must wait, and with those whose time has come."""
        kept = []
        for finder in finders:
            released = [key for key, item in self._waiting.items() if key == finder.fire_key(item.key)]
            items = {key: self._waiting.pop(key) for key in released}
            items |= {finder.fire_key(item.key): item for other, item in due if other is finder}
            for key, item in items.items():
                if self._until.get(key, 0) > self.now:
                    self._waiting[key] = item
                elif key not in released or finder.matcher is None or finder.matcher.test(graph, item.match):
                    kept.append((finder, item))
        return kept
