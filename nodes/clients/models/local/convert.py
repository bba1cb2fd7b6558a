"""Rewrite llama-architecture safetensors as a Q8_0 GGUF file, without torch.

This module needs the `local` extra, so import it only when there is something to convert.
"""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from pydantic import BaseModel

from interlock.state.base.errors import ModelError

_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_F32 = gguf.GGMLQuantizationType.F32


class _Config(BaseModel):
    """What llama.cpp needs from config.json."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int
    rms_norm_eps: float
    rope_theta: float = 10_000

    @property
    def head_size(self) -> int:
        """The number of dimensions of one attention head."""
        return self.head_dim or self.hidden_size // self.num_attention_heads


def check_supported(folder: Path) -> None:
    """Raise ModelError if the model's architecture or tokenizer cannot be converted.

    Such a model might convert without complaint and then talk nonsense.
    """
    _read_config(folder)
    _pre_tokenizer(_read_json(folder / "tokenizer.json"))


def to_gguf(folder: Path, shards: Sequence[Path], target: Path) -> None:
    """Convert the weights in `shards`, whose configuration and tokenizer are in `folder`."""
    config = _read_config(folder)
    tensors = _name_tensors(shards, config)
    with closing(gguf.GGUFWriter(target, "llama")) as writer:
        _describe_network(writer, config)
        _describe_tokenizer(writer, folder, config)
        # Declaring all tensors before writing any keeps only one in memory at a time.
        for name, tensor in tensors.items():
            kind = _storage_type(tensor.shape)
            size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)))
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            values = _read_values(tensor)
            if ".attn_q." in name or ".attn_k." in name:
                values = _interleave_halves(values, config.head_size)
            writer.write_tensor_data(gguf.quantize(values, _storage_type(tensor.shape)))


def _unsupported(what: str) -> ModelError:
    """Return the error for something that cannot be converted."""
    return ModelError(f"{what} cannot be converted, so name a repo with this model as GGUF files")


def _read_json(path: Path) -> dict[str, Any]:
    """Return the object in one of the model's JSON files, which must exist."""
    if not path.is_file():
        raise _unsupported(f"a model without {path.name}")
    return dict(json.loads(path.read_bytes()))


def _read_config(folder: Path) -> _Config:
    """Return the folder's config.json, or raise ModelError if it is not plain llama."""
    config = _read_json(folder / "config.json")
    if (architecture := config.get("model_type")) != "llama":
        raise _unsupported(f"the architecture {architecture!r} is not llama and")
    # transformers 5 moves both the scaling and the base frequency into rope_parameters.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise _unsupported(f"the RoPE scaling {scaling!r}")
    if (activation := config.get("hidden_act", "silu")) != "silu":
        raise _unsupported(f"the activation {activation!r}")
    return _Config.model_validate(config | rope)


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """Return the name under which llama.cpp knows this tokenizer's way of splitting text."""
    split = tokenizer.get("pre_tokenizer") or {"type": "no pre-tokenizer"}
    steps = [step["type"] for step in split.get("pretokenizers", [split])]
    match [tokenizer["model"].get("type"), *steps]:
        case ["BPE", "Digits", "ByteLevel"]:
            return "smollm"
        case ["BPE", "ByteLevel"]:
            return "gpt-2"
        case other:
            raise _unsupported(f"the tokenizer ({', '.join(map(str, other))})")


def _describe_network(writer: gguf.GGUFWriter, config: _Config) -> None:
    """Write the network's sizes and constants into the file's metadata."""
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads or config.num_attention_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: _Config) -> None:
    """Write the vocabulary, its merges and its special tokens into the file's metadata."""
    tokenizer = _read_json(folder / "tokenizer.json")
    # The embedding table may have more rows than there are tokens, and each row needs a name.
    texts = [f"<unused {index}>" for index in range(config.vocab_size)]
    kinds = [gguf.TokenType.UNUSED] * config.vocab_size
    for text, index in tokenizer["model"]["vocab"].items():
        texts[index] = text
        kinds[index] = gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        texts[added["id"]] = added["content"]
        kinds[added["id"]] = kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _name_tensors(shards: Sequence[Path], config: _Config) -> dict[str, LocalTensor]:
    """Return the shards' tensors by the names that llama.cpp expects."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {}
    for shard in shards:
        for source, tensor in SafetensorsLocal(shard).tensors.items():
            # llama.cpp computes this table from rope_theta.
            if source.endswith(".inv_freq"):
                continue
            if (name := names.get_name(source, try_suffixes=(".weight", ".bias"))) is None:
                raise _unsupported(f"the tensor {source}")
            tensors[name] = tensor
    return tensors


def _storage_type(shape: tuple[int, ...]) -> gguf.GGMLQuantizationType:
    """Return Q8_0 for a matrix whose rows divide into its blocks, and float32 otherwise."""
    block, _ = gguf.GGML_QUANT_SIZES[_Q8_0]
    return _Q8_0 if len(shape) == 2 and shape[1] % block == 0 else _F32


def _read_values(tensor: LocalTensor) -> NDArray[np.float32]:
    """Read a tensor from its shard as float32."""
    data_range = tensor.data_range
    if data_range.offset + data_range.size > data_range.filename.stat().st_size:
        raise ModelError(f"{data_range.filename} is cut short")
    raw = np.asarray(tensor.mmap_bytes())
    match tensor.dtype:
        case "BF16":
            # numpy lacks bfloat16, which is the upper half of a float32.
            values = (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
        case "F16":
            values = raw.view("<f2").astype(np.float32)
        case "F32":
            values = raw.view("<f4").astype(np.float32)
        case other:
            raise _unsupported(f"weights of type {other}")
    return values.reshape(tensor.shape)


def _interleave_halves(values: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Reorder each head's rows: transformers rotates row i with i + half, llama.cpp with i + 1."""
    rows = np.arange(len(values)).reshape(-1, 2, head_size // 2)
    return values[rows.transpose(0, 2, 1).ravel()]
