"""Checking a lineage against its own hashes, checksums, numbering and causes."""

from __future__ import annotations

from activegraph_cli.errors import damaged_event
from activegraph_cli.hashing import sha3
from activegraph_cli.log import marks
from activegraph_cli.log.checksum import checked_ctx
from activegraph_cli.log.model import CHAIN_START, END, LABEL_FIELDS, REQUESTS, VALUE
from activegraph_cli.log.values import fits_its_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Run

    Links = tuple[bytes, ...]
    # A seq, and a key of FAULTS.
    Fault = tuple[int, str]

_CALL_MARK = f'"{marks.CALL}":'.encode()
_STEP_ID_CHARS = 32
FAULTS = {
    "gap": "is missing",
    "blob": "has lost its payload",
    "hash": "does not match its hash",
    "cause": "names a cause that is not before it",
    "ctx": "does not match the checksum of its ctx",
    "mark": "is a step's request that has lost its mark",
    "value": "is a value that does not match its name",
    "chain": "breaks the hash chain, or has none",
    "index": "is not as the store's indexes list it",
    "digest": "and the events before it do not match the digest",
}


def writer_of(log: Log, run_id: str, seq: int) -> Run:
    """The run, or its nearest ancestor, that has a seq among its own. Reading whole lineages would be quadratic."""
    while (run := log.runs.get(run_id, alone=True)).own.after >= seq:
        run_id = log.runs.summary(run)["parent"]
    return run


def require_intact(log: Log, run: Run, after: int = 0, until: int = END) -> None:
    """Raise DamagedError unless these events of a lineage are as they were written, and look-ups will find them."""
    seeds = (log.events.at(run, after).chain or CHAIN_START, CHAIN_START) if after else (CHAIN_START,)
    # A value's name is checked when it is served. Hashing all large values a second time here would add nothing.
    fault = first_fault(log, run, lambda *_: None, "optional", after, seeds, until, rehash_values=False)
    if fault := fault or index_fault(log, run, after, until):
        raise damaged_event(run.id, fault[0], FAULTS[fault[1]])


def index_fault(log: Log, run: Run, after: int = 0, until: int = END) -> Fault | None:
    seq = log.events.first_misindexed(run, after, until)
    return None if seq is None else (seq, "index")


def first_fault(
    log: Log,
    run: Run,
    progress: Callable[[int, int], None],
    chain: str,
    after: int = 0,
    seeds: Links = (CHAIN_START,),
    until: int = END,
    rehash_values: bool = True,
) -> Fault | None:
    """The first fault past `after`, where the chain goes on from one of `seeds`.

    `chain` is "required" or "optional". A broken chain is reported only if nothing else is wrong, since other faults
    break it too. Without `rehash_values`, a value is held to its name only if no other hash covers it.
    """
    last_seq, links, broken_link = after, seeds, None
    head = min(log.events.head(run), until)
    rows = log.events.stored(run, after, head)
    for seq, type, actor, caused_by, idem, digest, link, filed_under, ctx, payload in rows:
        if seq != last_seq + 1:
            return last_seq + 1, "gap"
        last_seq = seq
        progress(seq, head)
        if not payload:
            return seq, "blob" if payload is None else "hash"
        is_linked = link or chain == "required"
        if is_linked or filed_under or type in LABEL_FIELDS or digest:
            actual = sha3(payload)
            if ((digest or type in LABEL_FIELDS) and digest != actual) or (filed_under or actual) != actual:
                return seq, "hash"
            if is_linked and not broken_link and sha3(links[0] + actual) != link:
                others = (*links[1:], *_seeds_of_fork(log, run, seq))
                broken_link = None if any(sha3(previous + actual) == link for previous in others) else (seq, "chain")
        # The Bash port chains only while AG_CHAIN is set, so a chain may start again after a break.
        links = (link,) if link else (links[0], CHAIN_START)
        if caused_by is not None and not 0 < caused_by < seq:
            return seq, "cause"
        if ctx is not None and not checked_ctx(ctx.decode(errors="replace"), type, actor, caused_by):
            return seq, "ctx"
        if ctx and type in REQUESTS and _has_lost_its_mark(type, ctx):
            return seq, "mark"
        if type == VALUE and (rehash_values or not (link or filed_under)) and not fits_its_name(idem, payload):
            return seq, "value"
    if last_seq < head:
        return last_seq + 1, "gap"
    return broken_link


def _has_lost_its_mark(type: str, ctx: bytes) -> bool:
    """Whether a request has a step's id, but not the mark by which a resume knows it. Old runs have no checksums."""
    if _CALL_MARK in ctx:
        return False
    found = marks.Marks(type, ctx.decode(errors="replace"))
    return len(step_id := found.word(marks.STEP_ID)) == _STEP_ID_CHARS and not step_id.strip("0123456789abcdef")


def _seeds_of_fork(log: Log, run: Run, seq: int) -> Links:
    """The seed of the fork that begins at this seq, if one does. The Bash port's is not always the link before it."""
    forks = [part.run_id for part in run.slices if part.after and part.after == seq - 1]
    return tuple(entry.chain_seed or CHAIN_START for entry in log.runs.entries() if entry.id in forks) if forks else ()
