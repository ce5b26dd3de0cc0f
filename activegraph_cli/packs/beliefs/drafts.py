"""Checking a drafted answer against a user's beliefs."""

import re
from collections.abc import Iterator

from . import population
from .judges import verdicts
from .perception import MAX_CHARS, clauses
from .workspace import Record, Workspace

# An answer often makes its claims in passing: `Since you live in Rome, take the tram`.
_JOINT = re.compile(r",\s|\b(?:since|because|given that|so|which means)\b|\b(?:as|said|say|that)(?= your?\b)", re.I)


def findings(space: Workspace, user: str, session: str | None, draft: str) -> Iterator[Record]:
    """What contradicts or reinforces a belief."""
    for clause in clauses(draft):
        seen = set()
        if len(clause) > MAX_CHARS or clause.lower().startswith("if ") or clause.endswith("?"):
            continue
        for claim in dict.fromkeys([*filter(None, map(str.strip, _JOINT.split(clause))), clause]):
            # The user's `I` is the answer's `you`.
            text = re.sub(r"\byou\b", "I", re.sub(r"\byour\b", "my", claim, flags=re.I), flags=re.I)
            near = population.nearest(space, user, text, space.settings["neighbours"])
            near = [belief for belief in near if belief.is_seen_in(session) and belief.id not in seen]
            for belief, verdict in zip(near, verdicts(space, text, near), strict=True):
                # An answer need not agree with what is hedged.
                if verdict.relation != "unrelated" and "claim" not in belief.data:
                    seen.add(belief.id)
                    yield {
                        "relation": "reinforces" if verdict.relation == "reinforces" else "contradicts",
                        "claim": claim,
                        "id": belief.id,
                        "belief": belief.data["text"],
                        "confidence": round(belief.at(space.now)[0], 3),
                        "rule": verdict.rule,
                    }
