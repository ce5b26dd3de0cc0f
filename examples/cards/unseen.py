"""unseen.py FIRST LAST: the untuned player and the run's player, on the games with those seeds."""

import json
import os
import sys
from statistics import fmean, stdev

from players import UNTUNED
from score import result_of

from activegraph_cli import Store

seeds = range(int(sys.argv[1]), int(sys.argv[2]) + 1)
tuned = Store().graph(os.environ["AG_RUN"], kind="player")[0]["data"]
before, after = ([result_of(seed, weights)["score"] for seed in seeds] for weights in (UNTUNED, tuned))
gains = [new - old for old, new in zip(before, after, strict=True)]
figures = {
    "won_before": fmean(lead > 0 for lead in before),
    "won_after": fmean(lead > 0 for lead in after),
    "lead_before": fmean(before),
    "lead_after": fmean(after),
    "standard_error_of_gain": stdev(gains) / len(gains) ** 0.5,
}
print(json.dumps({"unseen_games": len(seeds)} | {name: round(value, 3) for name, value in figures.items()}))
