"""Sessions with MCP servers. A server may keep state, so no two users share one."""

import asyncio
import contextlib
import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

import httpx2

from interlock.nodes.clients.http import secrets_of
from interlock.nodes.clients.mcp_outcomes import KEY_FIELD, Watch, Watches
from interlock.nodes.clients.outbound import Outbound, redact
from interlock.state.base.caller import Caller
from interlock.state.base.errors import (
    ActionError,
    DeclinedError,
    NotSentError,
    OutcomeUnknownError,
)
from interlock.state.base.json_data import Strict, as_text
from interlock.state.stores.access.connections import Connection

if TYPE_CHECKING:
    import mcp
    from mcp_types import CallToolResult

_IDLE_SECONDS = 600
_MAX_SESSIONS = 200
_MAX_PAGES = 50
_QUOTED_CHARACTERS = 1000
_MAX_REPLY_BYTES = 20_000_000
_HTTP_GREETING_SECONDS = 10
# A server that does not answer would otherwise cost every step of every run its timeout.
_SHUN_SECONDS = 30


class Command(Strict):
    """A server that starts as a command. Only the operator declares one."""

    command: str
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: Path | None = None
    orgs: list[str] | None = None
    """The organisations whose agents may use it. None: all."""

    @property
    def filled_env(self) -> dict[str, str]:
        return {name: os.path.expandvars(value) for name, value in self.env.items()}

    @property
    def secrets(self) -> list[str]:
        """What came from our own environment. The rest, such as a path, belongs in results."""
        return [value for name, value in self.filled_env.items() if value != self.env[name]]


Server = Command | Connection


class Session:
    """The SDK's client must open and close in one task, so each session has its own."""

    def __init__(self, name: str, server: Server, outbound: Outbound) -> None:
        self.id = uuid.uuid4().hex
        self.name = name
        self.server = server
        self.used_at = time.monotonic()
        self.calls = 0
        self.keeps_state = False
        self._outbound = outbound
        self._watches = Watches()
        self._ready: asyncio.Future[mcp.Client] = asyncio.Future()
        self.task = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        try:
            async with self._connect() as client:
                self._ready.set_result(client)
                while (left := self.used_at + _IDLE_SECONDS - time.monotonic()) > 0 or self.calls:  # noqa: ASYNC110
                    await asyncio.sleep(left if left > 0 else _IDLE_SECONDS)
        except (Exception, asyncio.CancelledError) as error:
            if not self._ready.done():
                self._ready.set_exception(ConnectionError(self._cause(error)))
                self._ready.exception()  # its waiters may have given up

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["mcp.Client"]:
        import mcp
        from mcp.client.streamable_http import streamable_http_client
        from mcp_types.version import MODERN_PROTOCOL_VERSIONS

        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if isinstance(self.server, Command):
                how = self.server.model_dump(exclude={"orgs", "env"})
                transport = mcp.StdioServerParameters(**how, env=self.server.filled_env)
            else:
                http = self._outbound.own_client(trusted=self.server.trusted)
                await stack.enter_async_context(http)
                http.timeout = httpx2.Timeout(None, connect=_HTTP_GREETING_SECONDS)
                http.event_hooks = {
                    "request": [self._sign, self._watches.on_request],
                    "response": [self._watches.on_response, _refuse_if_large],
                }
                transport = streamable_http_client(
                    self.server.url, http_client=http, max_sse_event_size=_MAX_REPLY_BYTES
                )
            client = mcp.Client(transport, validate_tool_results=False)
            await stack.enter_async_context(client)
            stateless = client.protocol_version in MODERN_PROTOCOL_VERSIONS
            self.keeps_state = isinstance(self.server, Command) or not stateless
            yield client

    async def _sign(self, request: httpx2.Request) -> None:
        """On each request, because a header can hold a token that is soon replaced."""
        if isinstance(self.server, Connection):
            request.headers.update(self.server.headers)

    def _clean(self, text: str) -> str:
        server = self.server
        return redact(text, server.secrets if isinstance(server, Command) else secrets_of(server))

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = error.in_full if isinstance(error, ActionError) else str(error)
        return self._clean(said).rstrip(".") or type(error).__name__

    async def list_tools(self) -> list["mcp.Tool"]:
        client, found, cursor = await asyncio.shield(self._ready), [], None
        try:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                found += page.tools
                if not (cursor := page.next_cursor):
                    break
        except Exception as error:
            raise ConnectionError(self._cause(error)) from None
        return found

    async def call(
        self, tool: str, args: dict[str, Any], key: UUID, seconds: float
    ) -> tuple[str, bool]:
        """Return the result as text, and whether it reports a failure.

        Without a result, raise NotSentError if the request never left, DeclinedError if the server
        refused that very request, and OutcomeUnknownError in every other case.
        """
        what = f"The call to {tool} on the MCP server {self.name!r}"
        if self.task.done():
            raise NotSentError(f"{what} was not sent, because the session had ended.")
        watch = self._watches[str(key)] = Watch()
        self.calls += 1
        try:
            async with asyncio.timeout(seconds):
                result = await self._result_of(tool, args, key)
        except TimeoutError:
            raise OutcomeUnknownError(f"{what} got no answer within {seconds:g} s.") from None
        except Exception as error:
            raise self._failure(what, error, watch) from None
        finally:
            self._watches.pop(str(key), None)
            self.calls -= 1
            self.used_at = time.monotonic()
        parts = [
            getattr(getattr(part, "resource", part), "text", None) or f"[{part.type}]"
            for part in result.content
        ]
        text = "\n".join(parts) or as_text(result.structured_content or "")
        return self._clean(text), bool(result.is_error)

    async def _result_of(self, tool: str, args: dict[str, Any], key: UUID) -> "CallToolResult":
        """Make the call. Only its first round can be refused: after that the tool has begun."""
        from mcp_types import InputRequiredResult

        client = self._ready.result()
        meta: Any = {KEY_FIELD: str(key)}
        first = await client.session.call_tool(tool, args, meta=meta, allow_input_required=True)
        if not isinstance(first, InputRequiredResult):
            return first
        if first.input_requests:
            raise RuntimeError("the tool asked for input, which Interlock cannot give")
        try:
            return await client.call_tool(tool, args, meta=meta, request_state=first.request_state)
        except Exception as error:
            raise RuntimeError(self._cause(error)) from None

    def _failure(self, what: str, error: Exception, watch: Watch) -> ActionError:
        from mcp import MCPError
        from mcp_types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND

        code = error.code if isinstance(error, MCPError) else None
        refusal = code in {INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND}
        kind: type[ActionError]
        if isinstance(self.server, Command):  # over a pipe, the SDK makes up no refusal
            kind = DeclinedError if refusal else OutcomeUnknownError
        else:
            kind = watch.failure(refusal=refusal)
        cause = self._cause(error)[:_QUOTED_CHARACTERS]
        detail = f"HTTP {watch.status}: {cause}." if watch.status else f"{cause}."
        if kind is NotSentError:
            return kind(f"{what} could not connect.", detail=detail)
        if kind is OutcomeUnknownError:
            return kind(f"{what} broke off.", detail=detail)
        if code == INVALID_PARAMS:  # the model needs the reason, to put its call right
            return kind(f"{what} was refused: {cause}.")
        return kind(f"{what} was refused.", detail=detail)


