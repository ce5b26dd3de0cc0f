"""The `setup` command, which installs a shell's completion script as a file. An rc file only gains one last line."""

from __future__ import annotations

import fcntl
import os
import pwd
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from activegraph_cli.commands.setup import SHELLS
from activegraph_cli.doors.cli.completion import script
from activegraph_cli.doors.cli.streams import STDERR, STDIN, printable, write
from activegraph_cli.errors import InvalidError, StorageError, quoted

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.session import Session

_SIGNATURE = b"Made by `active-graph completion"
_MAX_REPLY_BYTES = 1024


class Installation:
    """The files that completion needs for one shell: the script, and the line in the rc file that loads it."""

    def __init__(self, shell: str, environment: Mapping[str, str]) -> None:
        def folder(variable: str, below_home: str) -> Path:
            if os.path.isabs(named := environment.get(variable, "")):
                return Path(named)
            if not os.path.isabs(home := environment.get("HOME", "")):
                raise InvalidError(
                    "HOME does not name a folder", hint=f"`active-graph completion {shell}` prints the script"
                )
            return Path(home, below_home)

        self.text = script(shell).encode()
        self.rc: Path | None = None
        if shell == "fish":
            self.script = folder("XDG_CONFIG_HOME", ".config") / "fish" / "completions" / "active-graph.fish"
        else:
            self.script = folder("XDG_DATA_HOME", ".local/share") / "active-graph" / f"completion.{shell}"
            self.rc = folder("ZDOTDIR" if shell == "zsh" else "HOME", "") / f".{shell}rc"
        path = shlex.quote(str(self.script))
        self.line = f"if [ -r {path} ]; then . {path}; fi  # active-graph completion"

    def pending(self) -> list[Path]:
        """The files that would change."""
        present = _content(self.script)
        if present and _SIGNATURE not in present:
            raise InvalidError(f"{self.script} was not made by active-graph", hint="move it away, and run setup again")
        files = [] if present == self.text else [self.script]
        return [*files, self.rc] if self.rc and not self._is_loaded_by(_content(self.rc)) else files

    def _is_loaded_by(self, rc_text: bytes) -> bool:
        return os.fsencode(self.line) in rc_text

    def write(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path == self.script:
                self._replace_script()
            else:
                self._append_line(path)
        except OSError as cause:
            hint = f"add this line to it yourself: {self.line}" if path == self.rc else None
            raise StorageError(f"cannot write {path}: {cause.strerror}", hint=hint) from None

    def _replace_script(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.script.parent) as scratch:
            new = Path(scratch, "new")
            new.write_bytes(self.text)
            new.replace(self.script)

    def _append_line(self, rc: Path) -> None:
        """Append to the rc file in place, which keeps its mode, owner and links."""
        with open(rc, "a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if self._is_loaded_by(before := file.readall()):
                return
            # After an empty line, so that it never continues one that ends in a backslash.
            gap = b"" if not before else b"\n" if before.endswith(b"\n") else b"\n\n"
            unwritten = gap + os.fsencode(self.line) + b"\n"
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            except BaseException:
                file.truncate(len(before))
                raise


def _content(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise StorageError(f"cannot write {path}: it is not a plain file")
    return path.read_bytes() if path.exists() else b""


def _users_shell(environment: Mapping[str, str]) -> str:
    try:
        shell = os.path.basename(environment.get("SHELL") or pwd.getpwuid(os.geteuid()).pw_shell)
    except KeyError:
        shell = ""
    if shell not in SHELLS:
        raise InvalidError(
            f"there is no completion for the shell {quoted(shell)}", hint="give --shell bash, zsh or fish"
        )
    return shell


def _agrees(session: Session, shell: str, files: list[Path]) -> bool:
    if not os.isatty(STDIN):
        return False
    listed = "".join(f"  {printable(str(file))}\n" for file in files)
    write(STDERR, f"Completion for {shell} writes to:\n{listed}Install it? [y/N] ")
    return session.caller.read(_MAX_REPLY_BYTES).strip().lower() in (b"y", b"yes")


def enter(session: Session, shell: str | None, yes: bool) -> dict[str, object]:
    shell = shell or _users_shell(session.environment)
    installation = Installation(shell, session.environment)
    files = installation.pending()
    names = [str(file) for file in files]
    if files and not (yes or _agrees(session, shell, files)):
        hint = f"`active-graph setup --shell {shell} --yes` installs it"
        return {"shell": shell, "installed": False, "changed": [], "would_change": names, "hint": hint}
    for file in files:
        installation.write(file)
    result: dict[str, object] = {"shell": shell, "installed": True, "changed": names}
    return result | {"hint": "it works in each new shell"} if files else result
