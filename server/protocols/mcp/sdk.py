"""The MCP SDK's server, built for one request."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
import orjson
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from interlock.server.protocols.mcp.calls import CALL_KEY, Host, Tool
from interlock.server.protocols.mcp.tools import find_tool, list_tools
from interlock.server.runs.cancel import cancel_on_disconnect
from interlock.server.tasks.describe import Task
from interlock.server.tasks.follow import task_updates
from interlock.server.tasks.notices import notice_of, pending_approvals_of
from interlock.server.web.mounting import App, iterate_in_own_task
from interlock.state.base.errors import InterlockError, InvalidError, UnavailableError
from interlock.state.base.json_data import as_text, clean_text, plain

Context = ServerRequestContext[Any, Any]

# A host that hears nothing for long gives the call up.
_PROGRESS_SECONDS = 5
_INSTRUCTIONS = (
    "Each tool but GetTask and CancelTask sends a message to an agent. An agent may pause until a "
    "person approves its action. You cannot approve it: tell the user, and call GetTask later. "
    "Send the conversation_id of a result with every later message of the same chat."
)
_ASK_YOUR_USER = (
    "This question is for your user. Put it to them, and do not answer it yourself. Then call "
    "{agent} with their answer, a plain yes or no, as message and with conversation_id {id}. "
    "Any other message withdraws the question."
)


def app(host: Host) -> App:
    server: Server[Any] = Server(
        "interlock",
        version=version("interlock"),
        instructions=_INSTRUCTIONS,
        get_tool_input_schema=lambda _: None,  # or else each call would list every tool
        on_list_tools=partial(_list, host),
        on_call_tool=partial(_call, host),
    )

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        # It checks no Host or Origin: a page that rebinds its name to us still has no token.
        manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=2**31)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    return serve


async def _list(
    host: Host, _: Context, params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    cursor = params.cursor if params else None
    try:
        found, more = await asyncio.shield(list_tools(host, cursor and clean_text(cursor)))
    except InvalidError as error:
        raise MCPError(types.INVALID_PARAMS, str(error)) from None
    tools = [
        types.Tool(
            name=tool.name,
            title=tool.title,
            description=tool.description,
            input_schema=tool.schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for tool in found
    ]
    return types.ListToolsResult(tools=tools, next_cursor=more)


async def _call(
    host: Host, context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    tool = await asyncio.shield(find_tool(host, clean_text(params.name)))
    if tool is None:
        raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r}.")
    count = itertools.count(1)
    try:
        async with aclosing(
            iterate_in_own_task(_work(host, context, tool, params.arguments or {}))
        ) as work:
            async for item in work:
                if isinstance(item, types.CallToolResult):
                    return item
                await context.session.report_progress(next(count), message=item)
    except InterlockError as error:
        return _result([str(error)], failed=True)
    return _result(["The task was deleted."], failed=True)


async def _work(
    host: Host, context: Context, tool: Tool, arguments: dict[str, Any]
) -> AsyncGenerator[str | types.CallToolResult]:
    """Yield what there is to report, and last the result."""
    core, caller, clock = host.core, host.caller, asyncio.get_running_loop().time
    key = host.call_key(context.request_id)
    run = await tool.run(host, arguments, {CALL_KEY: key} if key else {})
    # Only since 2026-07-28 does hanging up mean a cancel.
    hanging_up_cancels = tool.starts and context.protocol_version in MODERN_PROTOCOL_VERSIONS
    working = f"Task {run.task_id} is running."
    try:
        async with cancel_on_disconnect(core, caller, run, enabled=hanging_up_cancels):
            yield working
            told_at = clock()
            async for update in task_updates(core, caller, run.task_id, answer_only=True):
                if update and update.name == "done":
                    yield await _outcome(host, run.target.name, update.data)
                elif update and update.name == "step":
                    step = orjson.loads(orjson.dumps(update.data))
                    yield f"{step['agent']}: {step.get('notice') or step['node']}"
                elif clock() - told_at > _PROGRESS_SECONDS:
                    told_at = clock()
                    yield working
    except UnavailableError as error:
        raise UnavailableError(f"{error} {working} Fetch its outcome with GetTask.") from None


async def _outcome(host: Host, agent: str, task: Task) -> types.CallToolResult:
    text = task.answer or task.error or f"The task is {task.status}."
    if task.incomplete:
        text = f"{text}\n\n(This answer was cut short: {task.incomplete}.)"
    if task.status == "input_required" or task.approvals:
        pending = await pending_approvals_of(host.core, task)
        then = f"Call GetTask with task_id {task.task_id} for the outcome."
        if any(
            each.kind == "confirm" and each.thread_id == task.conversation_id for each in pending
        ):
            then = _ASK_YOUR_USER.format(agent=agent, id=task.conversation_id)
        text = f"{await notice_of(host.core, task, host.base_url)}\n{then}"
    # Some hosts show their model only the text.
    ids = as_text(task.model_dump(include={"task_id", "conversation_id", "status", "approvals"}))
    return _result([text, ids], failed=task.status == "failed", data=plain(task))


def _result(texts: list[str], *, failed: bool, data: Any = None) -> types.CallToolResult:
    content: list[Any] = [types.TextContent(text=text) for text in texts]
    return types.CallToolResult(content=content, structured_content=data, is_error=failed)
