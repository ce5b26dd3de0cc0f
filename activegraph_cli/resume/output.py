"""What a script prints: passing it on while keeping a copy, noting that with its run, and reading it back."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError
from activegraph_cli.jsontext.binary import as_field, from_field
from activegraph_cli.process.output_relay import OutputRelay, write_all
from activegraph_cli.process.pipes import GRACE_S, STDERR, STDOUT
from activegraph_cli.redaction import in_stream, names_among
from activegraph_cli.steps.notes import changing_notes, notes_of
from activegraph_cli.userfiles import dotenv

if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO

    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session
    from activegraph_cli.steps.notes import Notes

# Up to this size it is held in memory, and is part of the notes. It must fit a line of a recording, with its escapes.
_SHORT_BYTES = 1 << 20
# What the notes have in its place: `check --ignore stdout` left it out, or `exec` could not keep it.
IGNORED, NOT_KEPT = {"ignored": True}, {"kept": False}


class ScriptOutput(OutputRelay):
    """Within `with`, what is written to `descriptor` is kept, and goes on to `target` unless that is None.

    `fault` is the error with which the target refused it, if any. `earlier` has gone to the same target, so as long as
    this is the same it is not passed on twice.
    """

    # As with `exec > >(tee log)`, the last of it may come from a child that outlives the script.
    linger_s = GRACE_S

    def __init__(self, session: Session, target: int | None, earlier: ScriptOutput | None = None) -> None:
        super().__init__(target, self._add)
        self.fault: OSError | None = None
        self.secrets = session.settings.secrets
        self._session = session
        self._size = 0
        self._short = bytearray()
        self._file: IO[bytes] | None = None
        self._is_whole = True
        self._earlier = earlier._kept() if earlier else iter(())
        self._expected = b""

    def pieces(self, found: set[str] | None = None) -> Iterator[bytes]:
        """What has been kept, without secrets."""
        return in_stream(self._kept(), self.secrets, found)

    def note_on(self, run: Run) -> None:
        """Keep it with a run whose script has come to its end."""
        session, described = self._session, dict[str, object](NOT_KEPT)
        found = set[str]()
        if self._is_whole and not self._file:
            described = as_field("text", b"".join(self.pieces(found)))
        elif self._is_whole and session.log.runs.status(run) == "live":
            from activegraph_cli.write.run_writer import RunWriter

            described = {"value": session.values(run).put(self.pieces(found), RunWriter(session, run).write_values)}
        with changing_notes(session, run) as notes:
            notes.stdout = described | ({"redacted": names} if (names := names_among(found)) else {})

    def _pass(self, chunk: bytes) -> bool:
        try:
            if self._target is not None and not self.fault:
                write_all(self._target, self._unless_repeated(chunk))
        except BrokenPipeError:  # the script is to learn of it, as it would without us
            self._is_whole = False
            return False
        except OSError as cause:
            self.fault = cause
        return True

    def _unless_repeated(self, chunk: bytes) -> bytes:
        while len(self._expected) < len(chunk) and (more := next(self._earlier, b"")):
            self._expected += more
        if chunk.startswith(expected := self._expected[: len(chunk)]):
            self._expected = self._expected[len(chunk) :]
            return chunk[len(expected) :]
        self._earlier, self._expected = iter(()), b""
        return chunk

    def _add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._is_whole &= self._size <= max(self._session.settings.max_value, _SHORT_BYTES)
        if self._size <= _SHORT_BYTES:
            self._short += chunk
        elif self._is_whole:
            import tempfile

            try:
                self._file = self._file or tempfile.TemporaryFile(dir=self._session.folder)  # noqa: SIM115
                self._file.write(chunk)
                self._file.flush()
            except OSError:
                self._is_whole = False

    def _kept(self) -> Iterator[bytes]:
        yield bytes(self._short)
        offset = 0
        while self._file and (piece := os.pread(self._file.fileno(), _SHORT_BYTES, offset)):
            offset += len(piece)
            yield piece


def print_again(session: Session, run: Run, argv: list[str]) -> None:
    """Print what the script of a run that is done has printed."""
    from activegraph_cli.redaction.markers import Restorer

    notes = notes_of(session.log, run)
    pieces, names = recorded_output(session, run, notes), notes.stdout.get("redacted")
    environment = dotenv.with_secrets(session.environment, dotenv.path_for(argv)) if names else session.environment
    restorer = Restorer(environment, set(map(str, names)) if isinstance(names, list) else ())
    mode = os.fstat(STDOUT).st_mode
    if pieces is None and (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)) and not os.path.sameopenfile(STDOUT, STDERR):
        session.warn(f"run {run.id} is done, and what its script printed was not kept, as when it goes to a terminal")
    for piece in restorer.stream(pieces or ()):
        session.caller.write(piece)
    if restorer.lost and not session.settings.send_markers:
        raise DivergedError(
            f"run {run.id} is done, but its output has a marker in the place of the secret {restorer.lost[0]}",
            hint="set that variable, or AG_SEND_MARKERS=1 to take the output as it is",
        )


def recorded_output(session: Session, run: Run, notes: Notes) -> Iterator[bytes] | None:
    """What the run's script printed in the attempt that came to its end, or None if that was not kept."""
    if "value" in notes.stdout:
        from activegraph_cli.log.values import chunks_of

        return session.values(run).read(chunks_of(notes.stdout["value"]))
    if notes.stdout.keys() & ("text", "text_base64"):
        return iter([from_field("text", notes.stdout)])
    return None
