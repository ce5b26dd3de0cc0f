"""A command for a message, which the user can paste into a shell."""

from __future__ import annotations

import os
import shlex
from typing import TYPE_CHECKING

from activegraph_cli.redaction import in_text
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session


def command_line(session: Session, name: str, run: Run, *words: str) -> str:
    """Within a script AG_DIR is not the user's own, so there the store is always named."""
    is_found = session.folder == os.path.abspath(session.settings.dir) and not Scope(session).is_in_script_or_body
    folder = [] if is_found else ["--dir", session.folder]
    return in_text(shlex.join(["active-graph", name, *folder, "--run", run.id, *words]), session.settings.secrets)
