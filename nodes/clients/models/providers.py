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
    """Return the name of the model for agents that name none."""
    if settings.model:
        return settings.model
    return DEFAULT_OPENAI_MODEL if os.environ.get("OPENAI_API_KEY") else BUILT_IN_MODEL


@dataclass(frozen=True)
class Endpoint:
    """Where a model's OpenAI-compatible API is, and how to sign in there."""

    label: str
    """The model's full name, `provider:name`."""
    model: str
    """The name that the provider knows it by."""
    base_url: str
    api_key: str = field(default="none", repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    client: httpx2.AsyncClient | None = None
    """None for a URL that the operator set, which takes the environment's proxy."""
    context_tokens: int | None = None
    """The size of the context window. Only a local model's is known here."""

    @property
    def secrets(self) -> list[str]:
        """The values to redact from this endpoint's errors."""
        return [self.api_key, *(value for _, value in self.headers)]


class Providers:
    """Finds the endpoints of models, and owns the servers of local ones."""

    def __init__(self, settings: Settings, db: Database, vault: Vault, outbound: Outbound) -> None:
        self.settings = settings
        self._db = db
        self._vault = vault
        self._outbound = outbound
        self._local_servers: dict[str, asyncio.Task[LocalChatServer]] = {}

    async def endpoint(self, org: str, label: str) -> Endpoint:
        """Return the endpoint for `provider:name`, and start the model if it is local.

        The provider is `openai`, `ollama`, `local`, or one of the organisation's model connections.
        """
        provider, _, model = label.partition(":")
        endpoint_at = partial(Endpoint, label, model)
        match provider:
            case "openai":
                url = os.environ.get("OPENAI_BASE_URL")
                key = os.environ.get("OPENAI_API_KEY")
                if not (url or key):
                    raise ModelError(f"The model {label} needs OPENAI_API_KEY or OPENAI_BASE_URL.")
                return endpoint_at(url or OPENAI_URL, key or "none")
            case "ollama":
                return endpoint_at(_ollama_url())
            case "local":
                server = await self._local_server(label, model)
                direct = self._outbound.client(trusted=True)
                return endpoint_at(
                    server.base_url,
                    server.api_key,
                    client=direct,
                    context_tokens=server.context_tokens,
                )
        try:
            connection = await connections.unseal(self._db, self._vault, org, provider, "model")
        except NotFoundError as error:
            known = "openai, ollama, local or a connection of kind model"
            raise ModelError(f"The provider of {label} must be {known}. {error.in_full}") from None
        client = self._outbound.client(trusted=connection.trusted)
        headers = tuple((name.title(), value) for name, value in connection.headers.items())
        return endpoint_at(connection.url, headers=headers, client=client)

    def is_starting(self, label: str) -> bool:
        """Return whether a call would wait for a local model to be fetched or loaded."""
        if not label.startswith("local:"):
            return False
        start = self._local_servers.get(label)
        return start is None or not start.done()

    async def _local_server(self, label: str, model: str) -> LocalChatServer:
        """Return a local model's server. Callers share one start, and a failed one is forgotten."""
        # A builder must not make the server read its files or download what they please.
        if label not in {BUILT_IN_MODEL, self.settings.model}:
            raise ModelError(f"The model {label} can only be chosen by INTERLOCK_MODEL.")
        if label not in self._local_servers:
            start = asyncio.to_thread(LocalChatServer, model, self.settings.cache_dir / "models")
            self._local_servers[label] = asyncio.create_task(start)
        try:
            return await asyncio.shield(self._local_servers[label])
        except ModelError:
            self._local_servers.pop(label, None)
            raise

    def close(self) -> None:
        """Stop the local servers that have started."""
        for task in self._local_servers.values():
            if task.done() and not task.cancelled() and not task.exception():
                task.result().close()


def _ollama_url() -> str:
    """Return the URL of Ollama's OpenAI-compatible API, from OLLAMA_HOST or the default."""
    host = (os.environ.get("OLLAMA_HOST") or "127.0.0.1").rstrip("/")
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:11434"
    return f"{host}/v1"
