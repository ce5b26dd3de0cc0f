"""A run's trials, for their panel. An imported run may hold anything there, so each value is checked and bounded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import shortened

if TYPE_CHECKING:
    from activegraph_cli.trials.record import TrialRecord

MAX_TRIALS = 500
_MAX_CHARS = 600
_TEXTS = ("trial", "verdict", "gate", "reason", "label", "patch")
_NUMBERS = ("n", "baseline", "candidate", "p")


def row(record: TrialRecord) -> dict[str, object]:
    texts = {name: _text(record.value(name)) for name in _TEXTS}
    sets = {name: _figures(record.value(name)) for name in ("in_sample", "held_out")}
    return {**texts, **sets, "seq": record.last_seq, "patch_status": record.patch_status}


def _text(value: object) -> str:
    return shortened(value, _MAX_CHARS, "…") if isinstance(value, str) else ""


def _figures(found: Any) -> dict[str, object] | None:
    if not (isinstance(found, dict) and all(_is_number(found.get(name)) for name in _NUMBERS)):
        return None
    figures = {name: found[name] for name in _NUMBERS}
    for name in ("baseline_interval", "candidate_interval"):
        if isinstance(ends := found.get(name), list) and len(ends) == 2 and all(map(_is_number, ends)):
            figures[name] = ends
    return figures


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300
