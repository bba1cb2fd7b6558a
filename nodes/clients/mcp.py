"""Sessions with MCP servers. A server may keep state, so no two users share one."""

import asyncio
import contextlib
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import httpx2

from interlock.nodes.clients.bounded_replies import MAX_BYTES, bound_reply
from interlock.nodes.clients.http import secrets_of
from interlock.nodes.clients.mcp_content import McpResult, read_result
from interlock.nodes.clients.mcp_outcomes import KEY_FIELD, CallTrace, CallTraces, trace_of
from interlock.nodes.clients.outbound import Outbound, redact
from interlock.state.base.caller import Caller
from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    NotSentError,
    OutcomeUnknownError,
)
from interlock.state.base.hops import CURRENT_HOPS, HOPS_FIELD, HOPS_OF_CALL, header_of_call
from interlock.state.base.json_data import Strict
from interlock.state.base.json_sizes import MAX_VALUES
from interlock.state.base.libraries import require_libraries
from interlock.state.base.pace import Pace
from interlock.state.stores.access.connections import Connection

if TYPE_CHECKING:
    import mcp
    from mcp_types import CallToolResult

_IDLE_SECONDS = 600
_MAX_SESSIONS = 200
_MAX_PAGES = 50
_MAX_HTTP_RESULT_VALUES = 100_000  # the SDK parses it at half the speed of our own pipe's reader
_QUOTED_CHARACTERS = 1000
_HTTP_HANDSHAKE_SECONDS = 10
# A server that does not answer would otherwise cost every step of every run its timeout.
_SKIP_SILENT_SECONDS = 30


class Command(Strict):
    """An MCP server that is started as a child process. Only the operator declares one."""

    command: str
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: Path | None = None
    orgs: list[str] | None = None
    """The organisations whose agents may use it. None: all."""

    @property
    def expanded_env(self) -> dict[str, str]:
        """`env`, with each `$NAME` replaced from this process's environment."""
        return {name: os.path.expandvars(value) for name, value in self.env.items()}

    @property
    def secrets(self) -> list[str]:
        """The values to redact: those of `env` that came from this process's environment.

        The rest, such as a path, belongs in results.
        """
        return [value for name, value in self.expanded_env.items() if value != self.env[name]]


Server = Command | Connection
"""How an MCP server is reached: as a child process, or over HTTP."""


class _SessionKey(NamedTuple):
    """Whose session it is, and with which server."""

    org: str
    user: str
    server_name: str
    url: str
    """Empty for a command."""


