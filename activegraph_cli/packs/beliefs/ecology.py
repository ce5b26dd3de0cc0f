"""A summary of one user's beliefs."""

from collections import Counter, defaultdict

from .belief import FINAL, STATES, Belief
from .workspace import Record, Workspace


def summary(space: Workspace, user: str, limit: int) -> Record:
    """`limit` bounds each list."""
    store, run, now = space.context.store, space.context.run, space.now
    every = {n["id"]: Belief(n["id"], n["data"]) for n in store.graph(run, kind="belief") if n["data"]["user"] == user}
    states = {key: belief.status(now, space.settings["unused_days"]) for key, belief in every.items()}
    live = {key: belief for key, belief in every.items() if states[key] not in FINAL}
    clusters = defaultdict(list)
    for belief in sorted(live.values(), key=lambda belief: -belief.strength.worth(now)):
        clusters[belief.data.get("cluster", belief.id)].append(belief)
    pairs = {
        (belief.id, rival): amount
        for belief in live.values()
        for rival, amount in belief.data["rivals"].items()
        if rival in live and belief.number < live[rival].number
    }
    counts, in_tiers = Counter(states.values()), Counter(belief.data.get("tier") for belief in live.values())
    failed = store.query(run, "(p:percept)", where="p.data ->> '$.result[0].outcome' = 'failed'")
    return {
        "user": user,
        "beliefs": len(every),
        "states": {state: counts[state] for state in STATES},
        "axioms": sum(belief.is_axiom for belief in live.values()),
        "disputed": sum(bool(belief.data["rivals"]) for belief in live.values()),
        "tiers": {str(tier): in_tiers[tier] for tier in (1, 2, 3)},
        "clusters": [
            {"id": key, "size": len(members), "strongest": [belief.data["text"] for belief in members[:3]]}
            for key, members in sorted(clusters.items(), key=lambda item: -len(item[1]))[:limit]
        ],
        "tensions": [
            {"tension": round(amount, 3), "ids": [*pair], "texts": [live[key].data["text"] for key in pair]}
            for pair, amount in sorted(pairs.items(), key=lambda item: -item[1])[:limit]
        ],
        "set_aside": [
            {"id": node["id"], "reason": node["data"]["result"][0]["reason"]}
            for node in (match["bind"]["p"] for match in failed)
            if node["data"].get("user", user) == user
        ][-limit:],
    }
