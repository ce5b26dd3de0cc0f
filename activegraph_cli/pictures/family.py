"""The runs as a tree of forks."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.pictures import labels

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.interface import Runs

# A deeper run is indented no further and gives its depth, or a long chain of forks would print its length squared.
_MAX_INDENTS = 12
_MAX_GOAL_CHARS = 120


class Member(NamedTuple):
    """A run's place in the tree. `below` is the run that it is drawn under: its parent, unless a filter hides that."""

    summary: dict[str, object]
    depth: int
    below: object
    is_last: bool


def in_tree_order(runs: Runs, summaries: Iterable[dict[str, object]]) -> Iterator[Member]:
    """Each of these runs, then its forks, oldest first."""
    children = _children(runs, summaries)

    def below(run: object, depth: int) -> list[Member]:
        newest_first = reversed(children.get(run, []))
        return [Member(summary, depth, run, n == 0) for n, summary in enumerate(newest_first)]

    pending = below(None, 0)
    while pending:
        member = pending.pop()
        yield member
        pending += below(member.summary["run"], member.depth + 1)


def _children(runs: Runs, summaries: Iterable[dict[str, object]]) -> dict[object, list[dict[str, object]]]:
    chosen = {summary["run"]: summary for summary in summaries}
    children: dict[object, list[dict[str, object]]] = {}
    # A run itself if it is chosen, or else its nearest ancestor that is. Parents are listed before their forks.
    nearest: dict[object, object] = {}
    for summary in runs.summaries(None, None):
        run, above = summary["run"], nearest.get(summary["parent"])
        nearest[run] = run if run in chosen else above
        if run in chosen:
            children.setdefault(above, []).append(chosen[run])
    return children


def lines(members: Iterable[Member]) -> Iterator[str]:
    guides: list[str] = []
    for member in members:
        branch = ""
        if member.depth:
            del guides[member.depth - 1 :]
            if member.depth <= _MAX_INDENTS:
                branch = "".join(guides) + ("└── " if member.is_last else "├── ")
                guides.append("    " if member.is_last else "│   ")
            else:
                branch = "".join(guides) + f"[depth {member.depth}] "
        yield branch + _described(member)


def _described(member: Member) -> str:
    run = member.summary
    words = [run["run"], run["status"] if run["state"] in (run["status"], "idle") else f"live, {run['state']}"]
    if run["parent"]:
        origin = "fork" if run["parent"] == member.below else f"fork of {run['parent']}"
        words.append(f"{origin} at {run['fork_seq']}")
    if run["last_seq"] is not None:
        words.append(f"last seq {run['last_seq']}")
    if run["goal"]:
        words.append(labels.line(str(run["goal"]), _MAX_GOAL_CHARS))
    return "  ".join(map(str, words))
