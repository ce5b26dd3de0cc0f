"""Telling the user of recorded requests that a green check did not see again, and could not hold against the script."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import quoted
from activegraph_cli.log.calls import label_of

if TYPE_CHECKING:
    from activegraph_cli.check.compare import RunComparison
    from activegraph_cli.check.effective_run import EffectiveRun
    from activegraph_cli.session import Session

_MAX_NAMED = 10


def warn_of_passed_over(session: Session, recorded: EffectiveRun, comparison: RunComparison, first_line: int) -> None:
    """Name the requests of unknown sender that were not sent again. `first_line` is that of the run in its file."""
    seqs = sorted(recorded.maybe_inner - recorded.ignored - {twin.event.seq for twin in comparison.twins.values()})
    for seq in seqs[:_MAX_NAMED]:
        session.warn(
            f"the request to {quoted(label_of(recorded.event(seq).payload))} at line {first_line + seq - 1} was not "
            "sent again; that is no failure, since its sender is not known and may be a tool that ran at the time"
        )
    if len(seqs) > _MAX_NAMED:
        session.warn(f"and {len(seqs) - _MAX_NAMED} more requests of unknown sender were not sent again")
