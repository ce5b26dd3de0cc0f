"""Finding beliefs by meaning. Pages hold the signs of each vector, which pick the few whose whole vectors are read."""

import heapq
import math
from array import array
from base64 import b64decode, b64encode
from functools import lru_cache
from operator import mul

from . import local_models
from .belief import Belief
from .workspace import Record, Workspace, keyed

_PAGE = 512
_READ_FOR_EACH = 3


def is_on(space: Workspace) -> bool:
    return bool(space.settings["local_models"])


def embed(space: Workspace, texts: list[str]) -> None:
    """One call for all that the workspace has no vector of yet."""
    if is_on(space) and (missing := [text for text in dict.fromkeys(texts) if text not in space.vectors]):
        space.vectors |= zip(missing, local_models.vectors_of(space.context, missing), strict=True)


def add(space: Workspace, belief: Belief) -> None:
    if not is_on(space) or space.get(_id_of(belief.number)):
        return
    embed(space, [belief.claim])
    vector, user = space.vectors[belief.claim], belief.data["user"]
    space.get_or_make(_id_of(belief.number), {"vector": vector})
    (total := _total(space, user))["count"] += 1
    page = space.get_or_make(keyed("belief_vector", user, (total["count"] - 1) // _PAGE), {})
    page[str(belief.number)] = b64encode(_signs(vector)).decode()


def lacking(space: Workspace, beliefs: list[Belief]) -> list[Belief]:
    return [belief for belief in beliefs if is_on(space) and not space.get(_id_of(belief.number))]


def nearest(space: Workspace, user: str, text: str, count: int) -> list[str]:
    """The ids of the beliefs that are nearest, retired ones too."""
    if not is_on(space) or not (total := _total(space, user)["count"]):
        return []
    embed(space, [text])
    wanted = int.from_bytes(_signs(space.vectors[text]))
    pages = (space.peek(keyed("belief_vector", user, n)) or {} for n in range(-(-total // _PAGE)))
    distances = (
        ((int.from_bytes(b64decode(signs)) ^ wanted).bit_count(), -int(number))
        for page in pages
        for number, signs in page.items()
    )
    numbers = [-number for _, number in heapq.nsmallest(_READ_FOR_EACH * count, distances)]
    return [f"belief#{number}" for number in sorted(numbers, key=lambda number: -cosine(space, text, number))[:count]]


def cosine(space: Workspace, text: str, number: int) -> float:
    """Of a text and a belief, or 0 if either has no vector. Whole numbers make it the same on any machine."""
    if text not in space.vectors or not (stored := space.peek(_id_of(number))):
        return 0
    a, b = _values(space.vectors[text]), _values(stored["vector"])
    return round(sum(map(mul, a, b)) / math.sqrt(sum(map(mul, a, a)) * sum(map(mul, b, b)) or 1), 3)


def _id_of(number: int) -> str:
    return f"belief_vector#{number}"


def _total(space: Workspace, user: str) -> Record:
    return space.get_or_make(keyed("belief_vector", user), {"count": 0})


@lru_cache(maxsize=1 << 10)
def _values(vector: str) -> "array[int]":
    return array("b", b64decode(vector))


def _signs(vector: str) -> bytes:
    values = _values(vector)
    return sum((value > 0) << n for n, value in enumerate(values)).to_bytes(-(-len(values) // 8))
