"""Recall with a real embedding model, which the first run downloads."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from support.recall import Log, said

from activegraph_cli.errors import InvalidError

MODEL = "Xenova/all-MiniLM-L6-v2"
STORY = [
    said(text)
    for text in (
        "The invoice is overdue.",
        "Our puppy chewed a slipper.",
        "Rain is forecast for Tuesday.",
        "The physician prescribed antibiotics.",
        "Deploys fail on the staging cluster.",
    )
]


@pytest.fixture(scope="module", autouse=True)
def encoder():
    if not find_spec("onnxruntime"):
        pytest.skip("the extra `embeddings` is not installed")
    from activegraph_cli.recall.encoder import encoder_of

    try:
        return encoder_of(MODEL, may_download=True)
    except InvalidError as error:
        pytest.skip(error.message)


def test_it_finds_other_wording_and_embeds_each_event_once(ag, encoder, monkeypatch):
    log, embedded, vector = Log(ag.store).add(*STORY[:3]), [], type(encoder).vector
    monkeypatch.setattr(type(encoder), "vector", lambda self, text: embedded.append(text) or vector(self, text))
    assert log.recall("dog") == []
    before = log.recall("dog", AG_EMBEDDINGS=MODEL)
    assert max(before, key=lambda item: item["score"])["seq"] == 3
    fork = log.fork(4).add(*STORY[3:])
    embedded.clear()
    assert fork.best("doctor", AG_EMBEDDINGS=MODEL)["seq"] == 5
    assert embedded == ["doctor", *(line["payload"]["text"] for line in STORY[3:])]
    assert fork.recall("dog", "--at", 4, AG_EMBEDDINGS=MODEL) == before
    assert fork.recall("", AG_EMBEDDINGS=MODEL) == []


def test_a_folder_serves_and_a_missing_model_is_named(ag):
    from huggingface_hub import try_to_load_from_cache

    log, folder = Log(ag.store).add(*STORY), Path(try_to_load_from_cache(MODEL, "tokenizer.json")).parent
    done = ag("recall", "--run", log.run, "dog", env={"AG_EMBEDDINGS": str(folder)})
    assert (done.lines, done.err) == (log.recall("dog", AG_EMBEDDINGS=MODEL, AG_OFFLINE="1"), "")
    assert "AG_EMBEDDINGS" in log("recall", "dog", AG_EMBEDDINGS=str(ag.cwd), status=2).message
    assert "AG_OFFLINE" in log("recall", "dog", AG_EMBEDDINGS="not/cached", AG_OFFLINE="1", status=2).message


def test_after_purge_no_vector_of_the_run_remains(ag):
    kept, secret = Log(ag.store).add(*STORY[:2]), Log(ag.store).add(*STORY[2:])
    secret.recall("doctor", AG_EMBEDDINGS=MODEL)
    vectors = [vector for (vector,) in ag.sql("ag-proj.db", "SELECT vector FROM vectors")]

    def stored():
        return sum(vector[:64] in path.read_bytes() for vector in vectors for path in ag.store.iterdir())

    assert stored() == 3
    secret("run-end")
    secret("purge", "--run", secret.run)
    assert kept.best("dog", "--all-runs", AG_EMBEDDINGS=MODEL)["run"] == kept.run
    assert stored() == 0
