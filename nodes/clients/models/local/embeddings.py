"""Sentence embeddings from an ONNX model, on the CPU."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from langchain_core.embeddings import Embeddings

from interlock.nodes.clients.models.local import hub
from interlock.nodes.clients.models.local.failures import load_errors
from interlock.state.base.errors import ModelError

DEFAULT_EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"

_ADVICE = (
    "set INTERLOCK_EMBEDDINGS, for example to openai:text-embedding-3-small (with OPENAI_API_KEY) "
    "or to local:/path/folder (with model.onnx and tokenizer.json)"
)
# Best first: the int8 exports are a quarter of the size and faster.
_NETWORKS = tuple(
    f"{folder}{stem}.onnx"
    for stem in ("model_quantized", "model_int8", "model_quint8_avx2", "model")
    for folder in ("onnx/", "")
)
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
            folder, network = _locate(name)
            self._tokenizer = Tokenizer.from_file(folder / _TOKENIZER).compile()
            self._truncation = Truncation(_token_limit(folder))
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 3
            # More threads do not speed up a short query, and take cores from the server.
            options.intra_op_num_threads = 1
            self._session = onnxruntime.InferenceSession(
                folder / network, options, providers=["CPUExecutionProvider"]
            )
            self._inputs = frozenset(
                network_input.name for network_input in self._session.get_inputs()
            )
            # A network that is no text encoder should fail here, not in the middle of a run.
            self.embed_query("")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Return a vector for each text."""
        # An int8 model scales its activations by the range of the whole batch, padding included,
        # so only a text that runs alone always gets the same vector.
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        """Return the text's vector."""
        import numpy as np

        # The tokenizer rejects lone surrogates, which JSON can carry.
        text = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        encoded = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {
            key: np.array([ids], np.int64) for key, ids in encoded.items() if key in self._inputs
        }
        states = self._session.run(None, feed)[0][0]
        # Some exports have pooled already, and give one row.
        mean = np.atleast_2d(states).mean(axis=0, dtype=np.float64)
        vector: list[float] = (mean / (np.linalg.norm(mean) or 1.0)).tolist()
        return vector


def _locate(name: str) -> tuple[Path, str]:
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
    for file in (_TOKENIZER_CONFIG, f"{network}_data", network):
        if file in files:
            hub.download(name, file)
    return tokenizer.parent, network


def _choose_network(exists: Callable[[str], bool]) -> str:
    """Return the best ONNX file that exists. Raise if there is none, or no tokenizer."""
    network = next(filter(exists, _NETWORKS), None)
    if network is None or not exists(_TOKENIZER):
        raise ModelError(f"it needs both model.onnx (or onnx/model.onnx) and {_TOKENIZER}")
    return network


def _token_limit(folder: Path) -> int:
    """Return how many tokens of a text are read: the tokenizer's limit, and at most 512."""
    path = folder / _TOKENIZER_CONFIG
    limits = json.loads(path.read_bytes()) if path.is_file() else {}
    return int(min(limits.get("model_max_length") or _MAX_TOKENS, _MAX_TOKENS))
