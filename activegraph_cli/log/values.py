"""Values: parts of calls that are stored apart from their payloads, each once in a lineage.

A value is a `value.stored` event with the idem key `value:NAME`, by which it is found. It is a chunk of bytes, or a
list node, which holds a list's last items and refers to the list of those before them. A payload refers to values by

    {"$chunks":[NAME,...],"size":BYTES}     bytes, or a string
    {"$json":[NAME,...]}                    any JSON value, as its text
    {"$list":NAME}                          a list

Reading or writing bytes holds only a few chunks in memory.
"""

from __future__ import annotations

import hashlib
import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import DamagedError, InvalidError
from activegraph_cli.jsontext import Pairs, dumps, fields_in, items, member_texts
from activegraph_cli.jsontext.binary import as_field, from_field
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import VALUE

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from activegraph_cli.log.interface import Log, Writer
    from activegraph_cli.log.model import Run

CHUNK_BYTES = 512 << 10
MAX_NODE_CHARS = 256 << 10
# A row that is longer than a quarter of a segment's page takes a whole page more. So a short value is cut to fit.
_SHORT_BYTES, _ROW_BYTES = 7000, 1700
_KEY_PREFIX = "value:"
_NAME_CHARS = 32
# A list is looked for among this many of its longest beginnings.
_MAX_NEW_ITEMS = 512
# Inside a string the quotes would be escaped, so this finds only real members.
_REFERENCE = re.compile(r'\{"\$(?:chunks|json)":\[([0-9a-f",]*)\]|\{"\$list":"([0-9a-f]+)"')


def chunked(pieces: Iterable[bytes], most: int = CHUNK_BYTES) -> Iterator[bytes]:
    """The same bytes, cut at places that depend on nothing else, and that are not within a UTF-8 character."""
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) > most:
            end = next((end for end in range(most, most - 4, -1) if held[end] >> 6 != 2), most)
            yield bytes(held[:end])
            del held[:end]
    if held:
        yield bytes(held)


def name_of(chunk: bytes) -> str:
    return hashlib.sha256(chunk).hexdigest()[:_NAME_CHARS]


def _longer_list(name: str, item: str) -> str:
    """The name of a list with one more item. It is made by another hash than a chunk's, so the two never meet."""
    return hashlib.blake2s(f"{name} {item}".encode(errors="surrogatepass")).hexdigest()[:_NAME_CHARS]


def _references_in(payload: str) -> Iterator[tuple[str, bool]]:
    """Each name to which a payload refers, and whether it is that of a list."""
    for chunks, list_name in _REFERENCE.findall(payload):
        yield from [(list_name, True)] if list_name else ((name, False) for name in re.findall(r"\w+", chunks))


def chunks_of(reference: object) -> list[str]:
    """The chunks of one parsed reference."""
    names = reference[0][1] if isinstance(reference, Pairs) and reference else None
    return list(map(str, names)) if isinstance(names, list) else []


def _chunk_in(payload: str) -> bytes:
    try:
        return from_field("data", fields_in(payload))
    except ValueError:
        return b""


def _node_in(payload: str) -> tuple[str, list[str], str]:
    """The name of the list that a node goes on from, the node's items, and the name of the list with those."""
    fields = member_texts(payload)
    before = next((other for other, _ in _references_in(fields.get("before", ""))), "")
    texts, reached = items(fields["items"]) if fields.get("items", "")[:1] == "[" else [], before
    for text in texts:
        reached = _longer_list(reached, text)
    return before, texts, reached


def fits_its_name(idem: str | None, payload: bytes) -> bool:
    """Whether the event of a value holds what its key names."""
    if not (idem and idem.startswith(_KEY_PREFIX)):
        return True
    text = payload.decode(errors="replace")
    try:
        name = name_of(_chunk_in(text)) if text.startswith('{"data') else _node_in(text)[2]
    except ValueError:
        return False
    return idem == _KEY_PREFIX + name