class Session:
    """One user's connection to one MCP server. It closes itself after it has been idle.

    The SDK's client must open and close in one asyncio task, so each session has its own.
    """

    def __init__(self, name: str, server: Server, outbound: Outbound) -> None:
        self.id = uuid.uuid4().hex
        self.name = name
        self.server = server
        self.used_at = time.monotonic()
        self.calls_in_flight = 0
        self.keeps_state = False
        self._outbound = outbound
        self._traces = CallTraces()
        self._excesses: list[str] = []
        """Why a child process was killed, if it was for the size of a reply."""
        self._ready: asyncio.Future[mcp.Client] = asyncio.Future()
        self.task = asyncio.create_task(self._keep_open())

    async def _keep_open(self) -> None:
        """Connect, hand the client over through `_ready`, and stay connected until idle."""
        try:
            async with self._connect() as client:
                self._ready.set_result(client)
                while True:
                    seconds_left = self.used_at + _IDLE_SECONDS - time.monotonic()
                    if seconds_left <= 0 and not self.calls_in_flight:
                        break
                    await asyncio.sleep(seconds_left if seconds_left > 0 else _IDLE_SECONDS)
        except (Exception, asyncio.CancelledError) as error:
            if not self._ready.done():
                self._ready.set_exception(ConnectionError(self._describe_error(error)))
                self._ready.exception()  # marks it as seen, in case its waiters have given up

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["mcp.Client"]:
        """Open the SDK's client, over a pipe or over HTTP, and note if the server keeps state."""
        import mcp
        from mcp.client.streamable_http import streamable_http_client
        from mcp_types.version import MODERN_PROTOCOL_VERSIONS

        from interlock.nodes.clients.mcp_transports import child_process, with_short_lists

        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if isinstance(self.server, Command):
                transport = child_process(
                    [self.server.command, *self.server.args],
                    env=self.server.expanded_env,
                    cwd=self.server.cwd,
                    on_excess=self._excesses.append,
                )
            else:
                http = self._outbound.own_client(trusted=self.server.trusted)
                await stack.enter_async_context(http)
                http.timeout = httpx2.Timeout(None, connect=_HTTP_HANDSHAKE_SECONDS)
                http.event_hooks = {
                    "request": [self._traces.on_request, self._add_headers],
                    "response": [self._traces.on_response, _bound_reply],
                }
                transport = streamable_http_client(
                    self.server.url, http_client=http, max_sse_event_size=MAX_BYTES
                )
            client = mcp.Client(with_short_lists(transport), validate_tool_results=False)
            await stack.enter_async_context(client)
            stateless = client.protocol_version in MODERN_PROTOCOL_VERSIONS
            self.keeps_state = isinstance(self.server, Command) or not stateless
            yield client

    async def _add_headers(self, request: httpx2.Request) -> None:
        """Add the connection's headers to a request.

        It is done for each request, because a header can hold a token that is soon replaced.
        """
        if isinstance(self.server, Connection):
            request.headers.update(self.server.headers)

    def _redact(self, text: str) -> str:
        """Return the text without this server's secrets."""
        server = self.server
        return redact(text, server.secrets if isinstance(server, Command) else secrets_of(server))

    def _describe_error(self, error: BaseException) -> str:
        """Return an error's message without secrets. Of a group, it is the first error's."""
        if self._excesses:
            return self._excesses[0]
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        message = error.in_full if isinstance(error, ActionError) else str(error)
        return self._redact(message).rstrip(".") or type(error).__name__

    async def list_tools(self) -> list["mcp.Tool"]:
        """Return the server's tools, never from a cache. Raise ConnectionError if that fails."""
        client = await asyncio.shield(self._ready)
        tools = []
        cursor = None
        try:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                tools += page.tools
                cursor = page.next_cursor
                if not cursor:
                    break
        except Exception as error:
            raise ConnectionError(self._describe_error(error)) from None
        return tools

    async def call(self, tool: str, args: dict[str, Any], key: UUID, seconds: float) -> McpResult:
        """Call a tool, with `key` as its idempotency key, and wait `seconds` for the result.

        Without a result, raise NotSentError if the request never left, DeclinedError if the server
        refused that very request, and OutcomeUnknownError in every other case.
        """
        description = f"The call to {tool} on the MCP server {self.name!r}"
        if self.task.done():
            raise NotSentError(f"{description} was not sent, because the session had ended.")
        trace = self._traces[str(key)] = CallTrace(header_of_call())
        self.calls_in_flight += 1
        try:
            async with asyncio.timeout(seconds):
                result = await self._result_of(tool, args, key)
        except TimeoutError:
            raise OutcomeUnknownError(
                f"{description} got no answer within {seconds:g} s."
            ) from None
        except Exception as error:
            raise self._call_error(description, error, trace) from None
        finally:
            self._traces.pop(str(key), None)
            self.calls_in_flight -= 1
            self.used_at = time.monotonic()
        pace = Pace()
        content = read_result(result)
        content = content._replace(text=self._redact(content.text))
        await pace.give_way()
        return content

    async def _result_of(self, tool: str, args: dict[str, Any], key: UUID) -> "CallToolResult":
        """Make the call, in more than one round if the server asks for that.

        Only its first round can be refused: after that the tool has begun. So later errors are
        raised as RuntimeError, which never counts as a refusal.
        """
        from mcp_types import InputRequiredResult

        client = self._ready.result()
        meta: Any = {KEY_FIELD: str(key)}
        if isinstance(self.server, Command):
            meta[HOPS_FIELD] = CURRENT_HOPS.get() + HOPS_OF_CALL
        first = await client.session.call_tool(tool, args, meta=meta, allow_input_required=True)
        if not isinstance(first, InputRequiredResult):
            return first
        if first.input_requests:
            raise RuntimeError("the tool asked for input, which Interlock cannot give")
        try:
            return await client.call_tool(tool, args, meta=meta, request_state=first.request_state)
        except Exception as error:
            raise RuntimeError(self._describe_error(error)) from None

    def _call_error(self, description: str, error: Exception, trace: CallTrace) -> ActionError:
        """Return the error for a call without a result. Its type says if the tool may have run."""
        from mcp import MCPError
        from mcp_types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND

        code = error.code if isinstance(error, MCPError) else None
        refusal = code in {INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND}
        error_type: type[ActionError]
        if isinstance(self.server, Command):  # over a pipe, the SDK makes up no refusal
            error_type = DeclinedError if refusal else OutcomeUnknownError
        else:
            error_type = trace.error_type(refusal=refusal)
        cause = trace.excesses[0] if trace.excesses else self._describe_error(error)
        cause = cause[:_QUOTED_CHARACTERS]
        detail = f"HTTP {trace.status}: {cause}." if trace.status else f"{cause}."
        if error_type is NotSentError:
            return error_type(f"{description} could not connect.", detail=detail)
        if error_type is OutcomeUnknownError:
            return error_type(f"{description} broke off.", detail=detail)
        if code == INVALID_PARAMS:  # the model needs the reason, to put its call right
            return error_type(f"{description} was refused: {cause}.")
        return error_type(f"{description} was refused.", detail=detail)


