"""The records for one version of an object, and for one version of an edge."""

from __future__ import annotations

from activegraph_cli.jsontext import quote

OBJECT_COLUMNS = "seq, id, kind, created_by, caused_seq, version, alive_since, base_seq, slack, body"


class Node:
    """The version of an object that the event at `seq` made.

    `alive_since` is the seq of its creation or revival, or 0 if it is removed. `text` is the whole data if `base_seq`
    is `seq`. Otherwise it is the newest of the patches since the whole copy at `base_seq`, and `slack` is how many more
    bytes of patches may follow before a new whole copy is stored.
    """

    __slots__ = ("alive_since", "base_seq", "caused_seq", "created_by", "id", "kind", "seq", "slack", "text", "version")

    def __init__(
        self,
        seq: int,
        id: str,
        kind: str,
        created_by: str,
        caused_seq: int,
        version: int,
        alive_since: int,
        base_seq: int,
        slack: int,
        text: str,
    ) -> None:
        self.seq = seq
        self.id = id
        self.kind = kind
        self.created_by = created_by
        self.caused_seq = caused_seq
        self.version = version
        self.alive_since = alive_since
        self.base_seq = base_seq
        self.slack = slack
        self.text = text

    def json(self, data: str) -> str:
        return (
            f'{{"id":{quote(self.id)},"kind":{quote(self.kind)},"data":{data},"created_by":{quote(self.created_by)},'
            f'"caused_seq":{self.caused_seq},"version":{self.version}}}'
        )


class Edge:
    """The version of an edge that the event at `seq` made. `alive` is 0 if that event removed it."""

    __slots__ = ("alive", "data", "dst", "kind", "seq", "src")

    def __init__(self, seq: int, src: str, kind: str, dst: str, alive: int, data: str | None) -> None:
        self.seq = seq
        self.src = src
        self.kind = kind
        self.dst = dst
        self.alive = alive
        self.data = data

    def json(self) -> str:
        data = "" if self.data is None else f',"data":{self.data}'
        return (
            f'{{"src":{quote(self.src)},"kind":{quote(self.kind)},"dst":{quote(self.dst)},'
            f'"caused_seq":{self.seq}{data}}}'
        )
