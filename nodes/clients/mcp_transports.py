"""Transports for the MCP SDK that bound what a server's reply can cost.

The SDK's own transport for a child process reads a line of any length. Importing this module
imports the SDK, which is slow.
"""

import asyncio
import json
import logging
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, cast

import orjson
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import (
    INTERNAL_ERROR,
    ErrorData,
    JSONRPCError,
    JSONRPCResponse,
    jsonrpc_message_adapter,
)

from interlock.nodes.clients.bounded_replies import MAX_BYTES, excess_of_values, excess_size
from interlock.nodes.clients.mcp_content import with_few_parts
from interlock.state.base.json_data import plain
from interlock.state.base.json_sizes import MAX_VALUES

log = logging.getLogger(__name__)

_MAX_TOOLS_ON_A_PAGE = 5000
_SECONDS_TO_END = 2

Streams = tuple[Any, Any]
"""What a transport gives the SDK: a stream to read messages from, and one to write them to."""


class _Closing(ABC):
    """A stream that closes at the end of an `async with`."""

    @abstractmethod
    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


@asynccontextmanager
async def with_short_lists(
    transport: AbstractAsyncContextManager[Streams],
) -> AsyncIterator[Streams]:
    """Open a transport so that no result has a long list, whose items the SDK would each check."""
    async with transport as (incoming, outgoing):
        yield _ShortLists(incoming), outgoing


class _ShortLists(_Closing):
    """A server's messages, with many parts joined, and an error in place of too many tools."""

    def __init__(self, incoming: Any) -> None:
        self._incoming = incoming

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        item: SessionMessage | Exception = await anext(self._incoming)
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCResponse):
            match result := item.message.result:
                case {"content": list(parts)}:
                    result["content"] = with_few_parts(parts)
                case {"tools": list(tools)} if len(tools) > _MAX_TOOLS_ON_A_PAGE:
                    cause = f"it lists more than {_MAX_TOOLS_ON_A_PAGE:,} tools on one page"
                    error = ErrorData(code=INTERNAL_ERROR, message=cause)
                    item.message = JSONRPCError(jsonrpc="2.0", id=item.message.id, error=error)
        return item

    async def aclose(self) -> None:
        await self._incoming.aclose()


@asynccontextmanager
async def child_process(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path | None,
    on_excess: Callable[[str], None],
) -> AsyncIterator[Streams]:
    """Start a server that speaks on its standard input and output, and end it afterwards.

    A message past the limits does not say which call it answers. So the server is killed, which
    breaks off all of its calls, and `on_excess` is told why.
    """
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**get_default_environment(), **env},
        cwd=cwd,
        limit=MAX_BYTES,
        start_new_session=True,
    )
    pipes = _Pipes(process, on_excess)
    try:
        yield pipes, pipes
    finally:
        await pipes.end_process()


class _Pipes(_Closing):
    """The messages to and from a child process, one on each line."""

    def __init__(
        self, process: asyncio.subprocess.Process, on_excess: Callable[[str], None]
    ) -> None:
        self._process = process
        self._stdin = cast("asyncio.StreamWriter", process.stdin)
        self._stdout = cast("asyncio.StreamReader", process.stdout)
        self._on_excess = on_excess

    async def send(self, item: SessionMessage) -> None:
        if self._stdin.is_closing():
            raise ConnectionError("Connection closed")
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self._stdin.write(f"{text}\n".encode())
        await self._stdin.drain()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while line := await self._next_line():
            await asyncio.sleep(0)  # reading does not wait while there are lines in the buffer
            try:
                return _message_in(line)
            except (ValueError, TypeError, RecursionError):
                log.info("An MCP server has printed a line that is not a JSON-RPC message.")
        raise StopAsyncIteration

    async def _next_line(self) -> bytes | None:
        """Return the next line, or None at the end of the output or of what may be read."""
        excess: str | None
        try:
            line = await self._stdout.readuntil()
        except asyncio.IncompleteReadError:
            return None
        except asyncio.LimitOverrunError:
            excess = excess_size(MAX_BYTES)
        else:
            if not (excess := await excess_of_values(line, MAX_VALUES)):
                return line
        self._on_excess(excess)
        self._signal(signal.SIGKILL)
        return None

    async def aclose(self) -> None:
        self._stdin.close()

    async def end_process(self) -> None:
        """End the process as the protocol says: close its input, then terminate, then kill."""
        self._stdin.close()
        has_ended_by_itself = False
        try:
            if has_ended_by_itself := await self._ends_soon():
                return
            self._signal(signal.SIGTERM)
            await self._ends_soon()
        finally:
            if not has_ended_by_itself:
                self._signal(signal.SIGKILL)

    async def _ends_soon(self) -> bool:
        """Wait a moment for the process to end, and discard its output, which could block it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_END):
                while await self._stdout.read(MAX_BYTES):
                    pass
                await self._process.wait()
                return True
        return False

    def _signal(self, number: signal.Signals) -> None:
        """Signal the process, and those that it has started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


def _message_in(line: bytes) -> SessionMessage:
    """Return the message on a line, with any bad text cleaned."""
    try:
        data = orjson.loads(line)
    except ValueError:
        data = plain(json.loads(line.decode(errors="replace")))
    return SessionMessage(jsonrpc_message_adapter.validate_python(data, by_name=False))
