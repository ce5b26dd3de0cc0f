"""An agent's `.env` file. The agent loads it only once it runs, so `exec` and the gateway lack its variables."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING

from activegraph_cli.process.script import files_named_in
from activegraph_cli.redaction.variables import secrets_in

if TYPE_CHECKING:
    from collections.abc import Mapping

_MAX_CHARS = 1 << 20


def path_for(argv: list[str]) -> str:
    """That of a command's file, or nothing. Node looks in the working folder, and Python from the script's up."""
    try:
        here = os.getcwd()
        owners, scripts = (os.geteuid(), os.stat(here).st_uid), files_named_in(argv)
        folders = [here, os.path.dirname(os.path.abspath(scripts[-1])) if scripts else here]
        while (above := os.path.dirname(folders[-1])) != folders[-1]:
            folders.append(above)
        paths = filter(os.path.isfile, (os.path.join(folder, ".env") for folder in folders))
        return next((path for path in paths if os.stat(path).st_uid in owners), "")  # not one left in /tmp
    except OSError:
        return ""


def variables_in(path: str) -> dict[str, str]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_CHARS)
    except OSError:  # then the agent cannot read it either
        return {}
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value}


def with_secrets(environment: Mapping[str, str], path: str | None = None) -> dict[str, str]:
    """An environment with the file's secrets, for a process that redacts. By default AG_DOTENV names the file."""
    found = dict(environment)
    in_file = variables_in(path or environment.get("AG_DOTENV", ""))
    listed = {"AG_REDACT": environment.get("AG_REDACT", "")}
    for name in {name.partition(".")[0] for name in secrets_in(in_file | listed)} & in_file.keys():
        if found.setdefault(name, in_file[name]) != in_file[name]:
            found[f"DOTENV_{name}"] = in_file[name]
    return found
