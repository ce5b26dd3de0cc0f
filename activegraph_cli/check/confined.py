"""The confinement of a check, and what a user is told of it."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.confinement.ladder import UnavailableError, Wanted, confined
from activegraph_cli.confinement.places import places_around
from activegraph_cli.errors import InvalidError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.check.run import CheckOptions
    from activegraph_cli.confinement.ladder import Confinement
    from activegraph_cli.session import Session

_MAX_NAMED = 10


@contextmanager
def confinement_for(scratch: Session, options: CheckOptions) -> Iterator[Confinement]:
    places, kept = places_around(scratch.caller.working_folder(), scratch.environment), [scratch.folder]
    wanted = Wanted(places, not options.network, not options.write, kept, with_passes=options.is_live)
    with ExitStack() as opened:
        try:
            confinement = opened.enter_context(confined(wanted))
        except UnavailableError as error:
            raise _refusal(wanted, error) from None
        for shortfall in confinement.shortfalls:
            scratch.warn(shortfall)
        yield confinement


def refused_connections(addresses: list[str]) -> str:
    more = f" and {len(addresses) - _MAX_NAMED} more" if len(addresses) > _MAX_NAMED else ""
    return f"a connection to {', '.join(addresses[:_MAX_NAMED])}{more} was refused"


def _refusal(wanted: Wanted, error: UnavailableError) -> InvalidError:
    """Name only the option for the half that cannot be had."""
    halves = {
        "--network to let it reach any server": Wanted(wanted.places, network=wanted.network, files=False),
        "--write to let it change this folder": Wanted(wanted.places, network=False, files=wanted.files),
    }
    needed = [option for option, half in halves.items() if not _can_be_had(half)] or list(halves)
    return InvalidError(f"the agent cannot be confined here ({error.message})", hint=f"give {', and '.join(needed)}")


def _can_be_had(wanted: Wanted) -> bool:
    try:
        with confined(wanted):
            return True
    except UnavailableError:
        return False
