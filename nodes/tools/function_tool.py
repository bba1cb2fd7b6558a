"""Making one of the server's own tools from a function."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from interlock.nodes.tools.results import ToolResult
from interlock.nodes.tools.tool import Tool
from interlock.state.base.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.base.json_data import as_text
from interlock.state.specs.policy import Action


def function_tool(
    function: Callable[[dict[str, Any]], Awaitable[Any]],
    required: list[str],
    **parameters: dict[str, Any],
) -> Tool:
    """Return a tool with the function's name and docstring, whose refusals go back to the model.

    The function must touch nothing outside this server, and be safe to repeat.
    """

    async def perform(action: Action, _: UUID) -> ToolResult:
        try:
            return {"tool_output": as_text(await function(action["args"]))}
        except (InvalidError, ConflictError, NotFoundError) as error:
            return {"tool_output": str(error), "failed": True}

    schema = {"type": "object", "properties": parameters, "required": required}
    description = " ".join((function.__doc__ or "").split())
    return Tool(function.__name__, description, schema, perform, idempotent=True, gated=False)


def parameter(kind: str, description: str, **rest: Any) -> dict[str, Any]:
    """Return the JSON Schema of one parameter of a tool."""
    return {"type": kind, "description": description, **rest}
