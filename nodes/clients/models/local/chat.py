"""A chat model behind an OpenAI-compatible server, in a child of this process."""

import importlib.util
import json
import secrets
import subprocess
import sys
import weakref
from pathlib import Path

from interlock.nodes.clients.models.local.failures import load_errors
from interlock.nodes.clients.models.local.weights import find_gguf
from interlock.state.base.errors import ModelError

DEFAULT_CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_ADVICE = (
    "set INTERLOCK_MODEL, for example to openai:gpt-5.4-mini (with OPENAI_API_KEY), "
    "ollama:llama3.2 or local:/path/model.gguf"
)
_PROGRAM = Path(__file__).with_name("llama_process.py")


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
            if not importlib.util.find_spec("xllamacpp"):
                raise ModuleNotFoundError(name="xllamacpp")
            path = find_gguf(name, cache_dir)
            _check_is_gguf(path)
            # It ends when its input does, and so also if this process is killed.
            self._process = subprocess.Popen(
                [sys.executable, "-P", _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            self._stop = weakref.finalize(self, _stop, self._process)
            address = self._load(name, path)
            self.base_url = f"{address}/v1"
            self.context_tokens = _ask_context_tokens(address, self.api_key)

    def _load(self, name: str, path: Path) -> str:
        """Have the child load the model, and return the address at which it serves."""
        assert self._process.stdin and self._process.stdout  # noqa: S101 (both are pipes)
        settings = {"alias": Path(name).name, "path": str(path), "api_key": self.api_key}
        print(json.dumps(settings), file=self._process.stdin, flush=True)
        reply: str = self._process.stdout.readline().strip()
        if reply.startswith("http://"):
            return reply
        self.close()
        raise ModelError(
            reply
            or f"llama.cpp could not serve {path}: it is damaged, or too large for memory, "
            f"or its architecture ({_architecture(path)}) is not supported"
        )

    @property
    def has_ended(self) -> bool:
        """Whether it serves no longer, as when the system has killed it for its memory."""
        return self._process.poll() is not None

    def close(self) -> None:
        """Stop serving and free the model. Requests under way lose their connection."""
        self._stop()


def _check_is_gguf(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file")


def _architecture(path: Path) -> str:
    """Return the architecture that a GGUF file names, for an error message."""
    from gguf import GGUFReader

    try:
        return repr(GGUFReader(path).fields["general.architecture"].contents())
    except (LookupError, ValueError):
        return "unreadable"


def _ask_context_tokens(address: str, api_key: str) -> int:
    """Ask the running server how many tokens one request can hold."""
    import httpx2

    reply = httpx2.get(
        f"{address}/slots",
        headers={"Authorization": f"Bearer {api_key}"},
        timeout=60,
        trust_env=False,
    )
    return min(int(slot["n_ctx"]) for slot in reply.raise_for_status().json())


def _stop(process: subprocess.Popen[str]) -> None:
    with process:  # closes its pipes, and waits for it
        process.kill()
