"""Retention: choosing the ended runs that are old enough to erase."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.log.checksum import key_digest
from activegraph_cli.log.erased_key import ErasedKey
from activegraph_cli.log.model import now_ms
from activegraph_cli.upkeep.family import Families

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.run_record import RunRecord


class RetentionRules(NamedTuple):
    """What `maintain` was told to keep."""

    older_than_s: int
    keep_last: int
    keep_tags: list[str]


class Erasures(NamedTuple):
    """The runs that a policy erases, parents first, those that it spares only for another's sake, and the keys."""

    erased: list[str]
    kept: list[dict[str, object]]  # old enough, but needed
    keys: list[ErasedKey]  # those that name an erased run


def plan(log: Log, policy: RetentionRules) -> Erasures:
    families = Families(log)
    runs = families.runs
    ends = {run.id: (run.ended_ms or run.started_ms, n) for n, run in enumerate(runs.values()) if run.status != "live"}
    newest = set(sorted(ends, key=ends.__getitem__, reverse=True)[: policy.keep_last])
    cut_off_ms = now_ms() - 1000 * policy.older_than_s
    old = {
        run_id
        for run_id, (ended_ms, _) in ends.items()
        if ended_ms <= cut_off_ms and run_id not in newest and _tags_of(runs[run_id]).isdisjoint(policy.keep_tags)
    }
    needed = families.needed_by(run_id for run_id in runs if run_id not in old) if old else {}
    erased = old - needed.keys()
    return Erasures(
        [run_id for run_id in runs if run_id in erased],
        [{"run": id, "reason": needed[id][0], "needed_by": needed[id][1]} for id in runs if id in needed],
        [ErasedKey(key_digest(tag), id, runs[id].status) for tag, id in families.run_of_key.items() if id in erased],
    )


def check_keep_tags(
    entries: Collection[RunRecord], keep_tags: list[str], doomed: Collection[str], warn: Callable[[str], None]
) -> None:
    """A tag that no run has may be meant for later runs, unless it is close to one of a run that is about to go."""
    known = {tag for run in entries for tag in _tags_of(run)}
    at_risk = {tag.casefold(): tag for run in entries if run.id in doomed for tag in _tags_of(run)}
    for tag in (tag for tag in keep_tags if tag not in known):
        if not tag.strip():
            raise InvalidError("--keep-tag is empty", hint="nothing was done; is a variable unset?")
        words = [word.casefold() for word in (tag, *re.findall(r'[^\s,;"\[\]]+', tag))]
        if close := [spelled for folded, spelled in at_risk.items() if any(_is_close(word, folded) for word in words)]:
            raise InvalidError(
                f"no run has the tag {quoted(tag)}, and one with {quoted(close[0])} would not be kept",
                hint="nothing was done; give --keep-tag once for each tag, as it is spelled",
            )
        if doomed:
            warn(f"no run has the tag {quoted(tag)}, so it keeps none")


def _is_close(word: str, tag: str) -> bool:
    """Tags that differ only in a number, as `customer-7` and `customer-8`, are a series."""
    if word != tag and re.sub(r"\d+", "0", word) == re.sub(r"\d+", "0", tag):
        return False
    is_short_form = min(len(word), len(tag)) >= 3 and (word.startswith(tag) or tag.startswith(word))
    return is_short_form or sorted(word) == sorted(tag) or SequenceMatcher(None, word, tag).ratio() >= 0.75


def _tags_of(run: RunRecord) -> set[str]:
    return {tag if type(tag) is str else str(dumps(tag)) for tag in parse(run.tags)}
