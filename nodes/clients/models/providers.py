"""Turns `provider:name` into an endpoint, from the environment or from a connection."""

import asyncio
import base64
import copy
import re
from collections.abc import Mapping
from typing import Self
from urllib.parse import unquote, urlsplit

import httpx2

from interlock.nodes.clients.models import environment
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.local.chat import DEFAULT_CHAT_MODEL, LocalChatServer
from interlock.nodes.clients.outbound import Outbound
from interlock.state.base.errors import ModelError, NotFoundError
from interlock.state.base.secrets import Vault
from interlock.state.base.settings import Settings
from interlock.state.db.pool import Database
from interlock.state.specs.models import RESERVED_PROVIDERS, Api
from interlock.state.stores.access import connections

BUILT_IN_MODEL = f"local:{DEFAULT_CHAT_MODEL}"
SMALL_MODEL_NOTICE = (
    "No model is configured, so agents use SmolLM2-360M on this machine (a 720 MB download on "
    "first use). It is very small and often wrong. For a better one, set OPENAI_API_KEY, "
    "ANTHROPIC_API_KEY or GOOGLE_API_KEY, or INTERLOCK_MODEL=ollama:llama3.2."
)


def default_model(settings: Settings) -> str:
    """Return the name of the model for agents that name none."""
    return settings.model or environment.default_model() or BUILT_IN_MODEL


class Providers:
    """Finds the endpoints of models, and owns the servers of local ones."""

    def __init__(self, settings: Settings, db: Database, vault: Vault, outbound: Outbound) -> None:
        self.settings = settings
        self._db = db
        self._vault = vault
        self._outbound = outbound
        self._local_servers: dict[str, asyncio.Task[LocalChatServer]] = {}
        self._unsaved: Mapping[str, connections.Connection] = {}

    def with_connections(self, unsaved: Mapping[str, connections.Connection]) -> Self:
        """Return these providers, with connections that come before the saved ones."""
        other = copy.copy(self)
        other._unsaved = unsaved
        return other

    async def endpoint(self, org: str, label: str) -> Endpoint:
        """Return the endpoint for `provider:name`, and start the model if it is local.

        An organisation's connection wins over a built-in provider of the same name.
        """
        provider = label.partition(":")[0]
        if provider == "local":
            return await self._local_endpoint(label)
        if provider not in RESERVED_PROVIDERS:
            try:
                return await self._connection_endpoint(org, label)
            except NotFoundError as error:
                if provider not in environment.PROVIDERS:
                    known = ", ".join([*environment.PROVIDERS, "local"])
                    raise ModelError(
                        f"The provider of {label} must be {known} or a connection of kind model. "
                        f"{error.in_full}"
                    ) from None
        access = environment.access_to(label)
        return _endpoint(label, access, self._outbound.client(trusted=True))

    async def _connection_endpoint(self, org: str, label: str) -> Endpoint:
        """Return the endpoint of the organisation's model connection, or raise NotFoundError."""
        name = label.partition(":")[0]
        connection = self._unsaved.get(name) or await connections.unseal(
            self._db, self._vault, org, name, "model"
        )
        access = environment.Access(
            api=connection.provider or "compatible",
            url=connection.url,
            headers=connection.headers,
            setting=f"the connection {name}",
        )
        return _endpoint(label, access, self._outbound.client(trusted=connection.trusted))

    async def _local_endpoint(self, label: str) -> Endpoint:
        """Return the endpoint of a model that runs in a child of this process."""
        server = await self._local_server(label, label.partition(":")[2])
        return Endpoint(
            label=label,
            api="compatible",
            base_url=server.base_url,
            headers=(("Authorization", f"Bearer {server.api_key}"),),
            outbound=self._outbound.client(trusted=True),
            setting="INTERLOCK_MODEL",
            context_tokens=server.context_tokens,
        )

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
        if (server := _started(self._local_servers.get(label))) and server.has_ended:
            del self._local_servers[label]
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
        for server in filter(None, map(_started, self._local_servers.values())):
            server.close()


def _started(start: asyncio.Task[LocalChatServer] | None) -> LocalChatServer | None:
    """Return the server that a start has made, or None if it has not."""
    if start and start.done() and not start.cancelled() and not start.exception():
        return start.result()
    return None


def _endpoint(label: str, access: environment.Access, outbound: httpx2.AsyncClient) -> Endpoint:
    """Return the endpoint for a URL as people paste it: with a query, or with a route's path."""
    url = urlsplit(access.url)
    headers = dict(access.headers)
    credentials, _, host = url.netloc.rpartition("@")
    if credentials:
        headers["Authorization"] = (
            "Basic " + base64.b64encode(unquote(credentials).encode()).decode()
        )
    api, path = _api_and_base_path(access.api, url.path, url.query)
    return Endpoint(
        label=label,
        api=api,
        base_url=f"{url.scheme}://{host}{path}",
        query=url.query,
        headers=tuple(headers.items()),
        outbound=outbound,
        setting=access.setting,
    )


def _api_and_base_path(api: Api, path: str, query: str) -> tuple[Api, str]:
    """Return the API that a URL's path stands for, and the path that this API's SDK starts from."""
    path = re.sub(r"/(chat/completions|responses|embeddings)$", "", path.rstrip("/"))
    match api:
        case "azure" if "/deployments/" in path:
            return "compatible", path  # a deployment's own URL has no Responses API
        case "azure" if not path.endswith("/v1"):
            # Only the older form, without /v1, takes a dated `api-version`.
            is_dated = re.search(r"api-version=\d", query)
            return api, path.removesuffix("/openai") + ("/openai" if is_dated else "/openai/v1")
        case "anthropic" | "google" | "ollama":
            return api, re.sub(r"/(v1(/messages)?|v1beta|api)$", "", path)
    return api, path
