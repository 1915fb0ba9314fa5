"""Sentence embeddings from an ONNX model, when the `semantic` extra is installed."""

import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from pipeline.late_imports import IMPORT_LOCK
from pipeline.views.search.captions import Vector

_FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
_TOKENS = 256


class SentenceModel:
    """`name` is a Hugging Face model, or a folder with the same two files."""

    def __init__(self, name: str) -> None:
        with IMPORT_LOCK:
            import onnxruntime  # the extra is optional, and slow to import
            from tokenizers import Tokenizer

        self.name = name
        model, tokenizer = (_find(name, file) for file in _FILES)
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._model = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [item.name for item in self._model.get_inputs()]

    def embed(self, text: str) -> Vector:
        # One text at a time: a quantised model's output depends on what shares its batch.
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        tokens = self._model.run(None, {name: given[name] for name in self._inputs})[0][0]
        mean = tokens.mean(axis=0)
        vector: Vector = (mean / np.linalg.norm(mean)).astype(np.float32)
        return vector


@cache
def sentence_model(name: str) -> SentenceModel | None:
    """None without the extra, or with a warning if the model can't be had: words still work."""
    if name == "none" or not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        return None
    try:
        return SentenceModel(name)
    except Exception as error:  # the three libraries share no base class
        warnings.warn(
            f"Searching by words alone: the model {name!r} could not be loaded "
            f"({type(error).__name__}). Set embedding_model to a folder that holds "
            f'{" and ".join(_FILES)}, or to "none".',
            stacklevel=2,
        )
        return None


def _find(name: str, file: str) -> str:
    if (folder := Path(name).expanduser()).is_dir():
        return str(folder / file)
    with IMPORT_LOCK:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file)
    return cached if isinstance(cached, str) else hf_hub_download(name, file)
