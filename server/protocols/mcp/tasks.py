"""The MCP tools that act on an existing task: GetTask and CancelTask."""

from typing import Any
from uuid import UUID

from interlock.server.protocols.mcp.tools import Host, Tool, ToolPage, string_arguments_schema
from interlock.server.runs.cancel import cancel_task
from interlock.server.tasks.lookup import latest_run
from interlock.state.base.json_data import Input
from interlock.state.records.runs import Run


class _TaskArguments(Input):
    """The arguments of GetTask and CancelTask."""

    task_id: UUID


async def _get_task(host: Host, arguments: dict[str, Any], _metadata: dict[str, Any]) -> Run:
    """Return the latest run of the task that the arguments name."""
    return await latest_run(host.core, host.caller, _TaskArguments.parse(arguments).task_id)


async def _cancel_task(host: Host, arguments: dict[str, Any], metadata: dict[str, Any]) -> Run:
    """Cancel the task that the arguments name, and return its latest run."""
    run = await _get_task(host, arguments, metadata)
    await cancel_task(host.core, host.caller, run)
    return run


_SCHEMA = string_arguments_schema(
    {"task_id": "The task_id of an earlier result."}, required="task_id"
)
_TOOLS = (
    Tool(
        name="GetTask",
        title="Get a task",
        description="Fetch the outcome of a task, such as one that paused for a person's approval.",
        schema=_SCHEMA,
        run=_get_task,
        starts_task=False,
        read_only=True,
    ),
    Tool(
        name="CancelTask",
        title="Cancel a task",
        description="Stop a task, and withdraw the approvals that it waits for.",
        schema=_SCHEMA,
        run=_cancel_task,
        starts_task=False,
    ),
)


class TaskToolbox:
    """GetTask and CancelTask. Their names have capitals, so no agent's slug can hide them."""

    async def page(self, host: Host, after: str) -> ToolPage:
        """Return both tools, as the only page."""
        return ToolPage(list(_TOOLS), next_cursor=None)

    async def find(self, host: Host, name: str) -> Tool | None:
        """Return GetTask or CancelTask by name, or None for any other name."""
        return next((tool for tool in _TOOLS if tool.name == name), None)
