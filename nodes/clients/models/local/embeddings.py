"""Sentence embeddings from a model that runs on the CPU, in ONNX Runtime."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from interlock.nodes.clients.models.local import hub
from interlock.nodes.clients.models.local.failures import load_errors
from interlock.state.base.errors import ModelError

DEFAULT_EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
"""It reads only English."""
MULTILINGUAL_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"

# The multilingual model puts all short texts that are not English near each other, whatever they
# say. These say nothing, so their mean is that shared direction. Stored vectors depend on them.
_FILLERS = (
    *("那个", "这样的话", "ну вот", "это самое", "あのう", "それで", "also dann", "na ja"),
    *("pues eso", "bueno pues", "eh bien", "그러니까", "يعني", "तो फिर"),
)

_ADVICE = (
    "set INTERLOCK_EMBEDDINGS, for example to openai:text-embedding-3-small (with OPENAI_API_KEY) "
    "or to local:/path/folder (with model.onnx and tokenizer.json)"
)
# Best first: the int8 exports are a quarter of the size and faster.
_ONNX_FILES = tuple(
    f"{folder}{stem}.onnx"
    for stem in ("model_quantized", "model_int8", "model_quint8_avx2", "model")
    for folder in ("onnx/", "")
)
_SAFETENSORS = "model.safetensors"
_NETWORKS = (*_ONNX_FILES, _SAFETENSORS)
_TOKENIZER = "tokenizer.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_MAX_TOKENS = 512
# Tokenizing comes before truncation, so a huge text is cut first. Real tokens are far shorter.
_MAX_CHARACTERS = _MAX_TOKENS * 64


class LocalEmbeddings(Embeddings):
    """Mean-pooled unit vectors of the first 512 tokens of each text. Safe across threads.

    `name` is a hub repo or a folder. Loading blocks, and may download.
    """

    def __init__(self, name: str) -> None:
        with load_errors(f"the local embedding model {name!r}", _ADVICE):
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"
            import onnxruntime
            from tokenizers import Tokenizer, Truncation

            # The variable comes too late if a user's graph has imported onnxruntime already.
            onnxruntime.disable_telemetry_events()
            folder, network = locate_model(name)
            self._tokenizer = Tokenizer.from_file(folder / _TOKENIZER).compile()
            self._truncation = Truncation(_token_limit(folder))
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 3
            # More threads do not speed up a short query, and take cores from the server.
            options.intra_op_num_threads = 1
            self._bert = None
            if network == _SAFETENSORS:
                from interlock.nodes.clients.models.local.bert import Bert

                self._bert = Bert(folder / network)
            self._session = onnxruntime.InferenceSession(
                self._bert.network() if self._bert else folder / network,
                options,
                providers=["CPUExecutionProvider"],
            )
            self._inputs = frozenset(
                network_input.name for network_input in self._session.get_inputs()
            )
            self._shared_direction: NDArray[np.float64] | None = None
            # A network that is no text encoder should fail here, not in the middle of a run.
            self.embed_query("")
            if name == MULTILINGUAL_EMBEDDING_MODEL:
                mean = np.mean(self.embed_documents(list(_FILLERS)), axis=0)
                self._shared_direction = mean / np.linalg.norm(mean)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Return a vector for each text."""
        # An int8 model scales its activations by the range of the whole batch, padding included,
        # so only a text that runs alone always gets the same vector.
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        """Return the text's vector."""
        # The tokenizer rejects lone surrogates, which JSON can carry.
        text = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        states = self._session.run(None, self._feed(tokens))[0][0]
        # Some exports have pooled already, and give one row.
        mean = np.atleast_2d(states).mean(axis=0, dtype=np.float64)
        if self._shared_direction is not None:
            mean -= (mean @ self._shared_direction) * self._shared_direction
        vector: list[float] = (mean / (np.linalg.norm(mean) or 1.0)).tolist()
        return vector

    def has_word(self, word: str) -> bool:
        """Return whether the model's vocabulary has this word as one token."""
        return self._tokenizer.token_to_id(word) is not None

    def _feed(self, tokens: Any) -> dict[str, Any]:
        """Return the network's inputs for a tokenized text."""
        if self._bert:
            return self._bert.inputs(tokens.ids)
        encoded = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        return {
            key: np.array([ids], np.int64) for key, ids in encoded.items() if key in self._inputs
        }


def locate_model(name: str) -> tuple[Path, str]:
    """Return the model's folder and the network's path within it, downloading them if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder, _choose_network(lambda file: (folder / file).is_file())
    if not hub.is_repo(name):
        raise ModelError("there is no such folder, and a name on the hub looks like owner/model")
    if tokenizer := hub.cached(name, _TOKENIZER):
        for network in _NETWORKS:
            if hub.cached(name, network):
                return tokenizer.parent, network

    files = hub.list_files(name)
    network = _choose_network(lambda file: file in files)
    # The network comes last, so that finding it in the cache means that the rest is there too.
    tokenizer = hub.download(name, _TOKENIZER)
    companion = "config.json" if network == _SAFETENSORS else f"{network}_data"
    for file in (_TOKENIZER_CONFIG, companion, network):
        if file in files:
            hub.download(name, file)
    return tokenizer.parent, network


def _choose_network(exists: Callable[[str], bool]) -> str:
    """Return the best file of weights that exists. Raise if there is none, or no tokenizer."""
    network = next(filter(exists, _NETWORKS), None)
    if network is None or not exists(_TOKENIZER):
        raise ModelError(
            f"it needs both model.onnx (or onnx/model.onnx, or {_SAFETENSORS}) and {_TOKENIZER}"
        )
    return network


def _token_limit(folder: Path) -> int:
    """Return how many tokens of a text are read: the tokenizer's limit, and at most 512."""
    path = folder / _TOKENIZER_CONFIG
    limits = json.loads(path.read_bytes()) if path.is_file() else {}
    return int(min(limits.get("model_max_length") or _MAX_TOKENS, _MAX_TOKENS))
