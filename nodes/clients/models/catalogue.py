"""The models that an organisation can use: those that are listed, recorded or in use."""

import asyncio
from dataclasses import replace
from typing import Any

import httpx2
from pydantic import BaseModel

from interlock.nodes.clients.models import environment
from interlock.nodes.clients.models.endpoint import MAX_LISTED_VALUES, Endpoint
from interlock.nodes.clients.models.gateway import Models, usual_facts
from interlock.nodes.clients.models.known_model import listing_of
from interlock.state.base.errors import InterlockError
from interlock.state.db.pool import Database
from interlock.state.specs.models import ModelFacts, Price
from interlock.state.stores.access import connections
from interlock.state.stores.agents import agents, model_facts

_LIST_SECONDS = 5
_MAX_CONNECTIONS = 1000


class ModelView(ModelFacts):
    """A model that the organisation can use, with what is known about it."""

    name: str
    provider: str
    default: bool
    recorded: ModelFacts
    """The facts without those that are only published, which is what an edit starts from."""


class Catalogue(BaseModel):
    """The models that the organisation can use, all on one page."""

    items: list[ModelView]
    next: None = None
    unreachable: dict[str, str]
    """The providers whose models are missing here, each with the cause."""


async def list_models(models: Models, db: Database, org: str, provider: str | None) -> Catalogue:
    """Return the organisation's models, or only those of `provider`.

    Only providers that someone has configured are asked for their lists.
    """
    recorded_facts = await model_facts.by_name(db, org)
    names = {models.default, *recorded_facts}
    for _, spec in await agents.model_specs(db, org):
        names.update(name for _, name in spec.names_by_field)
    unreachable = {}
    saved = await connections.summaries(db, org, after="", limit=_MAX_CONNECTIONS)
    providers = {connection.name for connection in saved if connection.kind == "model"}
    providers.add(models.default.partition(":")[0])
    providers.update(environment.configured_providers())
    endpoints: dict[str, Endpoint] = {}

    async def add_models_of(name: str) -> None:
        """Add a provider's models to `names`, or the cause of its failure to `unreachable`."""
        try:
            endpoints[name] = await models.providers.endpoint(org, f"{name}:")
            listed = {f"{name}:{model}" for model in await _fetch_model_ids(endpoints[name])}
            if endpoints[name].api == "ollama":  # where `x` is short for `x:latest`
                listed -= {f"{known}:latest" for known in names}
            names.update(listed)
        except httpx2.HTTPStatusError as error:
            unreachable[name] = f"It answered {error.response.status_code}."
        except (httpx2.HTTPError, TimeoutError):
            unreachable[name] = "It did not answer."
        except (ValueError, KeyError, TypeError):
            unreachable[name] = "Its answer is not a list of models."
        except InterlockError as error:
            unreachable[name] = error.in_full

    await asyncio.gather(
        *(add_models_of(name) for name in providers - {"local"} if provider in {None, name})
    )
    items = []
    for name in sorted(names):
        its_provider = name.partition(":")[0]
        if provider in {None, its_provider}:
            recorded = recorded_facts.get(name) or usual_facts(name)
            facts = await _with_published(recorded, name, endpoints.get(its_provider))
            view = ModelView(
                name=name,
                provider=its_provider,
                default=name == models.default,
                recorded=recorded,
                **dict(facts),
            )
            items.append(view)
    return Catalogue(items=items, unreachable=unreachable)


async def _with_published(recorded: ModelFacts, name: str, endpoint: Endpoint | None) -> ModelFacts:
    """Return an admin's facts about a model, with the published ones where those are missing."""
    facts = recorded.model_copy()
    endpoint = endpoint and replace(endpoint, label=name)
    if name.startswith("local:") or (endpoint and endpoint.is_self_hosted):
        facts.price = facts.price or Price(input=0, output=0)
    elif endpoint and (listing := await listing_of(endpoint, endpoint.model)):
        facts.price = facts.price or listing.price
        facts.context_tokens = facts.context_tokens or listing.context_tokens
    return facts


async def _fetch_model_ids(endpoint: Endpoint) -> list[str]:
    """Return the names of the models that a provider lists."""

    async def fetch(path: str, **headers: str) -> Any:
        async with asyncio.timeout(_LIST_SECONDS):
            client = endpoint.http_client(MAX_LISTED_VALUES)
            response = await client.get(endpoint.base_url + path, headers=headers)
        return response.raise_for_status().json()

    match endpoint.api:
        case "anthropic":
            listed = await fetch("/v1/models?limit=1000", **{"anthropic-version": "2023-06-01"})
            return [str(model["id"]) for model in listed["data"]]
        case "google":
            listed = await fetch("/v1beta/models?pageSize=1000")
            return [str(model["name"]).removeprefix("models/") for model in listed["models"]]
        case "ollama":
            return [str(model["name"]) for model in (await fetch("/api/tags"))["models"]]
        case "azure":
            await fetch("/models")  # it lists what could be deployed, which cannot be called
            return []
    return [str(model["id"]) for model in (await fetch("/models"))["data"]]