async def _refuse_if_large(response: httpx2.Response) -> None:
    if int(response.headers.get("content-length", 0)) > _MAX_REPLY_BYTES:
        raise httpx2.ReadError(f"its reply is larger than {_MAX_REPLY_BYTES} bytes")


class McpSessions:
    def __init__(self, commands: Mapping[str, Command], outbound: Outbound) -> None:
        self._commands = commands
        self._outbound = outbound
        self._sessions: dict[tuple[str, ...], Session] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._silent_at: dict[tuple[str, ...], float] = {}

    async def open(
        self, caller: Caller, name: str, stored: Callable[[], Awaitable[Connection]], seconds: float
    ) -> tuple[Session, list["mcp.Tool"]]:
        """The caller's session, just seen to be alive, and its tools."""
        command = self._commands.get(name)
        allowed = command and (command.orgs is None or caller.org in command.orgs)
        server = command if command and allowed else await stored()
        key = (caller.org, caller.id, name, "")
        if isinstance(server, Connection):
            key, seconds = (*key[:3], server.url), min(seconds, _HTTP_GREETING_SECONDS)
        silent = NotSentError(f"The MCP server {name!r} gave no answer within {seconds:g} s.")
        if time.monotonic() < self._silent_at.get(key, -_SHUN_SECONDS) + _SHUN_SECONDS:
            raise silent
        await asyncio.to_thread(__import__, "mcp")  # it would stall the event loop
        for may_be_stale in (key in self._sessions, False):
            session = self._session(key, name, server)
            try:
                async with asyncio.timeout(seconds):
                    return session, await session.list_tools()
            except TimeoutError:
                self._silent_at[key] = time.monotonic()
                if not session.calls:
                    self._drop(key, session)
                break
            except ConnectionError as error:
                self._drop(key, session)
                if not may_be_stale:
                    raise NotSentError(
                        f"The MCP server {name!r} is out of reach.", detail=f"{error}."
                    ) from None
        raise silent

    def _session(self, key: tuple[str, ...], name: str, server: Server) -> Session:
        session = self._sessions.pop(key, None)
        if session is None or session.task.done():
            session = Session(name, server, self._outbound)
        session.server, session.used_at = server, time.monotonic()
        idle = [(k, each) for k, each in self._sessions.items() if not each.calls]
        if idle and len(self._sessions) >= _MAX_SESSIONS:
            self._drop(*idle[0])
        self._sessions[key] = session
        return session

    def _drop(self, key: tuple[str, ...], session: Session) -> None:
        if self._sessions.get(key) is session:
            del self._sessions[key]
            session.task.cancel()
            self._closing.add(session.task)
            session.task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for key, session in list(self._sessions.items()):
            self._drop(key, session)
        if self._closing:
            await asyncio.wait(self._closing, timeout=5)
