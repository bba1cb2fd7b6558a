"""What a tool is, and what it is called with."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import as_text, clean_text
from interlock.state.records.runs import Run

CALL_KEY = "mcp_call"


@dataclass(frozen=True)
class Host:
    """The MCP client that sent this request."""

    core: Core
    caller: Caller
    base_url: str
    session: str | None

    def call_key(self, request_id: Any) -> str | None:
        return clean_text(f"{self.session} {as_text(request_id)}") if self.session else None


@dataclass(frozen=True)
class Tool:
    """Every tool names a task. The door follows it, and answers when it ends or pauses."""

    name: str
    title: str
    description: str
    schema: dict[str, Any]
    run: Callable[[Host, dict[str, Any], dict[str, Any]], Awaitable[Run]]
    """Takes the arguments, and the metadata for a task that it starts."""
    starts: bool = True
    """The task is this call's own, so cancelling the call cancels it."""
    read_only: bool = False


class Toolbox(Protocol):
    """One kind of tools."""

    async def page(self, host: Host, after: str) -> tuple[list[Tool], str | None]:
        """Those after the cursor, which is "" at first, and the next cursor if there are more."""

    async def find(self, host: Host, name: str) -> Tool | None: ...
