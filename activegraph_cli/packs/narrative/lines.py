"""Batch lines."""

from typing import Any

Record = dict[str, Any]


def event(type: str, **payload: object) -> Record:
    return {"type": type, "payload": payload}


def created(kind: str, data: Record, name: str | None = None) -> Record:
    return event("object.created", kind=kind, data=data) | ({"as": name} if name else {})


def updated(id: str, **patch: object) -> Record:
    return event("object.updated", id=id, patch=patch)


def removed(id: str) -> Record:
    return event("object.removed", id=id)


def edge(src: str, kind: str, dst: str) -> Record:
    return event("relation.created", src=src, kind=kind, dst=dst)
