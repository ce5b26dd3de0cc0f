"""Reading a batch from the caller's input and storing it: whole, or piece by piece as it arrives."""

from __future__ import annotations

from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.log.append import Receipt
from activegraph_cli.log.batch import BatchReader
from activegraph_cli.log.model import RULE_TYPES
from activegraph_cli.log.spool import Spool
from activegraph_cli.write.run_writer import RunWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MAX_EVENTS_PER_STREAMED_COMMIT = 5000
_IDLE_S = 0.05


class Ingest:
    """One `emit-batch`, from input to receipt.

    The drafts in `first` go in front of the batch. `deferred` counts the events that went to a firing's outbox.
    """

    def __init__(self, session: Session, run: Run, stream: bool, first: Iterable[Draft] = ()) -> None:
        self.receipt = Receipt()
        self.deferred = 0
        self.types: set[str] = set()
        self._session = session
        self._stream = stream
        self._writer = RunWriter(session, run)
        self._run = run
        self._spool = Spool(session.folder, first)
        self.reader = BatchReader(self._read, session.settings, session.folder, session.warn)

    def run(self) -> None:
        try:
            self._read_all()
            self._submit()
        except Error as error:
            if self.receipt.count:
                error.message += f"; {self.receipt.count} earlier events are stored, up to seq {self.receipt.last_seq}"
            raise

    def _read_all(self) -> None:
        session, count = self._session, 0
        most = session.settings.max_batch
        if self._stream:
            self.reader.values.may_read_ahead = lambda: session.caller.input_is_waiting(_IDLE_S)
        try:
            for page in self.reader.pages():
                if most and (count + len(page)) > most and not self._stream:
                    line = page[most - count].line
                    raise InvalidError(f"line {line}: more than {most} events", hint="AG_MAX_BATCH is the limit")
                count += len(page)
                self._spool.extend(page)
                if self._stream and self._spool.count >= _MAX_EVENTS_PER_STREAMED_COMMIT:
                    self._submit()
                session.caller.progress(self.receipt.count + self._spool.count)
        except InvalidError:
            if self._stream:  # what is stored must not depend on how the input was cut into reads
                self._submit()
            raise
        if not count:
            raise InvalidError("the batch is empty", hint='give lines such as {"type":"x.note","payload":{}}')

    def _read(self, size: int) -> bytes:
        if self._stream and not self._session.caller.input_is_waiting():
            self._submit()
        return self._session.caller.read(size)

    def _submit(self) -> None:
        spool, self._spool = self._spool, Spool(self._session.folder)
        if not spool.count:
            return
        # What is held or refused must not depend on how the input was cut into reads.
        if self._stream and self._session.log.events.last(self._run, RULE_TYPES):
            for draft in spool:
                self._add(Spool(spool.folder, [draft]))
            return
        try:
            self._add(spool)
        except InvalidError as error:
            if self._stream and error.line:
                self._add(Spool(spool.folder, (draft for draft in spool if draft.line < error.line)))
            raise

    def _add(self, spool: Spool) -> None:
        self.types |= spool.types
        if receipt := self._writer.write_for_caller(spool):
            self.receipt.add(receipt)
        else:
            self.deferred += spool.count
