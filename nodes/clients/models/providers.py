"""Turns `provider:name` into an OpenAI-compatible endpoint."""

import asyncio
import os
from dataclasses import dataclass, field
from functools import partial

import httpx2

from interlock.nodes.clients.models.local.chat import DEFAULT_CHAT_MODEL, LocalChatServer
from interlock.nodes.clients.outbound import Outbound
from interlock.state.base.errors import ModelError, NotFoundError
from interlock.state.base.secrets import Vault
from interlock.state.base.settings import Settings
from interlock.state.db.pool import Database
from interlock.state.stores.access import connections

BUILT_IN_MODEL = f"local:{DEFAULT_CHAT_MODEL}"
# The cheaper, newer models reason by default, and then refuse tools on chat completions.
DEFAULT_OPENAI_MODEL = "openai:gpt-5.4-mini"
OPENAI_URL = "https://api.openai.com/v1"
SMALL_MODEL_NOTICE = (
    "No model is configured, so agents use SmolLM2-360M on this machine (a 720 MB download on "
    "first use). It is very small and often wrong. For a better one, set OPENAI_API_KEY, or "
    "INTERLOCK_MODEL=ollama:llama3.2."
)


def default_model(settings: Settings) -> str:
    if settings.model:
        return settings.model
    return DEFAULT_OPENAI_MODEL if os.environ.get("OPENAI_API_KEY") else BUILT_IN_MODEL


@dataclass(frozen=True)
class Endpoint:
    label: str
    model: str
    base_url: str
    api_key: str = field(default="none", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    client: httpx2.AsyncClient | None = None
    """None for a URL that the operator set, which takes the environment's proxy."""
    context_tokens: int | None = None

    @property
    def secrets(self) -> list[str]:
        return [self.api_key, *(value for _, value in self.headers)]


class Providers:
    def __init__(self, settings: Settings, db: Database, vault: Vault, outbound: Outbound) -> None:
        self.settings = settings
        self._db = db
        self._vault = vault
        self._outbound = outbound
        self._local: dict[str, asyncio.Task[LocalChatServer]] = {}

    async def endpoint(self, org: str, label: str) -> Endpoint:
        provider, _, model = label.partition(":")
        at = partial(Endpoint, label, model)
        match provider:
            case "openai":
                url, key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
                if not (url or key):
                    raise ModelError(f"The model {label} needs OPENAI_API_KEY or OPENAI_BASE_URL.")
                return at(url or OPENAI_URL, key or "none")
            case "ollama":
                return at(_ollama_url())
            case "local":
                server = await self._local_server(label, model)
                direct = self._outbound.client(trusted=True)
                return at(server.base_url, server.api_key, (), direct, server.context_tokens)
        try:
            found = await connections.unseal(self._db, self._vault, org, provider, "model")
        except NotFoundError as error:
            known = "openai, ollama, local or a connection of kind model"
            raise ModelError(f"The provider of {label} must be {known}. {error.in_full}") from None
        client = self._outbound.client(trusted=found.trusted)
        headers = tuple((name.title(), value) for name, value in found.headers.items())
        return at(found.url, headers=headers, client=client)

    def is_starting(self, label: str) -> bool:
        """Whether a call would wait for a local model to be fetched or loaded."""
        return label.startswith("local:") and not (
            label in self._local and self._local[label].done()
        )

    async def _local_server(self, label: str, model: str) -> LocalChatServer:
        # A builder must not make the server read its files or download what they please.
        if label not in {BUILT_IN_MODEL, self.settings.model}:
            raise ModelError(f"The model {label} can only be chosen by INTERLOCK_MODEL.")
        if label not in self._local:
            start = asyncio.to_thread(LocalChatServer, model, self.settings.cache_dir / "models")
            self._local[label] = asyncio.create_task(start)
        try:
            return await asyncio.shield(self._local[label])
        except ModelError:
            self._local.pop(label, None)
            raise

    def close(self) -> None:
        for task in self._local.values():
            if task.done() and not task.cancelled() and not task.exception():
                task.result().close()


def _ollama_url() -> str:
    host = (os.environ.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/")
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:11434"
    return f"{host}/v1"
