"""A tool agent's allow-list, as tools: from MCP servers, and those that the operator wrote."""

import asyncio
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from pydantic import BaseModel, ValidationError

from interlock.nodes.actions.hold import check_hold
from interlock.nodes.clients.mcp import Session
from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.results import Result
from interlock.nodes.tools.tool import Tool, Toolbox
from interlock.state.base.errors import (
    ActionError,
    InterlockError,
    InvalidError,
    NotFoundError,
    NotSentError,
)
from interlock.state.specs.agents import McpSource, ToolAgent, wire_name
from interlock.state.specs.policy import Action
from interlock.state.stores.approvals import ledger

_STATE_LOST = "The session with {} was restarted, so whatever state it kept is lost."


def python_tool(name: str, tool: BaseTool, *, idempotent: bool, read_only: bool) -> Tool:
    async def perform(action: Action, _: UUID) -> Any:
        _check_types(tool, action["args"])
        try:
            return {"tool_output": await tool.ainvoke(action["args"])}
        except (GraphBubbleUp, ActionError):
            raise
        except Exception as error:
            # A ToolException is its author's answer to the model. Any other may follow the act.
            if read_only or isinstance(error, ToolException):
                return {"tool_output": f"{type(error).__name__}: {error}", "failed": True}
            raise

    parameters = convert_to_openai_tool(tool)["function"]["parameters"]
    return Tool(name, tool.description, parameters, perform, idempotent, read_only=read_only)


def _check_types(tool: BaseTool, args: dict[str, Any]) -> None:
    """Refuse arguments that fit the JSON Schema and not the Python types, before the tool runs."""
    schema = tool.tool_call_schema
    try:
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            schema.model_validate(args)
    except ValidationError as error:
        raise NotSentError(f"The call is not valid: {InvalidError.of(error)}.") from None


def toolbox(agent: str, spec: ToolAgent, registered: Mapping[str, Tool]) -> Toolbox:
    async def tools(only: str | None) -> dict[str, Tool]:
        for name in spec.tools:
            if name not in registered:
                raise NotFoundError(f"There is no tool {name!r} in this server's --config.")
        sources = [s for s in spec.mcp if only is None or only in map(wire_name, s.tools)]
        found = [registered[name] for name in spec.tools]
        for listed in await asyncio.gather(*(_mcp_tools(agent, each) for each in sources)):
            found += listed
        if only is None:
            faults = {str(tool.fault): tool.fault.detail for tool in found if tool.fault}
            if not (found := [tool for tool in found if not tool.fault]):
                raise NotSentError(" ".join(faults), detail=" ".join(faults.values()).strip())
            for fault, detail in faults.items():
                _notice(agent, f"{fault} Going on without it.", detail)
        return {wire_name(tool.name): tool for tool in found}

    return tools


async def _mcp_tools(agent: str, source: McpSource) -> list[Tool]:
    scope, name = current_run_context(), source.connection
    try:
        session, listed = await scope.clients.mcp.open(
            scope.run.caller, name, lambda: scope.connection(name, "mcp"), source.timeout_seconds
        )
    except (NotSentError, NotFoundError) as error:
        return [_missing(source, wanted, error) for wanted in source.tools]
    offered = {tool.name: tool for tool in listed}
    return [
        _mcp_tool(agent, source, session, offered[wanted])
        if wanted in offered
        else _missing(
            source, wanted, NotSentError(f"The MCP server {name!r} has no tool {wanted!r}.")
        )
        for wanted in source.tools
    ]


def _missing(source: McpSource, name: str, fault: InterlockError) -> Tool:
    async def perform(*_: Any) -> None:
        raise NotSentError(str(fault), detail=fault.detail)

    return Tool(
        name,
        "",
        {},
        perform,
        idempotent=name in source.idempotent,
        read_only=name in source.read_only,
        context={"connection": source.connection},
        fault=fault,
    )


def _mcp_tool(agent: str, source: McpSource, session: Session, listed: Any) -> Tool:
    hints = listed.annotations
    read_only = listed.name in source.read_only or bool(hints and hints.read_only_hint)

    async def perform(action: Action, key: UUID) -> Result:
        scope, name = current_run_context(), source.connection
        earlier = await ledger.last_session(scope.db, scope.run.thread_id, name)
        if not read_only:
            await check_hold()
        text, failed = await session.call(listed.name, action["args"], key, source.timeout_seconds)
        if session.keeps_state and earlier not in {None, session.id}:
            _notice(agent, _STATE_LOST.format(name))
            text = f"{_STATE_LOST.format(name)}\n{text}"
        return {"tool_output": text, "failed": failed, "connection": name, "session": session.id}

    return Tool(
        listed.name,
        listed.description or "",
        listed.input_schema,
        perform,
        idempotent=listed.name in source.idempotent or bool(hints and hints.idempotent_hint),
        read_only=read_only,
        context={"connection": source.connection},
    )


def _notice(agent: str, text: str, detail: str = "") -> None:
    notice = {"agent": agent, "node": "tool", "notice": text}
    current_run_context().emit("step", notice | ({"detail": detail} if detail else {}))
