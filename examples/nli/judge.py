"""Judges pairs of sentences with an NLI model, in both directions."""

import json
import sys

from transformers import pipeline

classify = pipeline("text-classification", sys.argv[1], top_k=None, truncation=True)
for line in sys.stdin:
    pair = json.loads(line)
    both = [{"text": pair["a"], "text_pair": pair["b"]}, {"text": pair["b"], "text_pair": pair["a"]}]
    scores = [{item["label"].lower(): item["score"] for item in answer} for answer in classify(both, batch_size=2)]
    # Contradiction is symmetric, so both directions must show it. Entailment is not.
    found = {
        "contradicts": min(score["contradiction"] for score in scores),
        "reinforces": max(score["entailment"] for score in scores),
        "unrelated": min(score["neutral"] for score in scores),
    }
    relation = max(found, key=found.get)
    print(json.dumps({"relation": relation, "score": round(found[relation], 3)}))
