"""A command for a message, which the user can paste into a shell."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING

from activegraph_cli.redaction import in_text
from activegraph_cli.redaction.shapes import is_digest_name
from activegraph_cli.steps.notes import attempts_in_lineage
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MARKER = re.compile(r"\[REDACTED:([\w.:-]+)\]")


def command_line(session: Session, name: str, run: Run, *words: str) -> str:
    """One of our commands, for this run. Within a script AG_DIR is not the user's own, so there it names the store."""
    try:
        is_found = not Scope(session).is_in_script_or_body and session.folder == session.unnamed_folder()
    except FileNotFoundError:  # the script has removed the working folder
        is_found = False
    folder = [] if is_found else ["--dir", session.folder]
    return " ".join(_given(word, session) for word in ("active-graph", name, *folder, "--run", run.id, *words))


def resuming_line(session: Session, run: Run, *options: str) -> str | None:
    """The command of the lineage's last attempt, for this run. It works from any folder, and leaves the shell there."""
    attempt = next(reversed(attempts_in_lineage(session.log, run)), None)
    if attempt is None:
        return None
    limit = ["--timeout", str(attempt["timeout_s"]).removesuffix(".0")] if "timeout_s" in attempt else []
    words = ["active-graph", "exec", "--dir", session.folder, "--run", run.id, *limit, *options, "--"]
    line = " ".join(_quoted(word, session) for word in (*words, *attempt["argv"]))
    # That finds its folder by itself, even if the old one is gone.
    return line if "--own-folder" in options else f"(cd {_quoted(attempt['folder'], session)} && {line})"


def _given(word: str, session: Session) -> str:
    """A word of today's command line for a shell, without its secrets."""
    if (redacted := in_text(word, session.settings.secrets)) == word:
        return shlex.quote(word)
    holders = (name for name, value in session.environment.items() if value == word and name.isidentifier())
    return f'"${name}"' if (name := min(holders, default="")) else _quoted(redacted, session)


def _quoted(word: str, session: Session) -> str:
    """A word for a shell, which takes a secret from the variable that its marker names."""
    pieces = enumerate(_MARKER.split(word))
    return "".join(_variable(piece, session) if n % 2 else shlex.quote(piece) for n, piece in pieces if piece) or "''"


def _variable(name: str, session: Session) -> str:
    """Where no variable is just that secret, the shell refuses the command until the user has set one."""
    if name.isidentifier() and not is_digest_name(name) and "://" not in session.environment.get(name, ""):
        return f'"${name}"'
    variable = name if is_digest_name(name) else "SECRET_OF_" + re.sub(r"\W", "_", name)
    return f'"${{{variable}:?}}"'
