"""The providers' addresses in an agent's `.env` file.

Such a file gives way to variables that are set already, as the gateway's are. So without this, the gateway would send
the agent's key and prompts to the provider's own address, and not to the one that the file names.
"""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING

from activegraph_cli.gateway.upstreams import UNSURE
from activegraph_cli.llm.api import providers
from activegraph_cli.llm.endpoint import first_set

if TYPE_CHECKING:
    from collections.abc import Mapping

_MAX_BYTES = 1 << 20
# The script is among the first words of its command, after any interpreter.
_MAX_WORDS = 8


def with_dotenv(upstreams: dict[str, str], environment: Mapping[str, str], argv: list[str]) -> dict[str, str]:
    """The upstreams, with a URL for each provider whose address only the file gives."""
    if "_URL" not in (text := _nearest_text(argv)) and "_BASE" not in text:
        return upstreams
    from dotenv import dotenv_values

    in_file = {name: value or "" for name, value in dotenv_values(stream=io.StringIO(text)).items()}
    given, found = {**environment, **{name: url for name, url in upstreams.items() if url}}, {}
    for provider in providers():
        variable = first_set(in_file, *provider.url_variables)
        if variable and not first_set(given, *provider.url_variables):
            # Nothing says whether the agent reads the file. So only the file's own key may go to the file's address.
            key = first_set(given, *provider.key_variables)
            found[variable] = in_file[variable] if not key or given[key] == in_file.get(key) else UNSURE
    return upstreams | found


def _nearest_text(argv: list[str]) -> str:
    """Node's dotenv looks in the working folder, and Python's in the script's folder and those above it."""
    folders = [os.path.dirname(os.path.abspath(word)) for word in argv[:_MAX_WORDS] if os.path.isfile(word)]
    folder = folders[-1] if folders else os.getcwd()
    candidates = [".env", os.path.join(folder, ".env")]
    while folder != (folder := os.path.dirname(folder)):
        candidates.append(os.path.join(folder, ".env"))
    for path in filter(os.path.isfile, candidates):
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                if os.fstat(file.fileno()).st_uid in (os.geteuid(), os.stat(".").st_uid):  # not one left in /tmp
                    return file.read(_MAX_BYTES)
        except OSError:
            continue
    return ""
