"""Responses that are sent piece by piece: server-sent events, and JSON after a long wait."""

import asyncio
import functools
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from litestar import Response
from litestar.response.base import ASGIResponse
from litestar.types import Receive, Send

from interlock.state.base.errors import UnavailableError
from interlock.state.base.pace import pause

_SILENCE_SECONDS = 0.9
_PART_BYTES = 2_000_000


def sse(name: str, data: bytes, event_id: object = None) -> bytes:
    """Return one server-sent event.

    `data` is JSON, which holds no line break. A name can come from a user's node, and may hold one.
    """
    tail = b"\n\n" if event_id is None else f"\nid: {event_id}\n\n".encode()
    return b"".join((_opening(name), data, tail))


@functools.lru_cache(maxsize=256)
def _opening(name: str) -> bytes:
    return b"event: " + name.replace("\n", " ").replace("\r", " ").encode() + b"\ndata: "


async def _send_all_but_last_part(send: Send, body: bytes) -> bytes:
    """Send a long body in parts, since each is copied on its way, and return the last."""
    *starts, last = range(0, len(body), _PART_BYTES)
    for start in starts:
        await pause()
        part = body[start : start + _PART_BYTES]
        await send({"type": "http.response.body", "body": part, "more_body": True})
    return body[last:]


class _ChunkSender(ASGIResponse):
    """Sends `chunks` until they end or the client disconnects, and lets their clean-up run.

    Litestar's own stream cancels every await after a disconnect, the clean-up's too.
    """

    _should_set_content_length = False
    chunks: AsyncGenerator[bytes]
    heartbeat: bytes
    has_one_chunk: bool

    async def _send_chunks(self, send: Send) -> None:
        """Send the chunks. An empty one is a heartbeat after a silence, and else left out."""
        last = b""
        sent_at = time.monotonic()
        async with aclosing(self.chunks):
            async for chunk in self.chunks:
                if chunk and self.has_one_chunk:
                    last = chunk
                    continue
                now = time.monotonic()
                if chunk or now - sent_at > _SILENCE_SECONDS:
                    sent_at = now
                    body = chunk or self.heartbeat
                    if len(body) > _PART_BYTES:
                        body = await _send_all_but_last_part(send, body)
                    await send({"type": "http.response.body", "body": body, "more_body": True})
        if len(last) > _PART_BYTES:
            last = await _send_all_but_last_part(send, last)
        await send({"type": "http.response.body", "body": last, "more_body": False})

    async def send_body(self, send: Send, receive: Receive) -> None:
        async def until_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        sending = asyncio.create_task(self._send_chunks(send))
        watching = asyncio.create_task(until_disconnect())
        try:
            await asyncio.wait([sending, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watching.cancel()
            sending.cancel()
        # A body that is cut short makes the client connect again, here or to another server.
        with suppress(asyncio.CancelledError, UnavailableError):
            await sending


class StreamedResponse(Response[Any]):
    """A response that sends chunks as they come. An empty chunk asks for a `heartbeat`.

    With `has_one_chunk`, only the last is not empty, and it goes out with the body's end.
    """

    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        media_type: str,
        heartbeat: bytes,
        headers: Mapping[str, str] | None,
        *,
        has_one_chunk: bool = False,
    ) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(b"", media_type=media_type, headers=unbuffered | dict(headers or {}))
        self._chunks = chunks
        self._heartbeat = heartbeat
        self._has_one_chunk = has_one_chunk

    def to_asgi_response(self, *_: Any, **__: Any) -> ASGIResponse:
        response = _ChunkSender(headers=self.headers, media_type=self.media_type, status_code=200)
        response.chunks = self._chunks
        response.heartbeat = self._heartbeat
        response.has_one_chunk = self._has_one_chunk
        return response


def event_stream(
    chunks: AsyncGenerator[bytes], headers: Mapping[str, str] | None = None
) -> StreamedResponse:
    """Return a response of server-sent events, each made by `sse`."""
    return StreamedResponse(chunks, "text/event-stream", b": heartbeat\n\n", headers)


def slow_json(
    chunks: AsyncGenerator[bytes], headers: Mapping[str, str] | None = None
) -> StreamedResponse:
    """Return a response whose JSON comes after a long wait, in one chunk.

    JSON may open with blank lines, which keep a proxy from closing the connection.
    """
    return StreamedResponse(chunks, "application/json", b"\n", headers, has_one_chunk=True)
