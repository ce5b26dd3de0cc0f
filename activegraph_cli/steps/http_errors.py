"""Which of a server's errors a resume serves, though the script has failed since."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.log.calls import READING_METHODS

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.steps.history import RecordedCall

# With these a server says that it has done nothing, and that it may later, or with other credentials.
_MAY_PASS = (401, 403, 407, 408, 425, 429, 503)


def standing_errors(calls: list[RecordedCall]) -> Iterator[int]:
    """The seqs of the HTTP requests whose error is the server's answer.

    A POST may have had its effect in spite of a 500. A GET may be made again, unless the script went on from it: it
    may have made the very thing that it was told is not there.
    """
    went_on_at = {call.attempt: call.seq for call in calls if call.ok}
    for call in calls:
        if not (call.attempt and call.status and call.has_failed) or call.status in _MAY_PASS:
            continue
        is_read = call.label.partition(" ")[0] in READING_METHODS
        if not is_read or (call.status < 500 and call.response_seq < went_on_at.get(call.attempt, 0)):
            yield call.seq
