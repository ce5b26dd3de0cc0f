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
