"""Models: which there are, what is known about them, and what a task's calls used."""

from typing import Any
from uuid import UUID

from litestar import Router, delete, get, put
from litestar.params import FromPath, FromQuery, JSONBody

from interlock.nodes.clients.models.catalogue import Catalogue, ModelView, list_models
from interlock.server.tasks.lookup import latest_run
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Page
from interlock.state.base.errors import InvalidError
from interlock.state.specs.models import ModelFacts, ModelSpec, ToolCalls
from interlock.state.stores.agents import model_facts
from interlock.state.stores.runs import model_calls


@get("/models")
async def get_models(
    caller: TheCaller,
    core: TheCore,
    q: FromQuery[str] = "",
    provider: FromQuery[str | None] = None,
    tag: FromQuery[str | None] = None,
    tool_calls: FromQuery[ToolCalls | None] = None,
    min_context_tokens: FromQuery[int | None] = None,
    max_input_price: FromQuery[float | None] = None,
) -> Catalogue:
    """List the models that your organisation can use. Needs the role builder or admin.

    A filter on a fact, such as the price, leaves out the models for which that fact is not
    recorded.
    """
    caller.require_builder("see models")

    def matches_filters(model: ModelView) -> bool:
        is_within_price = max_input_price is None or (
            model.price and model.price.input <= max_input_price
        )
        return bool(
            q.casefold() in model.name.casefold()
            and tag in {None, *model.tags}
            and tool_calls in {None, model.tool_calls}
            and (model.context_tokens or 0) >= (min_context_tokens or 0)
            and is_within_price
        )

    found = await list_models(core.clients.models, core.db, caller.org, provider)
    return found.model_copy(update={"items": list(filter(matches_filters, found.items))})


def _parse_model_name(path: str) -> str:
    """Return the model's name from the rest of a URL's path, or raise InvalidError."""
    try:
        return str(ModelSpec.parse(path.lstrip("/")).name)
    except InvalidError as error:
        _field, cause = error.faults[0]
        raise InvalidError("name", cause) from None


@put("/models/{name:path}")
async def put_model(
    name: FromPath[str], data: JSONBody[ModelFacts], caller: TheCaller, core: TheCore
) -> ModelFacts:
    """Record a model's price, context window and way of calling tools. Needs the role admin."""
    caller.require_admin("change models")
    await core.db.transact(
        lambda tx: model_facts.save(tx, caller.org, _parse_model_name(name), data, by=caller.id)
    )
    return data


@delete("/models/{name:path}")
async def delete_model(name: FromPath[str], caller: TheCaller, core: TheCore) -> None:
    """Delete the facts that your organisation recorded about a model. Needs the role admin."""
    caller.require_admin("change models")
    await core.db.transact(
        lambda tx: model_facts.delete(tx, caller.org, _parse_model_name(name), by=caller.id)
    )


@get("/tasks/{task_id:uuid}/model-calls")
async def list_model_calls(
    task_id: FromPath[UUID], caller: TheCaller, core: TheCore
) -> Page[dict[str, Any]]:
    """List a task's model calls, oldest first: agent, model, tokens, cost and time."""
    await latest_run(core, caller, task_id)  # raises unless the caller may see the task
    return Page(items=await model_calls.of_task(core.db, task_id), next=None)


router = Router(
    "/api", route_handlers=[get_models, put_model, delete_model, list_model_calls], tags=["models"]
)
