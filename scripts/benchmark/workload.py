"""Prints N batch lines for a new run: an agent that makes claims, links and revises them, and asks a model.

Each ten events are four objects, two edges, an update, a request, its response and a custom event. The same N always
gives the same lines.
"""

import json
import random
import sys
from collections.abc import Iterator
from itertools import count, islice

# So few that each is a very common word to `recall`.
_WORDS = (
    "agent",
    "audit",
    "fund",
    "ledger",
    "log",
    "market",
    "memo",
    "order",
    "price",
    "risk",
    "source",
    "tax",
    "trade",
)
_CLAIMS_PER_ROUND = 4
_EDGES_PER_ROUND = 2
_EVENTS_PER_ROUND = 10


def _words(chance: random.Random, length: int) -> str:
    return " ".join(chance.choices(_WORDS, k=length))


def _event(type: str, **payload: object) -> dict:
    return {"type": type, "payload": payload}


def _round(number: int, chance: random.Random) -> Iterator[dict]:
    """The ten events that follow `number` earlier rounds."""
    newest = (number + 1) * _CLAIMS_PER_ROUND

    def any_claim() -> str:
        return f"claim#{chance.randrange(newest) + 1}"

    for _ in range(_CLAIMS_PER_ROUND):
        data = {"text": _words(chance, 12), "confidence": chance.randrange(101) / 100}
        yield _event("object.created", kind="claim", data=data)
    for _ in range(_EDGES_PER_ROUND):
        yield _event("relation.created", src=f"claim#{newest}", kind="supports", dst=any_claim())
    yield _event("object.updated", id=any_claim(), patch={"confidence": 0.5})
    yield _event("llm.requested", model="m", prompt=_words(chance, 30))
    # Seq 1 is `run.started`, and the request is the round's eighth event.
    request_seq = 1 + number * _EVENTS_PER_ROUND + 8
    # A hundred words are long enough to be stored as a blob.
    response = _event("llm.responded", model="m", text=_words(chance, 100))
    yield response | {"caused_by": request_seq, "ctx": {"usage": {"total_tokens": 180}, "dur_ms": 9}}
    yield _event("x.tick", i=number)


def main(total: int) -> None:
    chance = random.Random(0)
    events = (event for number in count() for event in _round(number, chance))
    sys.stdout.writelines(json.dumps(event, separators=(",", ":")) + "\n" for event in islice(events, total))


if __name__ == "__main__":
    main(int(sys.argv[1]))
