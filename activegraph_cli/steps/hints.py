"""A command for a message, which the user can paste into a shell."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING

from activegraph_cli.redaction import in_text
from activegraph_cli.steps.notes import attempts_in_lineage
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MARKER = re.compile(r"\[REDACTED:(\w+)\]")


def command_line(session: Session, name: str, run: Run, *words: str) -> str:
    """One of our commands, for this run. Within a script AG_DIR is not the user's own, so there it names the store."""
    try:
        is_found = not Scope(session).is_in_script_or_body and session.folder == session.unnamed_folder()
    except FileNotFoundError:  # the script has removed the working folder
        is_found = False
    folder = [] if is_found else ["--dir", session.folder]
    return in_text(shlex.join(["active-graph", name, *folder, "--run", run.id, *words]), session.settings.secrets)


def resuming_line(session: Session, run: Run) -> str | None:
    """The command of the lineage's last attempt, for this run. It works from any folder, and leaves the shell there."""
    attempt = next(reversed(attempts_in_lineage(session.log, run)), None)
    if attempt is None:
        return None
    limit = ["--timeout", str(attempt["timeout_s"]).removesuffix(".0")] if "timeout_s" in attempt else []
    words = ["active-graph", "exec", "--dir", session.folder, "--run", run.id, *limit, "--", *attempt["argv"]]
    return f"(cd {_quoted(attempt['folder'])} && {' '.join(map(_quoted, words))})"


def _quoted(word: str) -> str:
    """A word for a shell, which takes a secret from the variable that its marker names."""
    pieces = _MARKER.split(word)
    return "".join(f'"${piece}"' if n % 2 else shlex.quote(piece) for n, piece in enumerate(pieces) if piece) or "''"
