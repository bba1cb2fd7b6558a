"""Tools that the server itself gives a model. They touch nothing outside and are safe to repeat."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from interlock.nodes.tools.results import Result
from interlock.nodes.tools.tool import Tool
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.json_data import as_text
from interlock.state.specs.policy import Action


def own_tool(
    use: Callable[[dict[str, Any]], Awaitable[Any]], needs: list[str], **fields: dict[str, Any]
) -> Tool:
    """Named and described by the function, whose refusals go back to the model."""

    async def perform(action: Action, _: UUID) -> Result:
        try:
            return {"tool_output": as_text(await use(action["args"]))}
        except (InvalidError, ConflictError, NotFoundError) as error:
            return {"tool_output": str(error), "failed": True}

    schema = {"type": "object", "properties": fields, "required": needs}
    about = " ".join((use.__doc__ or "").split())
    return Tool(use.__name__, about, schema, perform, idempotent=True, gated=False)


def field(kind: str, description: str, **rest: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **rest}
