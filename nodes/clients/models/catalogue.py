"""The models that an organisation can use: what its providers list, and what admins recorded."""

import asyncio
import os

import httpx2
from pydantic import BaseModel

from interlock.nodes.clients.models.gateway import Models, usual_facts
from interlock.state.base.errors import InterlockError
from interlock.state.db.pool import Database
from interlock.state.specs.models import ModelFacts
from interlock.state.stores.access import connections
from interlock.state.stores.agents import model_facts

_LIST_SECONDS = 5
_MAX_CONNECTIONS = 1000


class ModelView(ModelFacts):
    """A model that the organisation can use, with what is known about it."""

    name: str
    provider: str
    default: bool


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
    unreachable = {}
    saved = await connections.summaries(db, org, after="", limit=_MAX_CONNECTIONS)
    providers = {connection.name for connection in saved if connection.kind == "model"}
    providers.add(models.default.partition(":")[0])
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        providers.add("openai")
    if os.environ.get("OLLAMA_HOST"):
        providers.add("ollama")

    async def add_models_of(name: str) -> None:
        """Add a provider's models to `names`, or the cause of its failure to `unreachable`."""
        try:
            names.update(f"{name}:{model}" for model in await _fetch_model_ids(models, org, name))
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
    items = [
        ModelView(
            name=name,
            provider=name.partition(":")[0],
            default=name == models.default,
            **dict(recorded_facts.get(name) or usual_facts(name)),
        )
        for name in sorted(names)
    ]
    return Catalogue(
        items=[item for item in items if provider in {None, item.provider}], unreachable=unreachable
    )


async def _fetch_model_ids(models: Models, org: str, provider: str) -> list[str]:
    """Return the ids that a provider's `GET /models` lists."""
    endpoint = await models.providers.endpoint(org, f"{provider}:")
    headers = {"Authorization": f"Bearer {endpoint.api_key}", **dict(endpoint.headers)}
    async with asyncio.timeout(_LIST_SECONDS), httpx2.AsyncClient() as own_client:
        url = f"{endpoint.base_url.rstrip('/')}/models"
        response = await (endpoint.client or own_client).get(url, headers=headers)
    return [str(model["id"]) for model in response.raise_for_status().json()["data"]]
