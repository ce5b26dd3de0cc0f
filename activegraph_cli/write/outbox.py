"""A firing as its body's own commands see it: a file that collects their writes until the body ends."""

from __future__ import annotations

import fcntl
import os
import time

from activegraph_cli.db.layout import create_empty, remove
from activegraph_cli.db.locks import attempts
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import parse
from activegraph_cli.log.model import END
from activegraph_cli.log.spool import deserialize, serialize
from activegraph_cli.resume.attempt import FILE_PREFIX, Attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.session import Session


OUTBOX_PREFIX = "ag-firing-"
_TICKET_MARK = "t"


def remove_scratch_files(
    folder: str, of_run: Callable[[str], bool], prefixes: tuple[str, ...] = (OUTBOX_PREFIX, FILE_PREFIX)
) -> None:
    """Clear up after a process that was killed. A body or a script that outlived it then finds its work over."""
    for name in os.listdir(folder):
        if name.startswith(prefixes) and of_run("-".join(name.split("-")[2:4])):
            remove(os.path.join(folder, name))


def enclosing_firing(session: Session, run: Run) -> Outbox | None:
    run_id, seq, behavior, folder = [*session.settings.firing.split(":", 3), "", "", ""][:4]
    seq, _, horizon = seq.partition("@")
    if not (seq.removeprefix(_TICKET_MARK) + horizon).isdecimal() or not seq or not folder:
        raise InvalidError("AG_FIRING is not as react sets it", hint="unset it")
    if run_id != run.id or os.path.realpath(folder) != os.path.realpath(session.folder):
        return None
    if seq.startswith(_TICKET_MARK):
        seq = _redeemed(_path_of(session.folder, run_id, seq), session.settings.busy_timeout_s)
    return Outbox(session.folder, run_id, int(seq), behavior, int(horizon or END))


def new_ticket() -> str:
    """Stands for the seq of a firing that runs before it is started. The start makes it a link to the outbox."""
    return f"{_TICKET_MARK}{time.monotonic_ns()}"


def _redeemed(link: str, timeout_s: float) -> str:
    for _ in attempts(timeout_s + 1, 0.002):
        try:
            return os.readlink(link).removesuffix(".tmp").rpartition("-")[2]
        except FileNotFoundError:
            continue
    raise InvalidError("the firing that started this command is over, so nothing was stored")


def _path_of(folder: str, run_id: str, name: object) -> str:
    return os.path.join(folder, f"{OUTBOX_PREFIX}{run_id}-{name}.tmp")


class Outbox:
    """`horizon` is the last seq that the body's reads may see."""

    def __init__(
        self, folder: str, run_id: str, started_seq: int, behavior: str, horizon: int = END, ticket: str = ""
    ) -> None:
        self._link = ticket and _path_of(folder, run_id, ticket)
        self.horizon = horizon
        self.started_seq = started_seq
        self.behavior = behavior
        self.variable = f"{run_id}:{started_seq}{f'@{horizon}' * (horizon < END)}:{behavior}:{folder}"
        self._outbox = _path_of(folder, run_id, started_seq)
        # It is there only if the firing has been tried before.
        self.answers_path = self._outbox.removesuffix(".tmp") + "-answers.tmp"

    def key(self, session: Session, run: Run) -> str:
        return str(dict(parse(session.log.events.at(run, self.started_seq).payload))["fire_key"])

    def earlier_tries(self, session: Session) -> Attempt | None:
        return Attempt(session, self.answers_path) if os.path.exists(self.answers_path) else None

    def require_open(self) -> None:
        if not os.path.exists(self._outbox):
            raise self._over()

    def _over(self) -> InvalidError:
        return InvalidError(f"the firing of {self.behavior} at seq {self.started_seq} is over, so nothing was stored")

    def __enter__(self) -> Outbox:
        create_empty(self._outbox)
        if self._link:
            os.symlink(os.path.basename(self._outbox), self._link)
        return self

    def __exit__(self, *_: object) -> None:
        for path in filter(None, (self._link, self._outbox)):
            remove(path)

    def adopt(self, draft: Draft) -> Draft:
        """Make the behaviour the actor, and the firing the cause unless one within the firing is given."""
        draft.actor = self.behavior
        if not isinstance(draft.caused_by, str):
            draft.caused_by = max(draft.caused_by or 0, self.started_seq)
        return draft

    def join(self, spool: Spool) -> None:
        try:
            descriptor = os.open(self._outbox, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            raise self._over() from None
        with open(descriptor, "ab") as outbox:
            fcntl.flock(outbox, fcntl.LOCK_EX)
            if not os.fstat(descriptor).st_nlink:
                raise self._over()
            for draft in spool:
                outbox.write(serialize([draft]))
            # An empty pack closes each command's events, so that a command killed halfway is noticed.
            outbox.write(serialize([]))

    def joined(self) -> Iterator[Draft]:
        """What the body's commands wrote. Later ones are refused, since the file is gone."""
        with open(self._outbox, "rb") as outbox:
            try:
                fcntl.flock(outbox, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(self._outbox)
                size, closing = os.fstat(outbox.fileno()).st_size, serialize([])
                if size and os.pread(outbox.fileno(), len(closing), max(0, size - len(closing))) != closing:
                    raise EOFError
                yield from deserialize(outbox)
            except (BlockingIOError, EOFError, ValueError):
                raise InvalidError("the body ended while one of its commands was still writing") from None
