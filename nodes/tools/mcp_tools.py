"""The tools of an MCP server, as tools of the loop."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from interlock.nodes.actions.send_check import check_destination, check_may_send
from interlock.nodes.clients.mcp import Session
from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.results import ToolResult
from interlock.nodes.tools.tool import Tool, tell_of_tools, unavailable_tool
from interlock.state.base.errors import InterlockError, NotFoundError, NotSentError
from interlock.state.base.json_schema import with_runnable_patterns
from interlock.state.specs.mcp_source import McpSource
from interlock.state.specs.policy import Action
from interlock.state.stores.access.connections import Connection
from interlock.state.stores.actions import ledger

_STATE_LOST = "The session with {} was restarted, so whatever state it kept is lost."


async def mcp_tools(agent: str, source: McpSource) -> list[Tool]:
    """Return the tools that the agent may use on one MCP server, reachable or not."""
    context = current_run_context()
    name = source.connection
    try:
        session, listed = await context.clients.mcp.open(
            context.run.caller,
            name,
            lambda: context.connection(name, "mcp"),
            source.timeout_seconds,
        )
    except (NotSentError, NotFoundError) as error:
        return [_unavailable_tool(source, wanted, error) for wanted in source.tools]
    offered = {tool.name: tool for tool in listed}
    tools = []
    for wanted in source.tools:
        if wanted in offered:
            tools.append(_mcp_tool(agent, source, session, offered[wanted]))
        else:
            fault = NotSentError(f"The MCP server {name!r} has no tool {wanted!r}.")
            tools.append(_unavailable_tool(source, wanted, fault))
    return tools


def _unavailable_tool(source: McpSource, name: str, fault: InterlockError) -> Tool:
    """Return a stand-in for an MCP tool that cannot be called, which raises the reason."""
    return replace(
        unavailable_tool(source.connection, name, fault),
        idempotent=name in source.idempotent,
        read_only=name in source.read_only,
    )


def _mcp_tool(agent: str, source: McpSource, session: Session, listed: Any) -> Tool:
    """Return a tool that an MCP server has listed, as a tool of the loop."""
    hints = listed.annotations
    read_only = listed.name in source.read_only or bool(hints and hints.read_only_hint)

    async def perform(action: Action, key: UUID) -> ToolResult:
        context = current_run_context()
        name = source.connection
        last_session = await ledger.last_session(context.db, context.run.thread_id, name)
        if isinstance(session.server, Connection):
            check_destination(session.server)
        if not read_only:
            await check_may_send()
        reply = await session.call(listed.name, action["args"], key, source.timeout_seconds)
        text = reply.text
        if session.keeps_state and last_session not in {None, session.id}:
            tell_of_tools(agent, _STATE_LOST.format(name))
            text = f"{_STATE_LOST.format(name)}\n{text}"
        result = ToolResult(
            tool_output=text, failed=reply.is_error, connection=name, session=session.id
        )
        if reply.images:
            result["images"] = reply.images
        return result

    return Tool(
        listed.name,
        listed.description or "",
        with_runnable_patterns(listed.input_schema),
        perform,
        idempotent=listed.name in source.idempotent or bool(hints and hints.idempotent_hint),
        read_only=read_only,
        context={"connection": source.connection},
        request={"connection": source.connection},
    )
