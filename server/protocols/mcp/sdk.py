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

from interlock.server.protocols.mcp.catalog import find_tool, list_tools
from interlock.server.protocols.mcp.tools import CALL_KEY, Host, Tool
from interlock.server.runs.cancel import cancel_on_disconnect
from interlock.server.tasks.describe import Task
from interlock.server.tasks.follow import task_updates
from interlock.server.tasks.notices import notice_of, pending_approvals_of
from interlock.server.web.mounting import App, iterate_in_own_task
from interlock.state.base.errors import InterlockError, InvalidError, UnavailableError
from interlock.state.base.hops import CURRENT_HOPS, HOPS_FIELD, continuing_from
from interlock.state.base.json_data import as_text, clean_text, plain
from interlock.state.records.marks import with_note_if_cut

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


def build_app(host: Host) -> App:
    """Return the ASGI app that serves one MCP request of this host."""
    server: Server[Any] = Server(
        "interlock",
        version=version("interlock"),
        instructions=_INSTRUCTIONS,
        get_tool_input_schema=lambda _: None,  # or else each call would list every tool
        on_list_tools=partial(_on_list_tools, host),
        on_call_tool=partial(_on_call_tool, host),
    )

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        # It checks no Host or Origin: a page that rebinds its name to us still has no token.
        manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=2**31)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    return serve


async def _on_list_tools(
    host: Host, _: Context, params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    """Answer `tools/list` with one page of the host's tools."""
    cursor = params.cursor if params else None
    try:
        page = await asyncio.shield(list_tools(host, cursor and clean_text(cursor)))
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
        for tool in page.tools
    ]
    return types.ListToolsResult(tools=tools, next_cursor=page.next_cursor)


async def _on_call_tool(
    host: Host, context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    """Answer `tools/call`: run the tool, report its task's progress, and return the result."""
    tool = await asyncio.shield(find_tool(host, clean_text(params.name)))
    if tool is None:
        raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r}.")
    progress = itertools.count(1)
    reports = _run_tool(host, context, tool, params.arguments or {})
    try:
        async with aclosing(iterate_in_own_task(reports)) as open_reports:
            async for report in open_reports:
                if isinstance(report, types.CallToolResult):
                    return report
                await context.session.report_progress(next(progress), message=report)
    except InterlockError as error:
        return _tool_result([str(error)], failed=True)
    return _tool_result(["The task was deleted."], failed=True)


async def _run_tool(
    host: Host, context: Context, tool: Tool, arguments: dict[str, Any]
) -> AsyncGenerator[str | types.CallToolResult]:
    """Run a tool and follow its task. Yield progress messages, and last the result.

    No result comes if the task is deleted.
    """
    core = host.core
    caller = host.caller
    clock = asyncio.get_running_loop().time
    call_key = host.call_key(context.request_id)
    with continuing_from(_hops_of(context)):
        run = await tool.run(host, arguments, {CALL_KEY: call_key} if call_key else {})
    # Only since MCP 2026-07-28 does a disconnect mean a cancel.
    disconnect_cancels = tool.starts_task and context.protocol_version in MODERN_PROTOCOL_VERSIONS
    still_running = f"Task {run.task_id} is running."
    try:
        async with cancel_on_disconnect(core, caller, run, enabled=disconnect_cancels):
            yield still_running
            reported_at = clock()
            async for update in task_updates(core, caller, run.task_id, answer_only=True):
                if update and update.name == "done":
                    yield await _task_result(host, run.target.name, update.data)
                elif update and update.name == "step":
                    # The step may be a fragment of unparsed JSON.
                    step = orjson.loads(orjson.dumps(update.data))
                    yield f"{step['agent']}: {step.get('notice') or step['node']}"
                elif clock() - reported_at > _PROGRESS_SECONDS:
                    reported_at = clock()
                    yield still_running
    except UnavailableError as error:
        raise UnavailableError(f"{error} {still_running} Fetch its outcome with GetTask.") from None


def _hops_of(context: Context) -> int:
    """Return the count of a call. One that has come through a command has it in its `_meta`."""
    in_meta = (context.meta or {}).get(HOPS_FIELD)
    return max(CURRENT_HOPS.get(), in_meta if isinstance(in_meta, int) else 0)


async def _task_result(host: Host, agent: str, task: Task) -> types.CallToolResult:
    """Return the tool result for a task that has ended or paused."""
    text = task.answer or task.error or f"The task is {task.status}."
    text = with_note_if_cut(text, task.incomplete)
    if task.status == "input_required" or task.approvals:
        next_step = await _next_step(host, agent, task)
        text = f"{await notice_of(host.core, task, host.base_url)}\n{next_step}"
    # Some hosts show their model only the text, so the ids are repeated there.
    ids = as_text(task.model_dump(include={"task_id", "conversation_id", "status", "approvals"}))
    return _tool_result([text, ids], failed=task.status == "failed", data=plain(task))


async def _next_step(host: Host, agent: str, task: Task) -> str:
    """Return what the host's model should do about a waiting task: ask its user, or check later."""
    for approval in await pending_approvals_of(host.core, task):
        if approval.kind == "confirm" and approval.thread_id == task.conversation_id:
            return _ASK_YOUR_USER.format(agent=agent, id=task.conversation_id)
    return f"Call GetTask with task_id {task.task_id} for the outcome."


def _tool_result(texts: list[str], *, failed: bool, data: Any = None) -> types.CallToolResult:
    """Return a tool result with one block for each text, and `data` as its structured content."""
    content: list[Any] = [types.TextContent(text=text) for text in texts]
    return types.CallToolResult(content=content, structured_content=data, is_error=failed)
