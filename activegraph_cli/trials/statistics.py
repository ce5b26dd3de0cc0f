"""Paired tests and intervals. Every p is two-sided."""

from __future__ import annotations

import math
import random
from operator import getitem
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence

_Z_95 = 1.959963984540054
_MOST_ENUMERATED = 16
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 9_999, 999_999


def mcnemar(wins: int, losses: int) -> float:
    """McNemar's exact p: the chance of so uneven a split of the cases that differ, if each were a coin's toss."""
    count, ways, tail = wins + losses, 1, 0
    for k in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (count - k) // (k + 1)
    return min(1.0, 2 * tail / (1 << count))


def permutation(differences: Sequence[float], seed: int, alpha: float = 0.05) -> float:
    """The chance of so large a sum, if each sign were a coin's toss. There are enough resamples to reach `alpha`."""
    moved = [difference for difference in differences if difference]
    # Sums that are equal but for rounding count as equal.
    observed = abs(math.fsum(moved)) - 1e-12 * math.fsum(map(abs, moved))
    if len(moved) <= _MOST_ENUMERATED:
        return sum(abs(total) >= observed for total in _signed_sums(moved)) / (1 << len(moved))
    # A random byte picks the signs of eight differences at once.
    tables = [_signed_sums([*moved[n : n + 8], *[0.0] * 8][:8]) for n in range(0, len(moved), 8)]
    resamples, draw = min(max(_FEWEST_RESAMPLES, int(50 / alpha)), _MOST_RESAMPLES), random.Random(seed).randbytes
    as_large = sum(abs(sum(map(getitem, tables, draw(len(tables))))) >= observed for _ in range(resamples))
    return (as_large + 1) / (resamples + 1)


def _signed_sums(values: Sequence[float]) -> list[float]:
    sums = [0.0]
    for value in values:
        sums = [total + signed for signed in (value, -value) for total in sums]
    return sums


def wilson(passes: int, count: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    squared = _Z_95**2
    centre = (passes + squared / 2) / (count + squared)
    half = _Z_95 * math.sqrt(passes * (count - passes) / count + squared / 4) / (count + squared)
    return 0.0 if passes == 0 else centre - half, 1.0 if passes == count else centre + half


def alpha_for(look: int, alpha: float) -> float:
    """The significance level for the nth look at one set.

    Only a gain promotes, so each look risks half of its level, and those halves sum to `alpha`.
    """
    return 2 * alpha / (look * (look + 1))


def compare(baseline: Sequence[float], candidate: Sequence[float], seed: int, alpha: float) -> dict[str, Any]:
    """The figures of a paired comparison. Both lists of scores have the cases in the same order."""
    count, differences = len(baseline), [new - old for old, new in zip(baseline, candidate, strict=True)]
    total = math.fsum(differences)
    is_tie = abs(total) <= 1e-12 * math.fsum(map(abs, differences))
    wins, losses = sum(difference > 0 for difference in differences), sum(difference < 0 for difference in differences)
    figures: dict[str, Any] = {
        "n": count,
        "baseline": math.fsum(baseline) / count,
        "candidate": math.fsum(candidate) / count,
        "delta": 0.0 if is_tie else total / count,
        "wins": wins,
        "losses": losses,
    }
    if not {*baseline, *candidate} <= {0, 1}:
        return figures | {"test": "permutation", "p": permutation(differences, seed, alpha)}
    return figures | {
        "test": "mcnemar",
        "p": mcnemar(wins, losses),
        "baseline_interval": wilson(baseline.count(1), count),
        "candidate_interval": wilson(candidate.count(1), count),
    }


def shortfall(figures: dict[str, Any], alpha: float | None) -> str | None:
    """Why the figures do not pass. Without `alpha`, the candidate need only be no worse."""
    means = f"from {figures['baseline']:.4g} to {figures['candidate']:.4g}"
    if figures["delta"] < 0:
        return f"the mean fell {means}"
    if alpha is not None and not (figures["delta"] > 0 and figures["p"] <= alpha):
        return (
            f"the mean went {means}, which is no significant gain: p is {figures['p']:.3g}, and {alpha:.3g} is needed"
        )
    return None