async def _bound_reply(response: httpx2.Response) -> None:
    if trace := trace_of(response.request):
        bound_reply(response, max_values=_MAX_HTTP_RESULT_VALUES, on_excess=trace.excesses.append)
    else:
        bound_reply(response, max_values=MAX_VALUES)


class McpSessions:
    """This process's open MCP sessions, one for each user and server."""

    def __init__(self, commands: Mapping[str, Command], outbound: Outbound) -> None:
        self._commands = commands
        self._outbound = outbound
        self._sessions: dict[_SessionKey, Session] = {}  # the least recently opened comes first
        self._closing: set[asyncio.Task[None]] = set()
        self._timed_out_at: dict[_SessionKey, float] = {}

    def command_for(self, org: str, name: str) -> Command | None:
        """Return the operator's command of this name, if the organisation may use it."""
        command = self._commands.get(name)
        return command if command and (command.orgs is None or org in command.orgs) else None

    def commands_of(self, org: str) -> list[str]:
        """Return the names of the operator's commands that the organisation may use."""
        return [name for name in self._commands if self.command_for(org, name)]

    async def open(
        self,
        caller: Caller,
        name: str,
        load_connection: Callable[[], Awaitable[Connection]],
        timeout_seconds: float,
    ) -> tuple[Session, list["mcp.Tool"]]:
        """Return the caller's session with a server, just seen to be alive, and its tools.

        A command of this name that the caller's organisation may use comes first. Otherwise
        `load_connection` gives the stored one. Raise NotSentError if the server is out of reach
        or silent.
        """
        require_libraries("mcp", NotSentError)
        server = self.command_for(caller.org, name) or await load_connection()
        url = ""
        if isinstance(server, Connection):
            url = server.url
            timeout_seconds = min(timeout_seconds, _HTTP_HANDSHAKE_SECONDS)
        key = _SessionKey(caller.org, caller.id, name, url)
        no_answer = NotSentError(
            f"The MCP server {name!r} gave no answer within {timeout_seconds:g} s."
        )
        timed_out_at = self._timed_out_at.get(key)
        if timed_out_at is not None and time.monotonic() < timed_out_at + _SKIP_SILENT_SECONDS:
            raise no_answer
        await asyncio.to_thread(__import__, "mcp")  # it would stall the event loop
        # A session that was open already may have died since. Then a new one gets a second try.
        for may_be_stale in (key in self._sessions, False):
            session = self._get_or_start(key, name, server)
            try:
                async with asyncio.timeout(timeout_seconds):
                    return session, await session.list_tools()
            except TimeoutError:
                self._timed_out_at[key] = time.monotonic()
                if not session.calls_in_flight:
                    self._drop(key, session)
                break
            except ConnectionError as error:
                self._drop(key, session)
                if not may_be_stale:
                    raise NotSentError(
                        f"The MCP server {name!r} is out of reach.", detail=f"{error}."
                    ) from None
        raise no_answer

    def _get_or_start(self, key: _SessionKey, name: str, server: Server) -> Session:
        """Return the key's live session or a new one. With too many, drop the oldest idle one."""
        session = self._sessions.pop(key, None)
        if session is None or session.task.done():
            session = Session(name, server, self._outbound)
        session.server = server
        session.used_at = time.monotonic()
        if len(self._sessions) >= _MAX_SESSIONS:
            for other_key, other in self._sessions.items():
                if not other.calls_in_flight:
                    self._drop(other_key, other)
                    break
        self._sessions[key] = session
        return session

    def _drop(self, key: _SessionKey, session: Session) -> None:
        """Forget the session and start to close it, unless another has replaced it."""
        if self._sessions.get(key) is session:
            del self._sessions[key]
            session.task.cancel()
            self._closing.add(session.task)
            session.task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        """Close every session, and wait up to five seconds for them to end."""
        for key, session in list(self._sessions.items()):
            self._drop(key, session)
        if self._closing:
            await asyncio.wait(self._closing, timeout=5)
