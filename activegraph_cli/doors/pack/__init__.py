"""Where a pack's own code is called: its commands here, and its other functions in `__main__`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.commands.declare import NOTHING, Exit, Text
from activegraph_cli.errors import Error

if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.session import Session


def enter(session: Session, loaded: Loaded, name: str, args: list[str]) -> Result:
    program = loaded.pack.commands[name].program
    if not program.function:
        from activegraph_cli.process.script import Script

        script = Script([*loaded.argv(program, ""), *args], own_group=False, warn=session.warn)
        return Exit(script.run(session.variables | loaded.variables(), stdout=None))
    from activegraph_cli.doors.pack.code import Code, described
    from activegraph_cli.jsontext.native import to_json

    os.environ.update(loaded.variables())
    os.register_at_fork(after_in_child=_leave_signals_to_python)
    code = Code(loaded.pack, session.warn)
    try:
        result = code.function(program.function)(code.context({"args": args}))
        if result is None or isinstance(result, (int, str)):
            return Text(result) if isinstance(result, str) else Exit(result) if result else NOTHING
        lines = [to_json(item, "the result") for item in ([result] if isinstance(result, dict) else result)]
    except SystemExit as stop:  # as argparse ends
        if isinstance(stop.code, str):
            raise Error(stop.code) from None
        return Exit(int(stop.code or 0))
    except (Error, BrokenPipeError) as error:
        if isinstance(error, Error) and not (error.result or {}).get("patch"):
            error.result = None  # an inner command's findings are no output of this one, but a held patch's id is
        raise
    except Exception as cause:
        raise Error(f"{loaded.pack.name} {name}: {described(cause)}") from cause
    finally:
        code.close()
    return Text(lines)


def _leave_signals_to_python() -> None:
    """Undo the command line's handlers in a function's child. A pool ends its workers with TERM."""
    import signal

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if getattr(signal.getsignal(number), "__module__", "").startswith("activegraph_cli."):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
