"""Steps that have changed: which recorded step a new one stands for, and how the two differ.

`check`, `diff --calls` and the messages of a resume all choose and word by these functions, so that they agree.
"""

from __future__ import annotations

import shlex
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.jsontext import dumps, masks
from activegraph_cli.jsontext.compare import MISSING, differences
from activegraph_cli.jsontext.words import changed_words, likeness

if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.log.calls import Request
    from activegraph_cli.steps.identity import Identity

# Two values that differ in more places than this are simply unlike.
_MAX_COUNTED_DIFFERENCES = 50


def counterpart(value: object, candidates: Sequence[object]) -> int:
    """The index of the parsed value that is most like this one. Of those that are about as like, it is the first."""
    if len(candidates) == 1:
        return 0
    distances = [round(_distance(candidate, value), 1) for candidate in candidates]
    return distances.index(min(distances))


def _distance(one: object, other: object) -> float:
    """Each place that differs counts from 1 to 2, by how few words the two sides share there.

    The words of the whole values would say too little, since the turns of one conversation share most of them.
    """
    total = 0.0
    for _, left, right in islice(differences(one, other), _MAX_COUNTED_DIFFERENCES):
        total += 2 if left is MISSING or right is MISSING else 2 - likeness(dumps(left), dumps(right))
    return total


class Difference(NamedTuple):
    """The first place at which two parsed values differ, and the ready masks under which they would not."""

    path: str
    was: object
    now: object
    masks: list[str]

    @property
    def place(self) -> str:
        """The path, for a message."""
        return masks.readable(self.path.replace("\\u0000", "\0"))

    @property
    def words(self) -> str:
        return changed_words(self.was, self.now)

    def __str__(self) -> str:
        return f"at {self.place}, {self.words}"


def first_difference(was: object, now: object) -> Difference | None:
    for path, left, right in differences(was, now):
        return Difference(path, left, right, masks.that_would_settle(was, now))
    return None


def change_in_request(identity: Identity, old: Request, new: Request) -> Difference:
    """How two requests differ. If only their spelling does, the difference is their whole text."""
    found = first_difference(identity.what_counts_in_request(old), identity.what_counts_in_request(new))
    return found or Difference("$", old.whole, new.whole, [])


def worded_change(identity: Identity, old: Request, new: Request) -> str:
    """The same for a message of `exec`, with the masks that would make them one step."""
    change = change_in_request(identity, old, new)
    if change.path.startswith("$.input_"):
        place = change.path.removeprefix("$.input_").partition(".")[0]
        return f"{change}; that is what it read from its <(…) number {place}, which `call --key` would leave out"
    return f"{change}; `exec {mask_options(change.masks)}` would match them" if change.masks else str(change)


def mask_options(names: list[str]) -> str:
    return " ".join(f"--mask {shlex.quote(name)}" for name in names)
