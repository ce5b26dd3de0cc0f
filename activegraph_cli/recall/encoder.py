"""A sentence encoder in ONNX form, from a folder or the Hugging Face hub. It runs in this process."""

from __future__ import annotations

import os
from functools import lru_cache
from hashlib import sha3_256

import numpy
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from activegraph_cli.errors import InvalidError, quoted

_TOKENIZER, _MODELS = "tokenizer.json", ("onnx/model.onnx", "model.onnx")
_MAX_TOKENS, _MAX_CHARS = 256, 4000
_ONLY_FATAL = 4
_HINT = f"it takes a folder or a hub id that has {_TOKENIZER} and {' or '.join(_MODELS)}"


class Encoder:
    """A loaded model and its tokenizer, which turn text into a vector."""

    def __init__(self, tokenizer_path: str, model_path: str, identity: str) -> None:
        # Vectors are kept under this, so that those of two models never meet.
        self.identity = identity
        self._tokenizer = Tokenizer.from_file(tokenizer_path)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_FATAL
        # One short text at a time gains little from more threads, and they spin while they wait.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._session.get_inputs()]

    def vector(self, text: str) -> NDArray[numpy.float32]:
        """The text's vector, of length 1. Texts are not batched, since padding would make each depend on the others."""
        encoding = self._tokenizer.encode(text[:_MAX_CHARS].encode(errors="replace").decode())
        ids = numpy.array([encoding.ids], numpy.int64)
        given = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        output = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        pooled: NDArray[numpy.float32] = (output.mean(axis=0) if output.ndim == 2 else output).astype(numpy.float32)
        return pooled / numpy.float32(numpy.linalg.norm(pooled) or 1)


def encoder_of(name: str, may_download: bool) -> Encoder:
    folder = os.path.expanduser(name)
    is_local = os.path.isdir(folder) or name.startswith((".", "/", "~"))
    try:
        paths = _in_folder(folder) if is_local else _from_hub(name, may_download)
        marks = [f"{os.path.realpath(path)} {os.path.getsize(path)} {os.path.getmtime(path)}" for path in paths]
        return _loaded(*paths, " ".join(marks))
    except Exception as cause:  # the three libraries share no base class for their errors
        reason = str(cause).strip().partition("\n")[0]
        raise InvalidError(f"cannot load the model {quoted(name)} of AG_EMBEDDINGS: {reason}", hint=_HINT) from cause


@lru_cache(maxsize=1)
def _loaded(tokenizer_path: str, model_path: str, marks: str) -> Encoder:
    encoder = Encoder(tokenizer_path, model_path, sha3_256(os.fsencode(marks)).hexdigest()[:16])
    encoder.vector("A model of another kind fails here.")
    return encoder


def _in_folder(folder: str) -> tuple[str, str]:
    models = [os.path.join(folder, model) for model in _MODELS]
    return os.path.join(folder, _TOKENIZER), next(filter(os.path.isfile, models), models[0])


def _from_hub(name: str, may_download: bool) -> tuple[str, str]:
    """The paths of a hub model's tokenizer and weights. The hub is asked only if its local cache lacks them."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    tokenizer, *models = (try_to_load_from_cache(name, file) for file in (_TOKENIZER, *_MODELS))
    if isinstance(tokenizer, str) and (cached := [path for path in models if isinstance(path, str)]):
        return tokenizer, cached[0]
    if not may_download:
        raise InvalidError("it is not downloaded yet, and AG_OFFLINE is set")
    disable_progress_bars()
    tokenizer = hf_hub_download(name, _TOKENIZER)
    try:
        return tokenizer, hf_hub_download(name, _MODELS[0])
    except EntryNotFoundError:
        return tokenizer, hf_hub_download(name, _MODELS[1])
