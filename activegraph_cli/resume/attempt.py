"""An attempt: one pass of a script or a firing over a run, and how far it has come.

Its state is a scratch database, since the attempt's commands are separate processes and may run at once. This module
has what `resuming` (for `exec` and `react`) and `replaying` (for `check`) share: counting, and the keys of steps.
"""

from __future__ import annotations

from activegraph_cli.db.database import Database
from activegraph_cli.hashing import sha3
from activegraph_cli.log import marks
from activegraph_cli.log.model import STEP_KEY_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.append import Receipt
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

COUNTS_TABLE = "CREATE TABLE counts (what PRIMARY KEY, n) WITHOUT ROWID"


def call_name(request_hash: bytes) -> str:
    """The name of a call, for the events that its command writes. Unlike a seq, it is the same at each attempt."""
    return request_hash.hex()[:16]


class Attempt:
    """An open attempt. `with` makes a transaction on its database, and may be nested.

    `call` is the name of the call whose command this process is part of, if any.
    """

    # The run's next seq when the attempt began, which its requests carry as a mark.
    number: int
    is_replay = False

    def __init__(self, session: Session, path: str, run: Run, call: str = "") -> None:
        self._session = session
        self._run = run
        self._call = call
        self._depth = 0
        self._database = Database(path, busy_timeout_s=max(session.settings.busy_timeout_s, 1.0))
        self._database.run("PRAGMA synchronous = OFF")

    def __enter__(self) -> Database:
        if not self._depth:
            self._database.run("BEGIN IMMEDIATE")
        self._depth += 1
        return self._database

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._depth -= 1
        if not self._depth and self._database.connection.in_transaction:
            self._database.run("ROLLBACK" if kind else "COMMIT")

    def around_write(self, write: Callable[[], Receipt], is_callers: bool) -> Receipt:
        """Make a write to the run. This is the one hook by which a check takes part in the live write path.

        `is_callers` is true if a script waits for the result, and would be told that the write is held.
        """
        return write()

    def step_marks(self) -> dict[str, object]:
        """The marks of the script's next step."""
        reacts = self._database.value("SELECT n FROM counts WHERE what = 'react'")
        return {marks.REACTS: reacts} if reacts else {}

    def _make_step(self, draft: Draft, step_marks: dict[str, object]) -> None:
        """Give an event a key from its content and occurrence, by which the append finds it if it is recorded."""
        if draft.idem:
            draft.ctx = marks.added(draft.ctx, step_marks | {marks.STEP: True})
            return
        from activegraph_cli.jsontext.order import with_sorted_keys

        content = f"{draft.type} {draft.actor} {draft.caused_by} {with_sorted_keys(draft.payload)}{self._call}"
        name = sha3(content.encode()).hex()[:24]
        draft.idem, draft.ctx = f"{STEP_KEY_PREFIX}{name}:{self._count(name)}", marks.added(draft.ctx, step_marks)

    def _count(self, what: str) -> int:
        """Count one more occurrence, and return its number."""
        sql = "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        return int(self._database.value(sql, what))
