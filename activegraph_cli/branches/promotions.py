"""Promotions as the parent's log has them.

Each is a marker (`promote.applied`) and then as many events as its `events` says. The first of those create the objects
that the marker lists. A marker holds no seq or id of its own batch, since a batch that is held gets those only when it
is approved.
"""

from __future__ import annotations

from activegraph_cli.jsontext import dumps, member_texts, parse, quote
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import PROMOTED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.graph.changes import Changes
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.interface import Events
    from activegraph_cli.log.model import Run

_MARKER_NAME = "$promotion"


def batch(fork: Graph, base_seq: int, changes: Changes, actor: str, also: Sequence[Draft]) -> list[Draft]:
    """The drafts of one promotion: its marker, the changes, and then `also`."""
    # The colons keep this key apart from callers' keys, which cannot hold one.
    key, drafts = f"promote:{fork.run.id}:{fork.seq}", [*changes.drafts(actor), *(draft.copy() for draft in also)]
    for n, draft in enumerate(drafts, 1):
        # Every line needs a key: a repeated batch skips only those that have one.
        draft.idem, draft.caused_by = f"{key}:{n}", _MARKER_NAME
    payload = {
        "fork": fork.run.id,
        "fork_seq": fork.seq,
        "base_seq": base_seq,
        "events": len(drafts),
        "created": [source_id for source_id, _, _ in changes.created.values()],
    }
    return [Draft(PROMOTED, dumps(payload), actor, idem=key, name=_MARKER_NAME), *drafts]


def minted_after(events: Events, parent: Run, seq: int, count: int) -> list[str]:
    """The ids of the `count` objects that were created just after that seq."""
    return [parse(member_texts(creation.payload)["id"]) for creation in events.read(parent, seq, seq + count)]


class Promotions:
    """The earlier promotions of one fork, up to the parent's seq `until`."""

    def __init__(self, events: Events, parent: Run, until: int, fork: Run) -> None:
        self._events, self._parent = events, parent
        # The fork's seq up to which the parent has its changes.
        self.merged_seq = fork.own.after
        # The parent's seqs: of each marker, and of the last event that belongs to it.
        self.last_seqs: dict[int, int] = {}
        self._creation_seqs: dict[str, int] = {}
        for marker in events.read(parent, max(fork.own.after, parent.own.after), until, (PROMOTED,)):
            fields = member_texts(marker.payload)
            if fields.get("fork") == quote(fork.id):
                self.merged_seq = max(self.merged_seq, int(fields["fork_seq"]))
                self.last_seqs[marker.seq] = marker.seq + int(fields["events"])
                self._creation_seqs |= {id: seq for seq, id in enumerate(parse(fields["created"]), marker.seq + 1)}

    def parent_id(self, object_id: str) -> str | None:
        """The id that an object of the fork was given in the parent, if it has been promoted."""
        seq = self._creation_seqs.get(object_id)
        return minted_after(self._events, self._parent, seq - 1, 1)[0] if seq else None
