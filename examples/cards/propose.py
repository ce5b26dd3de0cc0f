"""The proposer. It draws weights for the failing situation, and offers those that do best in the lost games."""

import json
import random
import sys

from hearts import play, totals
from players import REFERENCE, weighted

DRAWS = 10

request = json.load(sys.stdin)
player, part = request["objects"][0], request["class"]
dice = random.Random(request["round"])
failed = [line["payload"]["patch"].get(part) for trial in request["rejected"] for line in trial["change"]]


def points_with(weights: dict[str, float]) -> int:
    players = (weighted(player["data"] | {part: weights}), *REFERENCE)
    return sum(totals(play(failure["case"]["id"], players))[0] for failure in request["failures"])


draws = [
    {feature: round(weight + dice.uniform(-1, 1), 2) for feature, weight in player["data"][part].items()}
    for _ in range(DRAWS)
]
best = min((weights for weights in draws if weights not in failed), key=points_with)
change = {"type": "object.updated", "payload": {"id": player["id"], "patch": {part: best}}}
print(json.dumps({"why": ", ".join(f"{name} {weight:g}" for name, weight in best.items()), "change": [change]}))
