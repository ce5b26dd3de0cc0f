"""The statistics match SciPy's, and decide as the docs say."""

import random

import numpy as np
import pytest
from scipy import stats
from support.cli import ROOT

from activegraph_cli.trials import statistics


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (5, 0), (6, 0), (8, 1), (7, 7), (3, 12), (38, 13), (2600, 2400)])
def test_mcnemar(wins, losses):
    assert statistics.mcnemar(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue, rel=1e-9)


@pytest.mark.parametrize(("passes", "count"), [(0, 1), (1, 1), (0, 20), (7, 20), (20, 20), (75, 100), (999, 100_000)])
def test_wilson(passes, count):
    expected = stats.binomtest(passes, count).proportion_ci(method="wilson")
    assert statistics.wilson(passes, count) == pytest.approx((expected.low, expected.high), abs=1e-12)


@pytest.mark.parametrize(("count", "shift"), [(2, 1), (5, 0), (9, 0.5), (14, 0.3), (17, 0.4), (60, 0), (203, 0.12)])
def test_permutation(count, shift):
    draw = random.Random(count)
    differences = [round(draw.gauss(shift, 1), 1) for _ in range(count)]
    expected = stats.permutation_test(
        (np.array(differences),), np.mean, permutation_type="samples", n_resamples=1 << 15, random_state=1
    ).pvalue
    found = statistics.permutation(differences, seed=0)
    assert found == pytest.approx(expected, abs=1e-12 if count <= 15 else 0.02)
    assert found == statistics.permutation(differences, seed=0)


def test_a_tie_is_no_gain_and_no_loss_whatever_the_rounding():
    figures = statistics.compare([0.1, 0.2, 0.0], [0.0, 0.0, 0.3], 0, 0.05)
    assert (figures["delta"], figures["p"], statistics.shortfall(figures, None)) == (0, 1, None)
    assert statistics.shortfall(figures, 0.05)
    assert statistics.compare([1, 0], [1, 0], 0, 0.05)["p"] == 1


def _is_promoted(draw, share, trials):
    def figures():
        arms = ([int(draw.random() < rate) for _ in range(100)] for rate in (0.5, share))
        return statistics.compare(*arms, 0, 0.05)

    looks = sum(not statistics.shortfall(figures(), None) for _ in range(trials))
    return any(not statistics.shortfall(figures(), statistics.alpha_for(n, 0.05)) for n in range(1, looks + 1))


@pytest.mark.parametrize(
    ("row", "share", "trials", "times", "low", "high"),
    [
        ("One that does nothing", 0.5, 1, 2000, 0, 5),
        ("Any of 30 in a row that do nothing", 0.5, 30, 500, 0, 5),
        ("From 50% to 75%", 0.75, 1, 2000, 90, 100),
    ],
)
def test_in_simulation_luck_is_seldom_promoted_and_a_real_gain_nearly_always(row, share, trials, times, low, high):
    draw = random.Random(0)
    percent = 100 * sum(_is_promoted(draw, share, trials) for _ in range(times)) / times
    assert low < percent <= high
    assert f"| {row} | {percent:.1f}% of {times:,} |" in (ROOT / "docs" / "trials.md").read_text()
