"""What changed in a folder, as a unified diff."""

from __future__ import annotations

from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from activegraph_cli.snapshots.model import LINK, is_left_out, shown

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.snapshots.kept import Kept
    from activegraph_cli.snapshots.model import Change, Version

_CONTEXT_LINES = 3
# Matching takes time by the square of this, so more lines are shown as replaced whole.
_MAX_MATCHED_LINES = 5000


def diff_of(kept: Kept, changes: dict[str, Change], max_chars: int) -> str:
    pieces, size = [], 0
    for done, (path, change) in enumerate(changes.items()):
        pieces.append("".join(_of_file(kept, path, change)))
        if (size := size + len(pieces[-1])) > max_chars:
            rest = f"[The diff is cut here. {len(changes) - done - 1:,} more files have changed.]\n"
            return "".join(pieces)[:max_chars].rpartition("\n")[0] + "\n" + rest
    return "".join(pieces)


def _of_file(kept: Kept, path: str, change: Change) -> Iterator[str]:
    before, after = change
    names = shown(f"a/{path}"), shown(f"b/{path}")
    yield f"diff --git {names[0]} {names[1]}\n"
    if unknown := next(filter(is_left_out, (after, before)), None):
        what = "is gone, and was left out" if after is None else "is left out" if unknown is after else "was left out"
        yield f"{shown(path)} {what}, since {unknown.reason}\n"
        return
    if before and after and _mode(before) != _mode(after):
        yield f"old mode {_mode(before)}\nnew mode {_mode(after)}\n"
    elif before and not after:
        yield f"deleted file mode {_mode(before)}\n"
    elif after and not before:
        yield f"new file mode {_mode(after)}\n"
    old, new = (kept.content(version.content) if version else b"" for version in change)
    labels = names[0] if before else "/dev/null", names[1] if after else "/dev/null"
    if old != new and (b"\0" in old or b"\0" in new):
        yield f"Binary files {labels[0]} and {labels[1]} differ\n"
    elif old != new:
        yield f"--- {labels[0]}\n+++ {labels[1]}\n"
        yield from _hunks(_lines(old), _lines(new))


def _mode(version: Version) -> str:
    return "120000" if version.kind == LINK else "100755" if version.is_executable else "100644"


def _lines(data: bytes) -> list[str]:
    *whole, last = data.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([f"{last}\n\\ No newline at end of file\n"] if last else [])


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    skipped = max(_common_start(old, new) - _CONTEXT_LINES, 0)
    old, new = old[skipped:], new[skipped:]
    at_the_end = max(_common_start(old[:_CONTEXT_LINES:-1], new[:_CONTEXT_LINES:-1]) - _CONTEXT_LINES, 0)
    old, new = old[: len(old) - at_the_end], new[: len(new) - at_the_end]
    if min(len(old), len(new)) > _MAX_MATCHED_LINES:
        groups = [[("replace", 0, len(old), 0, len(new))]]
    else:
        groups = [list(group) for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)]
    for group in groups:
        yield f"@@ -{_range(skipped, group[0][1], group[-1][2])} +{_range(skipped, group[0][3], group[-1][4])} @@\n"
        for action, old_start, old_end, new_start, new_end in group:
            yield from (f"{' ' if action == 'equal' else '-'}{line}" for line in old[old_start:old_end])
            yield from (f"+{line}" for line in new[new_start:new_end] if action != "equal")


def _common_start(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(old), len(new)))


def _range(skipped: int, start: int, end: int) -> str:
    return f"{skipped + start + (end > start)},{end - start}"
