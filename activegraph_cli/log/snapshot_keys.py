"""The keys under which `config` holds snapshots, on both back ends.

    ~content:NAME                 a content, which all runs share
    ~holds:RID:NAME               says that a run needs it. A content goes with the last of these.
    ~snapshot:RID:SEQ:LABEL       an entry: a snapshot that the run took at that seq

Numbers have a fixed width, so that a range of keys is the same under any collation.
"""

from __future__ import annotations

CONTENT, HOLDS, ENTRY = "~content:", "~holds:", "~snapshot:"
_DIGITS = 19
# Where a name begins in the key of a hold, as SQL counts.
NAME_AT = len(HOLDS) + _DIGITS + 2


def hold_key(rid: int, name: str) -> str:
    return f"{HOLDS}{rid:0{_DIGITS}}:{name}"


def entry_key(rid: int, seq: int, label: str) -> str:
    return f"{ENTRY}{rid:0{_DIGITS}}:{seq:0{_DIGITS}}:{label}"


def seq_and_label(key: str) -> tuple[int, str]:
    _, _, seq, label = key.split(":", 3)
    return int(seq), label


def range_of_run(prefix: str, rid: int) -> tuple[str, str]:
    """The keys between which a run's holds or entries lie."""
    return f"{prefix}{rid:0{_DIGITS}}", f"{prefix}{rid + 1:0{_DIGITS}}"


def range_of_entries(rid: int, first_seq: int, last_seq: int) -> tuple[str, str]:
    return entry_key(rid, first_seq, "")[:-1], entry_key(rid, last_seq + 1, "")[:-1]
