"""The program's entry point: it parses argv, runs the command, prints the result and gives the exit status."""

from __future__ import annotations

import gc
import os
import sys

from activegraph_cli.commands.declare import Exit, Handover, Text
from activegraph_cli.doors.cli.argv import CommandLine, as_text
from activegraph_cli.doors.cli.streams import Streams
from activegraph_cli.doors.failures import explained
from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.session import Session

try:
    import _signal  # type: ignore[import-not-found]  # `signal` imports enum, which costs start-up time
except ImportError:
    import signal as _signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn

    from activegraph_cli.commands.declare import Command, Param, Result
    from activegraph_cli.doors.sessions import SessionPool

# The Bash port lets a payload be nested as deeply as SQLite does, and reading one takes a frame per level.
_RECURSION_LIMIT = 3000
# Rows are tuples without cycles, and at the default of 700 bulk work spends a tenth of its time looking for some.
_OBJECTS_PER_COLLECTION = 50_000
_NEEDS_NO_SETTINGS = ("help", "version", "shell", "completion")


class Signalled(BaseException):
    """A signal, raised so that transactions roll back and bodies are ended on the way out."""


def _stop(number: int, _: object) -> None:
    raise Signalled(number)


def main() -> NoReturn:
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:  # it was closed, and no file of the store may take its number
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    try:
        for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
            if _signal.getsignal(number) != _signal.SIG_IGN:
                _signal.signal(number, _stop)
        if "_ACTIVE_GRAPH_COMPLETE" in os.environ:
            from activegraph_cli.doors.cli.completion import answer

            os._exit(answer())
        status = run(sys.argv[1:], os.environ, Streams())
    except Signalled as stopped:
        status = 128 + stopped.args[0]
        _signal.signal(stopped.args[0], _signal.SIG_DFL)
        os.kill(os.getpid(), stopped.args[0])
    # All is written and closed, and tearing the interpreter down would take a tenth of an emit.
    os._exit(status)


def run(argv: list[str], environment: Mapping[str, str], streams: Streams, pool: SessionPool | None = None) -> int:
    line, session = CommandLine(), None
    try:
        try:
            command = line.read(argv)
        finally:
            streams.json = line.json
        session = (pool.take if pool else Session)(
            {} if command.name in _NEEDS_NO_SETTINGS else environment, streams, line.folder
        )
        given = line.given(command)
        for param in command.params:
            if param.name in given:
                given[param.name] = _resolved(param, given[param.name], session)
        result = command.call(session, given)
        if isinstance(result, Handover):
            result = __import__(f"activegraph_cli.doors.{result.door}", fromlist=["enter"]).enter(
                session, **result.options
            )
        if isinstance(result, Exit):
            return result.status
        _show(command, result, streams)
    except BrokenPipeError:
        return 0
    except Exception as cause:
        error = explained(cause, session)
        return _report(error, cause, line.command, streams, environment.get("AG_DEBUG") == "1")
    finally:
        streams.end_progress()
        if session:
            pool.give_back(session) if pool else session.close()
    return 0


def _resolved(param: Param, given: object, session: Session) -> object:
    if param.kind == "path" or not isinstance(given, (str, list)):
        return given
    if isinstance(given, list):
        return [as_text(word, param.label) for word in given]
    if param.from_file and (given == "-" or given.startswith("@")):
        return session.read_text("./-" if given == "@-" else given.removeprefix("@"), param.name)
    return as_text(given, param.label)


def _show(command: Command, result: Result, streams: Streams) -> None:
    assert not isinstance(result, (Exit, Handover))
    if isinstance(result, Text):
        streams.print_text(result.pieces)
        return
    if streams.for_people:
        from activegraph_cli.doors.cli import terminal

        if terminal.draw(command.name, result, streams):
            return
    streams.print_lines([dumps(result)] if isinstance(result, dict) else result)


def _report(error: Error, cause: Exception, command: Command | None, streams: Streams, debug: bool) -> int:
    if isinstance(error, InvalidError) and "postgres" in error.message:
        from activegraph_cli.redaction import without_url_passwords

        error.message = without_url_passwords(error.message)
    if debug and error is not cause:
        import traceback

        streams.warn("".join(traceback.format_exception(cause)))
    if command and error.result is not None:
        try:  # noqa: SIM105 - importing contextlib costs start-up time
            _show(command, error.result, streams)
        except OSError:
            pass  # the error still counts when nobody reads the findings
    streams.fail(error)
    return error.status
