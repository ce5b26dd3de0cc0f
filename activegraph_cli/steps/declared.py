"""The names of the functions that a Python script has made steps, which it notes beside its attempt's database.

The log shows that a tool is a step only once it has been called. By these names a resume knows so beforehand.
"""

from __future__ import annotations

import os

from activegraph_cli.db.layout import DECLARED_SUFFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def declare(environment: Mapping[str, str], name: str) -> None:
    from activegraph_cli.write.scope import attempt_path_around

    path = attempt_path_around(environment)
    if path and os.path.exists(path):
        with open(path + DECLARED_SUFFIX, "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{name}\n")


def declared_in(attempt_path: str) -> list[str]:
    if not os.path.exists(attempt_path + DECLARED_SUFFIX):
        return []
    with open(attempt_path + DECLARED_SUFFIX, encoding="utf-8") as file:
        return file.read().splitlines()
