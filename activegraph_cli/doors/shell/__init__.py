"""The shell library: bash functions, and the resident process that serves them."""

from __future__ import annotations

import os

from activegraph_cli.commands import MODULES
from activegraph_cli.commands.declare import Text
from activegraph_cli.process.self_argv import own_argv
from activegraph_cli.redaction.variables import PROVIDER_KEYS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def enter(session: Session) -> Result:
    with open(os.path.join(os.path.dirname(__file__), "library.bash"), encoding="utf-8") as library:
        shared = library.read()
    program = " ".join("'" + word.replace("'", "'\\''") + "'" for word in own_argv())
    # `llm` knows that piped text is its own by a shell that has read nothing, not even a ticket.
    ways = dict.fromkeys(MODULES, "_ag_call") | {"llm": "_ag_direct"}
    functions = [f'ag_{name.replace("-", "_")}() {{ {way} {name} "$@"; }}' for name, way in ways.items()]
    return Text("\n".join([shared, f"_ag_program=({program})", f"_ag_keys=({' '.join(PROVIDER_KEYS)})", *functions]))
