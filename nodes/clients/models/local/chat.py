"""A chat model behind an OpenAI-compatible server inside this process."""

import os
import secrets
import weakref
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from interlock.nodes.clients.models.local.failures import load_errors
from interlock.nodes.clients.models.local.sockets import hang_up
from interlock.nodes.clients.models.local.weights import find_gguf
from interlock.state.base.errors import ModelError

DEFAULT_CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_ADVICE = (
    "set INTERLOCK_MODEL, for example to openai:gpt-5.4-mini (with OPENAI_API_KEY), "
    "ollama:llama3.2 or local:/path/model.gguf"
)
_HOST = "127.0.0.1"
# Each slot has a context of its own, so one long request cannot fail another. The rest queue.
_SLOTS = 2
_SLOT_TOKENS = 4096


class LocalChatServer:
    """Serves one model on loopback until it is closed or collected, or the process exits.

    `name` is a GGUF file, a hub repo of GGUF files (`owner/model` or `owner/model/file.gguf`), or
    a hub repo of llama-architecture safetensors. Starting blocks, and may download and convert.
    """

    base_url: str
    api_key: str
    context_tokens: int
    """The most that one request can hold, prompt and reply together."""

    def __init__(self, name: str, cache_dir: Path) -> None:
        self.api_key = secrets.token_urlsafe(32)
        with load_errors(f"the local chat model {name!r}", _ADVICE):
            # A missing extra should show before a long download does.
            import xllamacpp

            path = find_gguf(name, cache_dir)
            _read_ahead(path)
            params = _configure(xllamacpp.CommonParams(), name, path, self.api_key)
            try:
                # The server stops when its last reference goes, so this list holds the only one.
                server_holder = [xllamacpp.Server(params)]
            except RuntimeError as error:
                raise ModelError(
                    f"llama.cpp could not serve {path}: it is damaged, or too large for memory, "
                    f"or its architecture ({_architecture(path)}) is not supported"
                ) from error
            address = server_holder[0].listening_address
            self._stop = weakref.finalize(self, _stop, server_holder, urlsplit(address).port or 0)
            self.base_url = f"{address}/v1"
            self.context_tokens = _ask_context_tokens(address, self.api_key)

    def close(self) -> None:
        """Stop serving and free the model. Requests under way lose their connection."""
        self._stop()


def _read_ahead(path: Path) -> None:
    """Check that the file is GGUF, and read it through so that the system caches it."""
    # xllamacpp holds the GIL while it loads, so the wait for the disk is better spent here.
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file")
        while file.read(1 << 24):
            pass


def _architecture(path: Path) -> str:
    """Return the architecture that a GGUF file names, for an error message."""
    from gguf import GGUFReader

    try:
        return repr(GGUFReader(path).fields["general.architecture"].contents())
    except (LookupError, ValueError):
        return "unreadable"


def _configure(params: Any, name: str, path: Path, api_key: str) -> Any:
    """Fill in llama.cpp's parameters for a private server of this file, and return them."""
    params.model.path = str(path)
    params.model_alias = {Path(name).name}
    params.hostnames = [_HOST]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.cors_origins = ""
    params.cors_credentials = False
    # Silent: a request's errors reach its client, and a normal stop would log one as well.
    params.verbosity = 0
    params.n_parallel = _SLOTS
    params.n_ctx = _SLOTS * _SLOT_TOKENS
    # A stop, a cancelled request and the other slot all wait for the batch under way.
    params.n_batch = params.n_ubatch = 64
    # Left alone, the cache of earlier prompts grows to 8 GiB.
    params.cache_ram_mib = 256
    # Both lengthen the load, during which no other Python thread runs.
    params.warmup = params.fit_params = False
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _thread_count()
    return params


def _thread_count() -> int:
    """Return how many threads the model gets: half the cores, from one to eight."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # The threads wait for one another at every layer, so one that shares a core slows them all.
    return min(max((cores or 1) // 2, 1), 8)


def _ask_context_tokens(address: str, api_key: str) -> int:
    """Ask the running server how many tokens one request can hold."""
    import httpx2

    # The answer comes from the server's main loop, which proves that the loop is running. A stop
    # that arrives any earlier can be missed.
    reply = httpx2.get(
        f"{address}/slots",
        headers={"Authorization": f"Bearer {api_key}"},
        timeout=60,
        trust_env=False,
    )
    return min(int(slot["n_ctx"]) for slot in reply.raise_for_status().json())


def _stop(server_holder: list[object], port: int) -> None:
    """Close the server's connections, then drop the last reference to it, which stops it."""
    # The destructor stops generating and then, holding the GIL, waits for every open request.
    # Such a request ends only when its connection does.
    hang_up(_HOST, port)
    server_holder.clear()
