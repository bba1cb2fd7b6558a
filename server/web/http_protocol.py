"""uvicorn's HTTP, changed to send a response's head and the start of its body as one packet."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_BYTES_TO_JOIN = 65_536


class _HeadHolder:
    """One response's way to its socket. Its first write waits for the next, or for a turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head: bytes | None = None
        """None until it is written, and empty once it is sent."""

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            self._loop.call_soon(self._send_head)
        elif self._head and len(data) < _MOST_BYTES_TO_JOIN:
            self._head += data
            self._send_head()
        else:
            self._send_head()
            self._transport.write(data)

    def _send_head(self) -> None:
        if self._head and not self._transport.is_closing():
            self._transport.write(self._head)
        self._head = b""

    def close(self) -> None:
        self._send_head()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpProtocol(HttpToolsProtocol):
    """Spares a short response one of its two system calls, and its client a wake-up."""

    def on_headers_complete(self) -> None:
        earlier = self.cycle
        super().on_headers_complete()
        if self.cycle is not earlier:  # a WebSocket has none
            self.cycle.transport = cast("Any", _HeadHolder(self.transport, self.loop))
