"""All the MCP tools on offer. None decides what waits for approvers, whatever the token's roles."""

from interlock.server.protocols.mcp.agents import AgentToolbox
from interlock.server.protocols.mcp.tasks import TaskToolbox
from interlock.server.protocols.mcp.tools import Host, Tool, Toolbox, ToolPage
from interlock.server.protocols.mcp.workflows import WorkflowToolbox
from interlock.state.base.errors import InvalidError

_TOOLBOXES: tuple[Toolbox, ...] = (TaskToolbox(), AgentToolbox(), WorkflowToolbox())
"""In the order in which they are listed and searched."""


async def find_tool(host: Host, name: str) -> Tool | None:
    """Return the host's tool with this name, from the first toolbox that has one."""
    for toolbox in _TOOLBOXES:
        if tool := await toolbox.find(host, name):
            return tool
    return None


async def list_tools(host: Host, cursor: str | None) -> ToolPage:
    """Return one page of the host's tools. A cursor is `<toolbox's index>:<toolbox's cursor>`.

    A page goes on into the next toolbox, because many hosts read only the first page.
    """
    first_index, _, after = (cursor or "0:").partition(":")
    if first_index not in map(str, range(len(_TOOLBOXES))):
        raise InvalidError("cursor", "is not one from this server")
    tools: list[Tool] = []
    for index in range(int(first_index), len(_TOOLBOXES)):
        page = await _TOOLBOXES[index].page(host, after)
        tools.extend(page.tools)
        if page.next_cursor:
            return ToolPage(tools, next_cursor=f"{index}:{page.next_cursor}")
        after = ""  # the next toolbox is read from its start
    return ToolPage(tools, next_cursor=None)
