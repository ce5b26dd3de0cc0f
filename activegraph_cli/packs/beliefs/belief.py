"""One belief: its strength at any time, its state, and its ledger."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

from .workspace import Record

STATES = ("active", "decaying", "dormant", "mutated", "deprecated")
FINAL = ("mutated", "deprecated")
_DORMANT_BELOW, _DECAYING_BELOW, _DEPRECATED_BELOW = 0.05, 0.3, 0.1
_CEILING, _FLOOR, _DOUBTED = 0.95, 0.01, 0.4
_LEDGER_ENTRIES, _ENTRY_CHARS = 10, 200


class Strength(NamedTuple):
    """The values at the time `since`. Later ones are worked out from these, so decay cannot compound."""

    confidence: float
    salience: float
    since: float
    decay: float
    half_life_days: float
    uses: int

    def at(self, now: float) -> tuple[float, float]:
        """Confidence and salience. Confidence rests once the belief is dormant, so that something is left to wake."""
        hours, half_life = max(now - self.since, 0) / 3600, 24 * self.half_life_days
        awake = half_life * math.log2(max(self.salience / _DORMANT_BELOW, 1))
        return self.confidence * self.decay ** min(hours, awake), self.salience * 0.5 ** (hours / half_life)

    def worth(self, now: float) -> float:
        """What the tiers are ordered by."""
        confidence, salience = self.at(now)
        return round(0.5 * salience + 0.3 * confidence + 0.2 * min(1, self.uses / 20), 6)


class Belief:
    def __init__(self, id: str, data: Record) -> None:
        self.id = id
        self.data = data

    @property
    def number(self) -> int:
        return int(self.id.partition("#")[2])

    @property
    def claim(self) -> str:
        """Its text without a hedge, which is what later observations confirm or deny."""
        return str(self.data.get("claim", self.data["text"]))

    @property
    def is_axiom(self) -> bool:
        return bool(self.data["axiom"])

    @property
    def is_final(self) -> bool:
        return self.data["status"] in FINAL

    @property
    def stated(self) -> float:
        """The latest time for which it was stated."""
        return float(self.data.get("stated", self.data["origin"]["at"]))

    @property
    def held(self) -> list[list[Any]]:
        """The spans in which it held, each a start and an end. The last has no end while it holds."""
        spans: list[list[Any]] = self.data.get("held") or [[self.stated, self.data["since"] if self.is_final else None]]
        return spans

    def began_after(self, at: float) -> float:
        return min((start for start, _ in self.held if start > at), default=math.inf)

    def holds_at(self, at: float) -> bool:
        return any(start <= at and (end is None or at < end) for start, end in self.held)

    @property
    def strength(self) -> Strength:
        return Strength(*(self.data[name] for name in Strength._fields))

    def at(self, now: float) -> tuple[float, float]:
        """Confidence and salience."""
        return (1.0, 1.0) if self.is_axiom else self.strength.at(now)

    def status(self, now: float, unused_days: float) -> str:
        if self.is_final or self.is_axiom:
            return str(self.data["status"])
        confidence, salience = self.at(now)
        is_unused = not self.data["uses"] and 0 < unused_days * 86400 < now - self.data["origin"]["at"]
        if confidence < _DEPRECATED_BELOW or is_unused:
            return "deprecated"
        return "dormant" if salience < _DORMANT_BELOW else "decaying" if confidence < _DECAYING_BELOW else "active"

    def is_seen_in(self, session: str | None) -> bool:
        """A belief that has no session is seen in all, and all are seen from outside any."""
        return session is None or not self.data["sessions"] or session in self.data["sessions"]

    def set(self, at: float, confidence: float | None = None, salience: float | None = None) -> None:
        """Decay goes on from here."""
        if not self.is_axiom:
            old = self.at(at)
            self.data["confidence"] = round(old[0] if confidence is None else min(max(confidence, _FLOOR), _CEILING), 6)
            self.data["salience"] = round(old[1] if salience is None else min(salience, 1), 6)
            self.data["since"] = max(at, self.data["since"])

    def use(self, at: float, boost: float = 0) -> None:
        """It wakes a dormant belief."""
        salience = self.at(at)[1]
        self.set(at, salience=0.5 if salience < _DORMANT_BELOW else salience + boost)
        self.data["uses"] += 1

    def note(self, side: str, text: str, source: str, weight: float, at: float) -> None:
        """An entry `for` or `against`. The ledger keeps the latest of each side, and the weight of all."""
        ledger = self.data["evidence"]
        entry = {"text": text[:_ENTRY_CHARS], "source": source, "weight": round(weight, 6), "at": at}
        ledger[side] = [*ledger[side], entry][-_LEDGER_ENTRIES:]
        ledger[f"weight_{side}"] = round(ledger[f"weight_{side}"] + weight, 6)

    def weigh(self, at: float, bonus: float = 0) -> None:
        """Moves confidence towards the share of the evidence that is for it. Doubt alone does not make it decay."""
        support, attack = self.data["evidence"]["weight_for"], self.data["evidence"]["weight_against"]
        share = support / (support + attack) if attack else 1
        before = self.at(at)[0]
        self.set(at, max(0.7 * share + 0.3 * (before + bonus), min(before, _DOUBTED)))

    def strain(self, rival: str, amount: float | None) -> None:
        """Tension is the sum of its open contradictions. None closes one."""
        rivals = self.data["rivals"]
        if amount is None:
            rivals.pop(rival, None)
        else:
            rivals[rival] = round(rivals.get(rival, 0) + amount, 6)
        self.data["tension"] = round(min(sum(rivals.values()), 10), 6)

    def described(self, now: float, unused_days: float) -> Record:
        confidence, salience = self.at(now)
        data = self.data
        return {
            "id": self.id,
            "text": data["text"],
            "status": self.status(now, unused_days),
            "confidence": round(confidence, 3),
            "salience": round(salience, 3),
            "tension": round(data["tension"], 3),
            **{
                key: data[key]
                for key in ("tier", "axiom", "uses", "user", "sessions", "parent", "cluster")
                if key in data
            },
            "held": [{"from": shown(start), "until": None if end is None else shown(end)} for start, end in self.held],
        }


def shown(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
