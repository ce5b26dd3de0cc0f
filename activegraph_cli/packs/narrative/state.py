"""The pack's objects, read from the graph. Nothing is kept anywhere else."""

from collections.abc import Callable
from functools import cached_property

from activegraph_cli import Context

from .lines import Record

AXES = ("curiosity", "competence", "affiliation", "autonomy")


def clamp(value: float, low: float, high: float) -> float:
    """Rounded, so that a sum that should be at a threshold is not just under it."""
    return round(max(low, min(high, value)), 6) + 0.0


def same(a: str, b: str) -> bool:
    return a.casefold() == b.casefold()


class State:
    """Each object is its data with its `id`, and each list is in log order."""

    def __init__(self, read: Callable[[str], list[Record]], settings: Record) -> None:
        self._read = read
        self.settings = settings

    @classmethod
    def of(cls, context: Context) -> "State":
        return cls(lambda kind: context.store.graph(context.run, kind=kind), context.settings)

    @classmethod
    def in_view(cls, context: Context) -> "State":
        objects = context["view"]["objects"]
        return cls(lambda kind: [node for node in objects if node["kind"] == kind], context.settings)

    def _all(self, kind: str) -> list[Record]:
        return [node["data"] | {"id": node["id"]} for node in self._read(kind)]

    @cached_property
    def story(self) -> Record:
        return next(reversed(self._all("story")), {"syntheses": 0, "recent": []})

    @cached_property
    def episodes(self) -> list[Record]:
        return self._all("episode")

    @cached_property
    def themes(self) -> list[Record]:
        return self._all("theme")

    @cached_property
    def drives(self) -> dict[str, Record]:
        return {drive["axis"]: drive for drive in self._all("drive")}

    @cached_property
    def goals(self) -> list[Record]:
        return self._all("drive_goal")

    @cached_property
    def primary(self) -> Record | None:
        return next(reversed(self._all("primary_goal")), None)

    @property
    def open_goals(self) -> list[Record]:
        return [goal for goal in self.goals if goal["status"] == "open"]

    def intensity(self, axes: list[str]) -> float:
        """The axes weigh the same."""
        return clamp(sum(self.drives.get(axis, {}).get("intensity", 0) for axis in axes) / len(axes), 0, 1)


def unread(context: Context, now: float) -> list[Record]:
    """Edges say which reflections were used. A time could not, since several may share one, or one may come late."""
    matches = context.store.query(context.run, "(r:reflection)", absent=["r<-[:has_read]-"])
    return [{"at": now} | match["bind"]["r"]["data"] | {"id": match["bind"]["r"]["id"]} for match in matches]
