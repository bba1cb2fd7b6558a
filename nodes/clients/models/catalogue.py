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
    name: str
    provider: str
    default: bool


class Catalogue(BaseModel):
    items: list[ModelView]
    next: None = None
    unreachable: dict[str, str]
    """The providers whose models are missing here, each with the cause."""


async def list_models(models: Models, db: Database, org: str, provider: str | None) -> Catalogue:
    """Only providers that someone has configured are asked."""
    known = await model_facts.known(db, org)
    names, unreachable = {models.default, *known}, {}
    saved = await connections.summaries(db, org, after="", limit=_MAX_CONNECTIONS)
    providers = {each.name for each in saved if each.kind == "model"} | {
        models.default.partition(":")[0]
    }
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        providers.add("openai")
    if os.environ.get("OLLAMA_HOST"):
        providers.add("ollama")

    async def ask(name: str) -> None:
        try:
            names.update(f"{name}:{model}" for model in await _offered(models, org, name))
        except httpx2.HTTPStatusError as error:
            unreachable[name] = f"It answered {error.response.status_code}."
        except (httpx2.HTTPError, TimeoutError):
            unreachable[name] = "It did not answer."
        except (ValueError, KeyError, TypeError):
            unreachable[name] = "Its answer is not a list of models."
        except InterlockError as error:
            unreachable[name] = error.in_full

    await asyncio.gather(*(ask(name) for name in providers - {"local"} if provider in {None, name}))
    items = [
        ModelView(
            name=name,
            provider=name.partition(":")[0],
            default=name == models.default,
            **dict(known.get(name) or usual_facts(name)),
        )
        for name in sorted(names)
    ]
    return Catalogue(
        items=[i for i in items if provider in {None, i.provider}], unreachable=unreachable
    )


async def _offered(models: Models, org: str, provider: str) -> list[str]:
    endpoint = await models.providers.endpoint(org, f"{provider}:")
    headers = {"Authorization": f"Bearer {endpoint.api_key}", **dict(endpoint.headers)}
    async with asyncio.timeout(_LIST_SECONDS), httpx2.AsyncClient() as own:
        url = f"{endpoint.base_url.rstrip('/')}/models"
        response = await (endpoint.client or own).get(url, headers=headers)
    return [str(model["id"]) for model in response.raise_for_status().json()["data"]]
