"""Twelve hex digits that identify the code, recorded on every run."""

import os

STAMP_FILE = "build.stamp"


def build_id() -> str:
    """A wheel carries the stamp, which spares each `run-start` from reading all the sources."""
    package = os.path.dirname(__file__)
    try:
        with open(os.path.join(package, STAMP_FILE), "rb") as stamp:
            return stamp.read().decode()
    except FileNotFoundError:
        return hash_sources(package)


def hash_sources(package: str) -> str:
    import hashlib

    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(package)):
        for name in sorted(names):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb") as source:
                    digest.update(name.encode() + b"\0" + source.read())
    return digest.hexdigest()[:12]