class Values:
    """The values of one run's lineage, and those that have been added here and may not be stored yet."""

    def __init__(self, log: Log, run: Run, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._log = log
        self._run = run
        self._stored: Writer | None = None
        self._added_chunks: dict[str, bytes] = {}
        self._added_nodes: dict[str, str] = {}

    def put(self, pieces: Iterable[bytes], write: Callable[[list[Draft]], object]) -> dict[str, object]:
        """Give `write` each chunk that the lineage lacks, and return the reference."""
        names, size = [], 0
        for chunk in chunked(pieces):
            names.append(name := name_of(chunk))
            size += len(chunk)
            if not self._seq_of(name):
                write([Draft(VALUE, dumps(as_field("data", chunk)), idem=_KEY_PREFIX + name)])
        return {"$chunks": names, "size": size}

    def add_bytes(self, data: bytes) -> list[str]:
        """Returns the names of its chunks."""
        most = _ROW_BYTES if len(data) < _SHORT_BYTES else CHUNK_BYTES
        chunks = [(name_of(chunk), chunk) for chunk in (chunked([data], most) if len(data) > most else [data])]
        self._added_chunks.update(chunks)
        return [name for name, _ in chunks]

    def add_list(self, texts: list[str], before: str = "") -> str:
        """Add a list: the items of the stored list `before`, if any, and then these. Returns its name.

        That name depends on its items alone. Its nodes hold only what follows the longest beginning that is known.
        """
        names = [before]
        for text in texts:
            names.append(_longer_list(names[-1], text))
        longest = range(len(texts), max(len(texts) - _MAX_NEW_ITEMS, 0), -1)
        start = next((n for n in longest if self.has(names[n])), 0)
        return self.extend_list(names[start], texts[start:])

    def extend_list(self, name: str, texts: list[str]) -> str:
        """Add the list that has these items after those of `name`, which is empty for none. Returns its name."""
        most = _ROW_BYTES if sum(map(len, texts)) < _SHORT_BYTES else MAX_NODE_CHARS
        known, start, size = name, 0, 0
        for end, text in enumerate(texts, 1):
            name, size = _longer_list(name, text), size + len(text)
            if end == len(texts) or size + len(texts[end]) > most:
                before = f'"before":{{"$list":"{known}"}},' if known else ""
                self._added_nodes[name] = f'{{{before}"items":[{",".join(texts[start:end])}]}}'
                known, start, size = name, end, 0
        return name

    def read(self, names: Iterable[str]) -> Iterator[bytes]:
        size = 0
        for name in names:
            chunk = self._added_chunks.get(name) or _chunk_in(self._payload_of(name))
            if name_of(chunk) != name:
                raise self._damaged(name)
            self.require_room(size := size + len(chunk))
            yield chunk

    def node(self, name: str) -> tuple[str, list[str]]:
        """The name of the list that a node goes on from, which is empty if there is none, and the node's items."""
        before, texts, reached = _node_in(self._payload_of(name))
        if reached != name or not texts:
            raise self._damaged(name)
        return before, texts

    def require_room(self, size: int) -> None:
        """A few references can stand for any amount, and a recording is not trusted."""
        if size > self.max_bytes:
            raise InvalidError(f"a recorded value is over {self.max_bytes} bytes", hint="AG_MAX_VALUE sets the limit")

    def lacking(self, payload: str, source: Values | None = None) -> Iterator[Draft]:
        """The values that a payload needs and the lineage lacks, each after those to which it refers."""
        source, seen = source or self, set()
        pending = list[tuple[str, bool] | Draft](_references_in(payload))[::-1]
        while pending:
            if isinstance(wanted := pending.pop(), Draft):
                yield wanted
            elif wanted[0] not in seen and not self._seq_of(wanted[0]) and source.has(wanted[0]):
                seen.add(wanted[0])
                pending.append(draft := Draft(VALUE, source._payload_of(wanted[0]), idem=_KEY_PREFIX + wanted[0]))
                pending += [*_references_in(draft.payload)][::-1] if wanted[1] else []

    def keys_used_by(self, payloads: Iterable[str]) -> set[str]:
        """The idem keys of all values that these payloads need."""
        used, pending = set(), [reference for payload in payloads for reference in _references_in(payload)]
        while pending:
            name, is_list = pending.pop()
            if name not in used:
                used.add(name)
                pending += _references_in(self._payload_of(name)) if is_list and self._seq_of(name) else ()
        return {_KEY_PREFIX + name for name in used}

    def has(self, name: str) -> bool:
        """Whether a value is in the lineage, or has been added here."""
        return name in self._added_chunks or name in self._added_nodes or bool(self._seq_of(name))

    def _payload_of(self, name: str) -> str:
        if name in self._added_chunks:
            return dumps(as_field("data", self._added_chunks[name]))
        if name in self._added_nodes:
            return self._added_nodes[name]
        if not (seq := self._seq_of(name)):
            raise DamagedError(f"run {self._run.id} lacks the value {name[:12]}")
        return self._log.events.at(self._run, seq).payload

    def _damaged(self, name: str) -> DamagedError:
        return DamagedError(f"the value {name[:12]} of run {self._run.id} is damaged")

    def _seq_of(self, name: str) -> int | None:
        self._stored = self._stored or self._log.preview(self._run)
        return self._stored.seq_of_idem(_KEY_PREFIX + name, True)


class NewValues(Values):
    """The values of a run that is being put together, and is in no store yet."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._added_chunks, self._added_nodes = {}, {}
        self._given: set[str] = set()

    def take(self, payload: str) -> list[Draft]:
        """The values that a payload needs, less those that have been taken before."""
        drafts = list(self.lacking(payload))
        self._given.update((draft.idem or "").removeprefix(_KEY_PREFIX) for draft in drafts)
        self._added_chunks.clear()
        self._added_nodes.clear()
        return drafts

    def _seq_of(self, name: str) -> int | None:
        return int(name in self._given)
