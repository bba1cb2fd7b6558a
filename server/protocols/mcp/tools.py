"""The tools on offer. None decides what waits for approvers, whatever roles the token has."""

from typing import Any
from uuid import UUID

from interlock.server.protocols.mcp.calls import Host, Tool, Toolbox
from interlock.server.protocols.mcp.workflows import Workflows
from interlock.server.runs.cancel import cancel_task
from interlock.server.tasks.listings import Listing, listing_of, page_of_listings
from interlock.server.tasks.lookup import latest_run
from interlock.server.tasks.start import TaskRequest, start_task
from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.base.json_data import Input
from interlock.state.records.runs import Run

_PAGE = 500


class _Message(Input):
    message: str
    conversation_id: UUID | None = None


class _TaskId(Input):
    task_id: UUID


def _schema(required: str, **described: str) -> dict[str, Any]:
    """All strings, and no unions: that is what every host's models can fill."""
    properties = {name: {"type": "string", "description": text} for name, text in described.items()}
    return {"type": "object", "properties": properties, "required": [required]}


def _agent_tool(agent: Listing) -> Tool:
    async def send(host: Host, arguments: dict[str, Any], metadata: dict[str, Any]) -> Run:
        asked = TaskRequest(**dict(_Message.parse(arguments)), metadata=metadata)
        return await start_task(host.core, host.caller, host.caller.org, agent.slug, asked)

    skills = (f"- {skill.name}: {skill.description}".removesuffix(": ") for skill in agent.skills)
    schema = _schema(
        "message",
        message="What to ask of the agent.",
        conversation_id=(
            "From an earlier result. Always send it within the same chat: without it the agent "
            "knows nothing of what it has done or asked."
        ),
    )
    return Tool(agent.slug, agent.name, "\n".join([agent.description, *skills]), schema, send)


class _Agents:
    async def page(self, host: Host, after: str) -> tuple[list[Tool], str | None]:
        found, more = await page_of_listings(host.core, host.caller, after=after, limit=_PAGE)
        return [_agent_tool(each) for each in found], more

    async def find(self, host: Host, name: str) -> Tool | None:
        try:
            target = await host.core.compiler.target(host.caller.org, name)
        except NotFoundError:
            return None
        return _agent_tool(await listing_of(host.core, target))


async def _get(host: Host, arguments: dict[str, Any], _: dict[str, Any]) -> Run:
    return await latest_run(host.core, host.caller, _TaskId.parse(arguments).task_id)


async def _cancel(host: Host, arguments: dict[str, Any], _: dict[str, Any]) -> Run:
    run = await _get(host, arguments, {})
    await cancel_task(host.core, host.caller, run)
    return run


class _Tasks:
    """Their names have capitals, so no slug can hide them."""

    def __init__(self) -> None:
        schema = _schema("task_id", task_id="The task_id of an earlier result.")
        fetches = "Fetch the outcome of a task, such as one that paused for a person's approval."
        cancels = "Stop a task, and withdraw the approvals that it waits for."
        self._tools = [
            Tool("GetTask", "Get a task", fetches, schema, _get, starts=False, read_only=True),
            Tool("CancelTask", "Cancel a task", cancels, schema, _cancel, starts=False),
        ]

    async def page(self, host: Host, after: str) -> tuple[list[Tool], str | None]:
        return self._tools, None

    async def find(self, host: Host, name: str) -> Tool | None:
        return next((tool for tool in self._tools if tool.name == name), None)


def toolboxes() -> list[Toolbox]:
    """In the order in which they are listed and searched."""
    return [_Tasks(), _Agents(), Workflows()]


async def find_tool(host: Host, name: str) -> Tool | None:
    for toolbox in toolboxes():
        if tool := await toolbox.find(host, name):
            return tool
    return None


async def list_tools(host: Host, cursor: str | None) -> tuple[list[Tool], str | None]:
    """A page goes on into the next toolbox, because many hosts read only the first."""
    first, _, after = (cursor or "0:").partition(":")
    if first not in map(str, range(len(toolboxes()))):
        raise InvalidError("cursor", "is not one from this server")
    tools: list[Tool] = []
    for index, toolbox in list(enumerate(toolboxes()))[int(first) :]:
        found, more = await toolbox.page(host, after)
        tools, after = tools + found, ""
        if more:
            return tools, f"{index}:{more}"
    return tools, None
