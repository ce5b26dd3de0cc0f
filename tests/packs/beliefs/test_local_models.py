"""The real embedder and NLI model, which the first run downloads."""

import json
import os
from importlib.util import find_spec

import pytest


@pytest.mark.long
def test_they_dispute_reinforce_rank_and_cluster_and_a_check_needs_neither(ag, run):
    if not find_spec("transformers"):
        pytest.skip("the extra `nli` is not installed")
    ag.env |= {name: value for name, value in os.environ.items() if name.startswith("HF_") or name == "HOME"}
    ag("pack-load", "beliefs")
    ag("beliefs", "observe", "I'm vegetarian. I have a dog. The invoice is overdue.")
    ag("pack-load", "beliefs", "--set", "local_models=true")
    ag("beliefs", "tick")
    said = "My favourite food is steak.\n" * 2 + "I have a cat.\nThe invoice has not been paid on time."
    # On a new machine this downloads the model, which may take longer than a command is otherwise given.
    observing = ag.spawn("beliefs", "observe", said)
    out, err = observing.communicate(timeout=600)
    assert observing.returncode == 0, err
    steak, _, cat, late = map(json.loads, out.splitlines())
    assert (steak["contradicts"], cat["tension"], late["cluster"], late["reinforces"]) == (
        ["belief#1"],
        0,
        "belief#3",
        ["belief#3"],
    )
    assert ag("beliefs", "inspect").json["states"]["active"] == 6
    assert "I have a dog" in ag("beliefs", "rank", "puppy").out.splitlines()[0]
    ag("export", "-o", "run.jsonl")
    assert ag("check", "run.jsonl", env={"AG_EMBEDDINGS": "/none", "AG_NLI": "/none"}).json["ok"]
    assert "AG_NLI" in ag("beliefs", "observe", "I own a hamster.", env={"AG_NLI": "/none"}, status=1).message
