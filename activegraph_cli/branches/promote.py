"""Merging a fork's graph changes into its parent."""

from __future__ import annotations

from activegraph_cli.branches.promotions import Promotions, batch, minted_after
from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.graph.merge import ForkMerge
from activegraph_cli.log import validate
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.optimistic import until_unmoved, write
from activegraph_cli.write.rules import rules_of
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.graph.snapshot import Graph
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def promote(
    session: Session, fork: str, *, actor: str = "runtime", dry_run: bool = False, also: Sequence[Draft] = ()
) -> Fields:
    """Merge a fork's changes into its parent, followed by the drafts in `also`.

    If there are conflicts, it raises an Error whose result lists them.
    """
    validate.actor(actor)
    run = session.log.runs.get(fork)
    if not run.ancestors:
        raise InvalidError(f"run {fork} is not a fork, so it has no parent to be promoted to")
    try:
        require_live(session, parent := session.log.runs.get(session.log.runs.summary(run)["parent"]))
    except Error as error:
        raise error.at(f"the parent of {fork}") from None
    graph = Scope(session).visible_graph(fork)
    session.log.sync(run)  # the marker must not outlive the events that it points at
    return until_unmoved(lambda: _promote(session, parent, graph, actor, dry_run, also))


def _promote(session: Session, parent: Run, fork: Graph, actor: str, dry_run: bool, also: Sequence[Draft]) -> Fields:
    events, target = session.log.events, session.projection.graph(parent)
    earlier = Promotions(events, parent, target.seq, fork.run)
    if not dry_run:
        _pass_recorded_step(session, parent, earlier)
    # A script that is resumed on the fork may see less of it than has been merged.
    base_seq = min(earlier.merged_seq, fork.seq)
    rules = rules_of(session, fork.run)
    own_ids = {kind for loaded in rules.packs for kind in loaded.pack.own_ids}
    merge = ForkMerge(target, fork, base_seq, earlier.parent_id, own_ids)
    result: Fields = {"run": parent.id, "fork": fork.run.id, "base_seq": base_seq, "fork_seq": fork.seq}
    if count := len(merge.conflicts):
        raise Error(
            f"{fork.run.id} has {count} conflict{'s' * (count > 1)} with its parent {parent.id}; nothing was written",
            hint="make the two agree, by a change to either run, and promote again",
            result=result | {"count": 0, "conflicts": merge.conflicts},
        )
    has_news = merge.fork_has_changed or (also and base_seq < fork.seq)
    drafts = batch(fork, base_seq, merge.changes, actor, also) if has_news else []
    result |= write(session, parent, target.seq, drafts, dry_run)
    marker_seq = result["first_seq"]
    minted = minted_after(events, parent, marker_seq, len(merge.changes.created)) if isinstance(marker_seq, int) else []
    return result | merge.changes.described(minted) | {"conflicts": []}


def _pass_recorded_step(session: Session, parent: Run, earlier: Promotions) -> None:
    """If a resumed script made this promotion before, move its attempt past it, so that it sees what was written."""
    if (attempt := Scope(session).attempt_on(parent)) and (last_seq := earlier.last_seqs.get(attempt.horizon() + 1)):
        attempt.move_to(last_seq)
