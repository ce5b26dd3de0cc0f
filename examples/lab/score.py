"""The eval command: a simulated block cache. A case's id seeds a trace of reads, and its score is the hit rate."""

import json
import os
import random
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterator

from activegraph_cli import Store

CAPACITY, HOT_BLOCKS = 32, 16


def trace(seed: int) -> Iterator[tuple[int, str]]:
    """Each read's block, and the class of failure that a miss there would be."""
    dice = random.Random(seed)
    scans = dice.uniform(0.01, 0.12)
    for _ in range(300):
        start, draw = dice.randrange(10_000, 1_000_000), dice.random()
        if draw < scans:
            yield from ((start + n, "scan") for n in range(dice.randint(4, 12)))
        else:
            yield (dice.randrange(HOT_BLOCKS) * 100 if draw < 0.93 else start), "reuse"


def result_of(seed: int, evict: str, prefetch: int) -> dict[str, object]:
    cache: OrderedDict[int, None] = OrderedDict()
    misses: Counter[str] = Counter()
    reads = list(trace(seed))
    for block, blame in reads:
        if block not in cache:
            misses[blame] += 1
            # Reading ahead starts at the second block in a row.
            for wanted in range(block, block + 1 + prefetch * (block - 1 in cache)):
                if wanted not in cache and len(cache) == CAPACITY:
                    cache.popitem(last=evict == "mru")
                cache[wanted] = None
        elif evict != "fifo":
            cache.move_to_end(block)
    score = round(1 - misses.total() / len(reads), 4)
    return {"id": seed, "score": score, "class": misses.most_common(1)[0][0], "note": {"misses": misses}}


if __name__ == "__main__":
    settings = Store().graph(os.environ["AG_RUN"], kind="cache")[0]["data"]
    print("\n".join(json.dumps(result_of(json.loads(line)["id"], **settings)) for line in sys.stdin))
