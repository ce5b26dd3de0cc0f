"""What a command imports."""

import sys

SLOW_IMPORTS = {
    "typer", "rich", "orjson", "dataclasses", "inspect", "typing", "pathlib", "json", "re", "enum", "collections",
    "contextlib", "functools", "datetime", "hashlib", "subprocess",
}  # fmt: skip


def imported(ag, *args):
    process = ag.spawn("-X", "importtime", *args, program=(sys.executable,))
    _, err = process.communicate()
    assert process.returncode == 0, err
    return {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
