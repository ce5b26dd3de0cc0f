"""The eval command. A case's id is a game's seed, and its score is the player's lead in points over its best rival."""

import json
import os
import sys
from collections import Counter

from hearts import Trick, play, points_in, totals
from players import REFERENCE, Weights, situation, weighted

from activegraph_cli import Store


def result_of(seed: int, weights: Weights) -> dict[str, object]:
    deals = play(seed, (weighted(weights), *REFERENCE))
    own, *others = totals(deals)
    lead = min(others) - own
    return {"id": seed, "score": lead} | ({} if lead > 0 else {"class": _blamed(deals)})


def _blamed(deals: list[list[Trick]]) -> str:
    """Where it took most points. A card that it had once passed up the chance to throw away blames that discard."""
    blame: Counter[str] = Counter()
    for tricks in deals:
        kept_at: dict[int, str] = {}
        for trick in tricks:
            place = -trick.leader % 4
            card = trick.cards[place]
            moment = situation(card, trick.hand, trick.cards[:place])
            if moment.endswith("discard"):
                kept_at = dict.fromkeys(trick.hand, moment) | kept_at
            blame[kept_at.get(card, moment)] += points_in(trick.cards) * (trick.winner == 0)
    return blame.most_common(1)[0][0]


if __name__ == "__main__":
    player = Store().graph(os.environ["AG_RUN"], kind="player")[0]["data"]
    print("\n".join(json.dumps(result_of(json.loads(line)["id"], player)) for line in sys.stdin))
