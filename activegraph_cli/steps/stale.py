"""Which recorded answers to HTTP requests a resume does not serve, but gets anew."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from activegraph_cli.steps.history import RecordedCall
    from activegraph_cli.steps.notes import Notes

# The kinds of login: an OAuth grant that may be repeated, one whose path says so, and any GET that got a credential.
GRANT, NAMED, READ = "grant", "named", "read"


def logins(calls: list[RecordedCall], notes: Notes) -> set[int]:
    """The seqs of the logins to make again, since the credentials that they got are not stored."""
    # A GET may have another answer today, and lead the script another way. So it waits until a credential was missed.
    was_missed = any(each.get("lacked_login") and int(each["number"]) <= notes.retried_at for each in notes.attempts)
    retried = (NAMED, READ) if was_missed else (NAMED,)
    return {
        call.seq for call in calls if call.login == GRANT or (call.login in retried and call.seq < notes.retried_at)
    }


def polls(calls: list[RecordedCall], others: list[int], retried_at: int) -> set[int]:
    """The seqs of the GETs after the script's last other step, as of each --retry-failed. `others` are no calls.

    No step depends on them, and a script that gave up waiting would be served the same "not yet" for ever.
    """
    found = _last_reads(calls, others, retried_at)
    # The notes have only the latest --retry-failed. An earlier one shows in the GETs that it has renewed.
    renewed: dict[int, set[int]] = {}
    for call in calls:
        if call.is_read and call.place != call.seq and not call.login:
            renewed.setdefault(call.attempt, set()).add(call.place)
    for attempt, places in renewed.items():
        if not places.isdisjoint(reads := _last_reads(calls, others, attempt)):
            found |= reads
    return found


def _last_reads(calls: list[RecordedCall], others: list[int], before: int) -> set[int]:
    earlier = [call for call in calls if call.seq < before]
    steps = [*(seq for seq in others if seq < before), *(call.place for call in earlier if not call.is_read)]
    last_step = max(steps, default=0)
    return {call.seq for call in earlier if call.place > last_step}
