"""Starting this same program again."""

import sys


def own_argv() -> list[str]:
    # With -P, a folder named like a module in the working directory is not imported.
    return [sys.executable, "-P", "-m", "activegraph_cli"]


def pack_runner_argv() -> list[str]:
    return [*own_argv()[:-1], "activegraph_cli.doors.pack"]
