"""The model's tools. Exit 1 and 2 are for the model to see, and any other ends the firing."""

import os
import re
import subprocess
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from activegraph_cli import Context, Error, InvalidError, UnauthorizedError

from .worktree import Worktree, environment, git

Record = dict[str, Any]

NO_TEST = "no test command has been given in this store; `active-graph pack-load coder --set test=COMMAND` gives one"
_MAX_LINES = 400
_MAX_LINE_CHARS = 1000
_MAX_FILE_BYTES = 5 << 20
_MAX_OUTPUT_BYTES = 20_000
# The model's code runs in the tests, and needs neither the run nor the providers' keys.
_WITHHELD = re.compile(r"AG_.*|OPENAI_API_KEY|ANTHROPIC_(API_KEY|AUTH_TOKEN)")


def _in_worktree(tool: Callable[[Worktree, Record], str]) -> Callable[[Context], str]:
    @wraps(tool)
    def run(context: Context) -> str:
        given = context["input"] | {"test": context.settings["test"]}
        with Worktree(context, given.get("fix", ""), given.get("snapshot", "")).checked_out() as worktree:
            try:
                return tool(worktree, given)
            except OSError as cause:
                raise InvalidError(f"{given.get('path', 'it')}: {cause.strerror}") from None

    return run


@_in_worktree
def list_files(worktree: Worktree, given: Record) -> str:
    return _first(git(worktree.root, "ls-files", "--", str(worktree.path(given.get("path", ".")))).splitlines())


@_in_worktree
def read_file(worktree: Worktree, given: Record) -> str:
    start = int(given.get("start", 1))
    lines = _text(worktree.path(given["path"])).split("\n")[start - 1 :]
    text = "\n".join(lines[:_MAX_LINES]).replace("\r\n", "\n").encode(errors="replace").decode()
    more = f"\n[There is more from line {start + _MAX_LINES} on.]" if any(lines[_MAX_LINES:]) else ""
    return f"{given['path']}, from line {start}:\n{text[: _MAX_LINES * _MAX_LINE_CHARS]}{more}"


@_in_worktree
def search_files(worktree: Worktree, given: Record) -> str:
    below = str(worktree.path(given.get("path", ".")))
    found = git(
        worktree.root, "grep", "-nIE", "--no-color", "-f", "-", "--", below, stdin=given["pattern"], may_fail=True
    )
    return _first(found.splitlines()) if found else "No line matches, or the pattern is not valid."


@_in_worktree
def edit_file(worktree: Worktree, given: Record) -> str:
    path, old, new = worktree.path(given["path"], to_change=True), given["old"], given["new"]
    if "\r\n" in (text := _text(path)) and "\r" not in old + new:  # read_file does not show those
        old, new = (part.replace("\n", "\r\n") for part in (old, new))
    if (count := text.count(old)) != 1:
        raise InvalidError(f"the old text is in {given['path']} {count} times, and must be there once")
    return _written(worktree, path, text.replace(old, new))


@_in_worktree
def write_file(worktree: Worktree, given: Record) -> str:
    return _written(worktree, worktree.path(given["path"], to_change=True), given["content"])


@_in_worktree
def delete_file(worktree: Worktree, given: Record) -> str:
    named = Path(given["path"])  # a link goes itself, and not its target
    worktree.path(given["path"], to_change=True)
    (worktree.path(str(named.parent)) / named.name).unlink()
    worktree.save()
    return worktree.with_snapshot("Deleted.")


@_in_worktree
def run_tests(worktree: Worktree, given: Record) -> str:
    if not given["test"].strip():
        raise UnauthorizedError(NO_TEST)
    if touched := [name for name in worktree.changed_files() if worktree.is_read_only(name)]:
        raise InvalidError(f"{touched[0]} is read-only and has been changed, so the tests were not run")
    return _reported(worktree, *_run(worktree, given["test"]))


@_in_worktree
def run_command(worktree: Worktree, given: Record) -> str:
    outcome = _run(worktree, given["command"])
    worktree.save()
    return _reported(worktree, *outcome)


def _text(path: Path) -> str:
    if path.exists() and not (path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES):
        raise InvalidError(f"{path.name} is no file, or is over {_MAX_FILE_BYTES >> 20} MiB")
    if b"\0" in (data := path.read_bytes()):
        raise InvalidError(f"{path.name} is not text")
    return data.decode(errors="surrogateescape")


def _written(worktree: Worktree, path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="surrogateescape"))
    worktree.save(path)
    return worktree.with_snapshot("Written.")


def _first(lines: list[str]) -> str:
    more = [f"[{len(lines) - _MAX_LINES} more lines are left out.]"] * (len(lines) > _MAX_LINES)
    return "\n".join([*(line[:_MAX_LINE_CHARS] for line in lines[:_MAX_LINES]), *more]) or "There is no such file."


def _run(worktree: Worktree, command: str) -> tuple[int, str]:
    """The exit status, and the end of stdout and stderr."""
    variables = {name: value for name, value in environment().items() if not _WITHHELD.fullmatch(name)}
    # Python takes its cache for current if an edit keeps the file's size and comes within the same second.
    variables |= {"PYTHONDONTWRITEBYTECODE": "1", "PWD": str(worktree.root)}
    # With an editable install, Python would import the user's own checkout, and test that.
    sources = sorted(path for depth in range(3) for path in worktree.root.glob("*/" * depth + "src") if path.is_dir())
    paths = [
        *(path for path in sources if not (path / "__init__.py").exists()),
        worktree.root,
        variables.get("PYTHONPATH"),
    ]
    variables["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    with TemporaryFile() as output:  # a pipe would be kept open by a server that the command leaves running
        argv, stdin = ["sh", "-c", command.replace("\0", "")], subprocess.DEVNULL
        status = subprocess.call(argv, stdin=stdin, stdout=output, stderr=output, cwd=worktree.root, env=variables)
        skipped = output.seek(max(output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES, 0))
        text = output.read(_MAX_OUTPUT_BYTES).decode(errors="replace").replace(f"{worktree.root}/", "")
    return status, f"[{skipped} bytes are left out.]\n" * bool(skipped) + text.rstrip()


def _reported(worktree: Worktree, status: int, output: str) -> str:
    report = worktree.with_snapshot(f"exit status {status}\n{output}".rstrip())
    if status:
        raise Error(report)
    return report
