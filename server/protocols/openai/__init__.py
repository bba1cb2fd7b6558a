"""OpenAI's chat API, with an agent's slug as the model."""

from typing import Any

import orjson
from litestar import Request, Response, Router, get
from litestar.params import FromPath

from interlock.server.protocols.openai.completions import create_completion, get_completion
from interlock.server.protocols.openai.wire import error_body
from interlock.server.tasks.listings import Listing, listing_of, page_of_listings
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.errors import problem_response
from interlock.state.base.errors import UnauthenticatedError
from interlock.state.base.json_data import dumps

_MOST_MODELS = 100_000  # OpenAI's list has no pages


def _model(agent: Listing) -> dict[str, Any]:
    return {
        "id": agent.slug,
        "object": "model",
        "created": agent.created,
        "owned_by": "interlock",
        "name": agent.name,
        "description": agent.description,
    }


@get("/models")
async def list_models(caller: TheCaller, core: TheCore) -> dict[str, Any]:
    """Every agent that the caller can talk to."""
    found, _ = await page_of_listings(core, caller, after="", limit=_MOST_MODELS)
    return {"object": "list", "data": [_model(each) for each in found]}


@get("/models/{model:str}")
async def get_model(model: FromPath[str], caller: TheCaller, core: TheCore) -> dict[str, Any]:
    return _model(await listing_of(core, await core.compiler.target(caller.org, model)))


def _error(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    response = problem_response(request, error)
    details = orjson.loads(response.content)
    status = 400 if details["status"] == 422 else details["status"]
    field = next((each["field"] for each in details.get("errors", ())), None)
    body = dumps(error_body(status, details["detail"], field or None))
    return Response(
        body, status_code=status, headers=response.headers, media_type="application/json"
    )


router = Router(
    "/v1",
    route_handlers=[list_models, get_model, create_completion, get_completion],
    # The application's own handler for a missing token is the more specific, and would win.
    exception_handlers={Exception: _error, UnauthenticatedError: _error},
    tags=["openai"],
)
