"""The two local models. Each is loaded when it is first needed, and stays loaded for the rest of the command."""

import os
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

from activegraph_cli import Context, InvalidError

from .rules import DOUBTFUL, UNDECIDED, Judgement

NLI = "nli"
_DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-base"
_CONTRADICTS_AT, _ENTAILS_AT = 0.95, 0.9
_MAX_TOKENS = 256
Scores = dict[str, float]


def vectors_of(context: Context, texts: list[str]) -> list[str]:
    """A byte for each dimension, in base64. The log then has the very numbers that later steps compute with."""

    def embed(given: list[str]) -> list[str]:
        _require_extra()
        scaled = ((vector, 127 / max(map(abs, vector))) for vector in context.embed(given))
        return [b64encode(bytes(round(x * scale) % 256 for x in vector)).decode() for vector, scale in scaled]

    return list(context.step("beliefs_embed", embed, texts, once=False))


def verdicts(context: Context, pairs: list[tuple[str, str]]) -> list[Judgement]:
    """For pairs of a newer and an older statement."""

    def infer(given: list[list[str]]) -> list[Scores]:
        # Without `also`, such a model takes two sentences to be about one scene, where a dog contradicts a cat.
        return [_classifier()(old, f"Also, {new}") for new, old in given]

    return [
        Judgement("contradicts", DOUBTFUL, NLI)
        if scores["contradiction"] >= _CONTRADICTS_AT
        else Judgement("reinforces", round(0.8 * scores["entailment"], 3), NLI)
        if scores["entailment"] >= _ENTAILS_AT
        else UNDECIDED
        for scores in context.step("beliefs_nli", infer, pairs, once=False)
    ]


def _require_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers", "onnxruntime"))):
        raise InvalidError(
            'local_models needs activegraph-cli[nli]: run `pip install ".[nli]"` in the project\'s folder'
        )


@cache
def _classifier() -> Callable[[str, str], Scores]:
    _require_extra()
    import transformers

    # The name comes from the environment, since an imported run can carry any settings.
    name, is_offline = os.environ.get("AG_NLI") or _DEFAULT_MODEL, os.environ.get("AG_OFFLINE") == "1"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load(is_local: bool) -> tuple[Any, Any]:
        options = {"local_files_only": is_local, "trust_remote_code": False}
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, use_safetensors=True, **options)
        return transformers.AutoTokenizer.from_pretrained(name, **options), model.requires_grad_(False)

    try:
        try:
            tokenizer, model = load(True)
        except OSError:  # the hub is asked only if its local cache lacks the model
            tokenizer, model = load(is_offline)
    except (OSError, ValueError) as cause:
        raise InvalidError(f"cannot load the model {name} (AG_NLI): {str(cause).splitlines()[0]}") from None
    labels = [model.config.id2label[n].lower() for n in range(model.config.num_labels)]
    if not {"contradiction", "entailment"} <= {*labels}:
        raise InvalidError(f"the model {name} (AG_NLI) has no labels contradiction and entailment")

    def classify(premise: str, hypothesis: str) -> Scores:
        given = tokenizer(premise, hypothesis, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        shares = model(**given).logits.softmax(-1)[0].tolist()
        return {label: round(share, 3) for label, share in zip(labels, shares, strict=True)}

    return classify
