"""The three standard streams, as bytes, so that no locale can change what passes through them."""

from __future__ import annotations

import os
import time

from activegraph_cli.caller import Caller
from activegraph_cli.doors.cli import IMPORTED_AT
from activegraph_cli.errors import InvalidError, StorageError
from activegraph_cli.jsontext import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from activegraph_cli.doors.cli.progress import Meter
    from activegraph_cli.errors import Error

STDIN, STDOUT, STDERR = range(3)
_FLUSH_CHARS = 1 << 16
_PROGRESS_AFTER_S = 0.5
_MAX_ANSWER_BYTES = 4096


def is_ready(descriptor: int, writing: bool, timeout_s: float | None) -> bool:
    """Wait until a descriptor can be read, or written, and say whether that happened in time."""
    import select

    from activegraph_cli.process.polling import watching

    poller = watching((descriptor, select.POLLOUT if writing else select.POLLIN))
    return bool(poller.poll(None if timeout_s is None else 1000 * timeout_s))


def write(descriptor: int, text: str | bytes) -> None:
    unwritten = memoryview(text if isinstance(text, bytes) else text.encode(errors="backslashreplace"))
    while unwritten:
        try:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        except BlockingIOError:
            is_ready(descriptor, True, None)


def printable(text: str) -> str:
    """For a terminal: control characters, and those that reorder text, as JSON escapes."""
    if text.isprintable():
        return text
    return "".join(f"\\u{ord(mark):04x}" if _is_control(mark) else mark for mark in text)


def _is_control(mark: str) -> bool:
    return mark < " " or "\x7f" <= mark <= "\x9f" or "\u2028" <= mark <= "\u202e" or "\u2066" <= mark <= "\u2069"


def _with_changes_coloured(line: str) -> str:
    """Removed words in red and added ones in green, where `jsontext.words` has marked them."""
    import re

    return re.sub(
        r"\[-.*?-\]|\{\+.*?\+\}", lambda found: f"\x1b[{31 if found[0][0] == '[' else 32}m{found[0]}\x1b[0m", line
    )


class Streams(Caller):
    """The command line's `Caller`: it reads stdin, prints results on stdout, and warnings and progress on stderr."""

    is_a_process = True

    def __init__(self) -> None:
        self.json = False
        self.output_is_terminal = os.isatty(STDOUT)
        self.errors_are_terminal = os.isatty(STDERR)
        self.environment: Mapping[str, str] = os.environ
        self._meter: Meter | None = None
        self._started = time.monotonic()
        # The time before the import may be a shell's, which went on as this process after taking other steps.
        self._began = max(IMPORTED_AT, self._started - time.process_time())

    @property
    def for_people(self) -> bool:
        return not self.json and self.output_is_terminal

    def read(self, size: int) -> bytes:
        try:
            return os.read(STDIN, size)
        except BlockingIOError:
            is_ready(STDIN, False, None)
            return self.read(size)
        except IsADirectoryError:
            raise InvalidError("standard input is a folder") from None
        except OSError as cause:
            raise StorageError(f"cannot open standard input: {cause.strerror}") from cause

    def input_is_waiting(self, within_s: float = 0) -> bool:
        return is_ready(STDIN, False, within_s)

    def has_own_input(self, is_needed: bool) -> bool:
        from activegraph_cli.process.own_input import OWN, UNSURE, whose_input

        if (whose := whose_input()) == UNSURE and not is_needed:
            self.warn("under this shell, the input may be a loop's, so it is not read; give --stdin, or </dev/null")
        return whose == OWN or (whose == UNSURE and is_needed)

    def ask(self, told: str, question: str) -> str | None:
        import termios

        try:  # a job in the background would be suspended
            if self.json or not self.errors_are_terminal or os.tcgetpgrp(STDIN) != os.getpgrp():
                return None
        except OSError:  # it is no terminal, or not the one that controls this process
            if not os.isatty(STDIN):
                return None
        termios.tcflush(STDIN, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        self.send(STDERR, printable(told) + "\n".join(map(printable, question.split("\n"))))
        line = self.read(_MAX_ANSWER_BYTES)
        return line.decode(errors="replace").removesuffix("\n") if line else None

    def print(self, text: str) -> None:
        self.end_progress()
        self.send(STDOUT, text)

    def send(self, descriptor: int, text: str) -> None:
        write(descriptor, text)

    def write(self, data: bytes) -> None:
        write(STDOUT, data)

    def show(self, text: str) -> None:
        super().show("\n".join(map(printable, text.split("\n"))) if self.output_is_terminal else text)

    def began(self) -> float:
        return self._began

    def print_text(self, pieces: Iterable[str]) -> None:
        gathered, size = [], 0
        try:
            for text in pieces:
                gathered.append("\n".join(map(printable, text.split("\n"))) if self.output_is_terminal else text)
                if (size := size + len(text)) > _FLUSH_CHARS or self.output_is_terminal:
                    full, gathered, size = gathered, [], 0
                    self._flush(full)
        finally:
            if gathered:
                self._flush(gathered)

    def print_lines(self, lines: Iterable[str]) -> None:
        """Print lines in blocks. An empty line prints nothing: it flushes, or notices that the reader has gone."""
        gathered: list[str] = []
        size = 0
        try:
            for line in map(printable, lines) if self.output_is_terminal else lines:
                if line:
                    gathered.append(line)
                    if (size := size + len(line)) < _FLUSH_CHARS:
                        continue
                full, gathered, size = gathered, [], 0
                self._flush(full)
        finally:
            if gathered:
                self._flush(gathered)

    def _flush(self, lines: list[str]) -> None:
        if lines:
            self.print("\n".join(lines) + "\n")
            return
        from activegraph_cli.process.polling import has_no_reader

        if has_no_reader(STDOUT):
            raise BrokenPipeError

    def progress(self, done: int, total: int | None = None) -> None:
        if not self.errors_are_terminal or self.json or os.isatty(STDIN) and total is None:  # noqa: RUF021
            return
        if self._meter is None and time.monotonic() - self._started > _PROGRESS_AFTER_S:
            from activegraph_cli.doors.cli.progress import Meter

            self._meter = Meter()
        if self._meter:
            self._meter.show(done, total)

    def end_progress(self) -> None:
        if self._meter:
            self._meter.stop()
            self._meter, self._started = None, time.monotonic()

    def warn(self, message: str) -> None:
        self._tell({"warning": message}, "Warning", 33, message)

    def fail(self, error: Error) -> None:
        self._tell({"error": error.described()}, "Error", 31, error.message, error.hint)

    def _tell(self, as_json: object, label: str, colour: int, message: str, hint: str | None = None) -> None:
        self.end_progress()
        if self.json or not self.errors_are_terminal:
            lines = [printable(dumps(as_json))]
        else:
            plain = self.environment.get("NO_COLOR") or self.environment.get("TERM") == "dumb"
            shown = f"{label}:" if plain else f"\x1b[1;{colour}m{label}:\x1b[0m"
            lines = [f"{shown} {printable(' '.join(message.splitlines()))}{'' if message[-1:] in '.?!' else '.'}"]
            if not plain and ("[-" in message or "{+" in message):
                lines[0] = _with_changes_coloured(lines[0])
            lines += [f"  {printable(line)}" for line in (hint or "").splitlines()]
        try:  # noqa: SIM105 - importing contextlib costs start-up time
            self.send(STDERR, "\n".join(lines) + "\n")
        except OSError:
            pass  # there is nowhere left to say so
