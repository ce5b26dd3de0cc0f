"""The outbox: a file that collects what a body's own commands write, until the body ends.

The reactor then commits those events together with what the body printed, so that a firing is all or nothing.
"""

from __future__ import annotations

import fcntl
import os
import time

from activegraph_cli.db import forks, layout
from activegraph_cli.db.locks import polls
from activegraph_cli.errors import InvalidError
from activegraph_cli.log.model import END
from activegraph_cli.log.spool import deserialize, serialize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.spool import Spool

_PENDING_PREFIX = "p"


def new_pending_id() -> str:
    """A name for the outbox of a firing that runs before it is stored, and so has no seq yet.

    Once the firing is stored, a symbolic link of this name leads to the real outbox.
    """
    return f"{_PENDING_PREFIX}{time.monotonic_ns()}"


def _await_link(link: str, timeout_s: float) -> str:
    for _ in polls(timeout_s + 1, 0.002):
        try:
            return os.readlink(link).removesuffix(".tmp").rpartition("-")[2]
        except FileNotFoundError:
            continue
    raise InvalidError("the firing that started this command is over, so nothing was stored")


class Outbox:
    """The outbox of one firing. The reactor opens it with `with`, and the body's commands find it by its `name`.

    `horizon` is the last seq that the body's reads may see.
    """

    def __init__(
        self, folder: str, run_id: str, started_seq: int, behavior: str, horizon: int = END, pending_id: str = ""
    ) -> None:
        self.horizon = horizon
        self.started_seq = started_seq
        self.behavior = behavior
        self.name = f"{started_seq}@{horizon}" if horizon < END else str(started_seq)
        # The database of the firing's calls. It exists only once this try or an earlier one has made a call.
        self.answers_path = layout.outbox_path(folder, run_id, f"{started_seq}-answers")
        self._path = layout.outbox_path(folder, run_id, started_seq)
        self._link = pending_id and layout.outbox_path(folder, run_id, pending_id)

    @classmethod
    def named(cls, folder: str, run_id: str, name: str, behavior: str, timeout_s: float) -> Outbox:
        """The outbox with this `name`, or with this pending id, for which it waits until the firing is stored."""
        seq, _, horizon = name.partition("@")
        if not (seq.removeprefix(_PENDING_PREFIX).isdecimal() and (horizon or "0").isdecimal()):
            raise InvalidError("AG_FIRING is not as react sets it", hint="unset it")
        if seq.startswith(_PENDING_PREFIX):
            seq = _await_link(layout.outbox_path(folder, run_id, seq), timeout_s)
        return cls(folder, run_id, int(seq), behavior, int(horizon or END))

    def __enter__(self) -> Outbox:
        layout.create_empty(self._path)
        if self._link:
            os.symlink(os.path.basename(self._path), self._link)
        return self

    def __exit__(self, *_: object) -> None:
        for path in filter(None, (self._link, self._path)):
            layout.remove(path)
        if os.path.exists(self.answers_path):
            layout.remove_attempt(self.answers_path)

    def require_open(self) -> None:
        if not os.path.exists(self._path):
            raise self._over()

    def adopt(self, draft: Draft) -> Draft:
        """Make the behaviour the actor, and the firing the cause unless one within the firing is given."""
        draft.actor = self.behavior
        if not isinstance(draft.caused_by, str):
            draft.caused_by = max(draft.caused_by or 0, self.started_seq)
        return draft

    def put(self, spool: Spool) -> None:
        """Add the events of one command."""
        try:
            descriptor = forks.open_unshared(self._path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            raise self._over() from None
        try:
            with open(descriptor, "ab", closefd=False) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if not os.fstat(descriptor).st_nlink:
                    raise self._over()
                for draft in spool:
                    file.write(serialize([draft]))
                # An empty list closes each command's events, so that a command killed halfway is noticed.
                file.write(serialize([]))
        finally:
            forks.close_unshared(descriptor)

    def take_all(self) -> Iterator[Draft]:
        """What the body's commands wrote. Later commands are refused, since this removes the file."""
        with open(self._path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                layout.remove(self._path)
                size, closing = os.fstat(file.fileno()).st_size, serialize([])
                if size and os.pread(file.fileno(), len(closing), max(0, size - len(closing))) != closing:
                    raise EOFError
                yield from deserialize(file)
            except (BlockingIOError, EOFError, ValueError):
                raise InvalidError("the body ended while one of its commands was still writing") from None

    def _over(self) -> InvalidError:
        return InvalidError(f"the firing of {self.behavior} at seq {self.started_seq} is over, so nothing was stored")
