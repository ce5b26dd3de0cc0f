"""Prints the batch lines of a run with N beliefs. The pack's own code makes them, without comparing them."""

import json
import random
import sys
import tomllib
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

AT = 1_800_000_000
_chance = random.Random(0)
# As unevenly common as a language's words, so that a sentence has its 20 neighbours among 500 others too.
_WORDS = ["".join(_chance.choices("bcfhkmnprtvz", k=3)) + "o" + _chance.choice("kmpt") + "a" for _ in range(20_000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def sentence(chance: random.Random) -> str:
    return "The {} of {} has a {} {}".format(*chance.choices(_WORDS, cum_weights=_WEIGHTS, k=4))


def main(count: int) -> None:
    from activegraph_cli.packs.beliefs import actions, population, workspace

    settings = tomllib.loads(Path(actions.__file__).with_name("pack.toml").read_text())["settings"]
    space = workspace.Workspace(
        SimpleNamespace(settings=settings, run="", store=SimpleNamespace(graph=lambda *_, **__: []))
    )
    space.state["clock"] = AT
    for _ in range(count):
        population.settle(space, population.add(space, actions.new_belief(space, sentence(_chance), "", {"at": AT})))
    sys.stdout.write("".join(json.dumps(line) + "\n" for line in space.lines()))


if __name__ == "__main__":
    main(int(sys.argv[1]))
