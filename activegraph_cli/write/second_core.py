"""Sharing a long batch with a second core, which checks every other block of lines.

A forked process gives its block to the same reader. Its drafts count only if the block stands alone: whole values,
and no name, warning or error. Otherwise the block is read here like any other, so the result never depends on this.
"""

from __future__ import annotations

import marshal
import os
import signal
import sys
from typing import TYPE_CHECKING, NoReturn

from activegraph_cli.jsontext.decode import reader_of
from activegraph_cli.log.batch import BatchReader
from activegraph_cli.log.spool import serialize

if TYPE_CHECKING:
    from activegraph_cli.log.spool import Spool
    from activegraph_cli.session import Session

# The helper gets less, since it also has to copy the pages that it touches, and to send its drafts.
_OUR_BYTES, _THEIR_BYTES = 1536 << 10, 1024 << 10
# The thread that stores the rows later waits this long for Python's lock, several times a page.
_THREAD_TURN_S = 0.0002


class SharedInput:
    """The input of `reader`, less the blocks whose drafts it has put into `spool` itself."""

    def __init__(self, session: Session, reader: BatchReader, spool: Spool) -> None:
        self._session = session
        self._reader = reader
        self._spool = spool
        self._unread = b""
        self._theirs = b""
        self._helper: tuple[int, int] | None = None
        sys.setswitchinterval(_THREAD_TURN_S)
        self._is_worthwhile = (os.cpu_count() or 1) > 1

    def read(self, size: int) -> bytes:
        if self._helper and not self._take_drafts():
            self._is_worthwhile = False
            return self._theirs
        ours = self._block(size, _OUR_BYTES)
        # Zero bytes mean UTF-16 or UTF-32, which cannot be cut at a byte.
        self._is_worthwhile = self._is_worthwhile and b"\0" not in ours
        if self._is_worthwhile and ours.endswith(b"\n") and self._session.caller.input_is_waiting():
            self._theirs = self._block(size, _THEIR_BYTES)
            if not (self._theirs and self._start(self._reader.values.last_line + ours.count(b"\n"))):
                return ours + self._theirs
        return ours

    def close(self) -> None:
        if self._helper:
            (pid, pipe), self._helper = self._helper, None
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            os.close(pipe)

    def _block(self, size: int, wanted: int) -> bytes:
        """What has arrived, up to a line end if it has one."""
        caller, block = self._session.caller, self._unread + self._session.caller.read(size)
        while len(block) < wanted and caller.input_is_waiting() and (more := caller.read(size)):
            block += more
        end = block.rfind(b"\n") + 1 or len(block)
        self._unread = block[end:]
        return block[:end]

    def _start(self, first_line: int) -> bool:
        pipe, held_by_helper = os.pipe()
        try:
            pid = os.fork()
            if not pid:
                os.close(pipe)
                self._help(first_line, held_by_helper)
            self._helper = (pid, pipe)
        except OSError:
            os.close(pipe)
        os.close(held_by_helper)
        return self._helper is not None

    def _help(self, first_line: int, pipe: int) -> NoReturn:
        try:
            session, warnings = self._session, list[str]()
            reader = BatchReader(reader_of(self._theirs), session.settings, session.folder, warnings.append)
            reader.values.skip_lines(first_line - 1)
            drafts = list(reader)
            if reader.stands_alone and not warnings and b"\0" not in self._theirs:
                with open(pipe, "wb") as file:
                    types, actors = {draft.type for draft in drafts}, {draft.actor for draft in drafts}
                    file.write(marshal.dumps((serialize(drafts), len(drafts), types, actors)))
        finally:
            os._exit(0)

    def _take_drafts(self) -> bool:
        assert self._helper
        try:
            if not (self._reader.stands_alone and self._theirs.endswith(b"\n")):
                return False
            with open(self._helper[1], "rb", closefd=False) as pipe:
                packed = marshal.loads(pipe.read())
        except (EOFError, ValueError):
            return False
        finally:
            self.close()
        self._spool.extend_packed(*packed)
        self._reader.values.skip_lines(self._theirs.count(b"\n"))
        return True
