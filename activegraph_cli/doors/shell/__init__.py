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
    functions = [f'ag_{name.replace("-", "_")}() {{ _ag_call {name} "$@"; }}' for name in MODULES]
    return Text("\n".join([shared, f"_ag_program=({program})", f"_ag_keys=({' '.join(PROVIDER_KEYS)})", *functions]))
