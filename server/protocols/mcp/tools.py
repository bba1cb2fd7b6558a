"""The types that all MCP tools share: a tool, a toolbox and the host that calls them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text, clean_text
from interlock.state.records.runs import Run

CALL_KEY = "mcp_call"
"""The field of a task's metadata that holds the key of the tool call that started it."""


@dataclass(frozen=True)
class Host:
    """The MCP client that sent this request."""

    core: Core
    caller: Caller
    base_url: str
    session: str | None
    """The request's `Mcp-Session-Id`."""

    def call_key(self, request_id: Any) -> str | None:
        """Return the key by which a later cancel finds this call's task. None without a session."""
        return clean_text(f"{self.session} {as_text(request_id)}") if self.session else None


@dataclass(frozen=True)
class Tool:
    """An MCP tool. A call starts or finds a task, and is answered when that ends or pauses."""

    name: str
    title: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of its arguments."""
    run: Callable[[Host, dict[str, Any], dict[str, Any]], Awaitable[Run]]
    """Takes the host, the arguments and the metadata for a new task. Returns the task's run."""
    starts_task: bool = True
    """Whether the task is this call's own, so that cancelling the call cancels it."""
    read_only: bool = False


@dataclass(frozen=True)
class ToolPage:
    """One page of a list of tools."""

    tools: list[Tool]
    next_cursor: str | None
    """None on the last page."""


class Toolbox(Protocol):
    """A source of tools of one kind."""

    async def page(self, host: Host, after: str) -> ToolPage:
        """Return the tools after a cursor, which is "" for the first page."""

    async def find(self, host: Host, name: str) -> Tool | None:
        """Return the tool with this name, or None if this toolbox has none."""


def string_arguments_schema(descriptions: dict[str, str], *, required: str) -> dict[str, Any]:
    """Return the JSON Schema of arguments that are all strings, from their descriptions by name.

    Plain strings with no unions are what every host's models can fill.
    """
    properties = {
        name: {"type": "string", "description": description}
        for name, description in descriptions.items()
    }
    return {"type": "object", "properties": properties, "required": [required]}
