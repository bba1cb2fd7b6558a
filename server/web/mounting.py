"""Serving another library's ASGI application from one of our handlers.

The request has then passed our token check and body limit, and its errors are ours.
"""

import asyncio
import importlib
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from litestar import Request, Response
from litestar.response.base import ASGIResponse
from litestar.types import Receive, Scope, Send

from interlock.server.core import Core, background
from interlock.server.runs.follow import HEARTBEAT_SECONDS

T = TypeVar("T")
App = Callable[[Any, Any, Any], Awaitable[None]]

_SCOPE_KEYS = ("type", "asgi", "http_version", "method", "scheme", "query_string", "headers")


def public_url(core: Core, request: Request[Any, Any, Any]) -> str:
    return (core.settings.public_url or str(request.base_url)).rstrip("/")


async def import_in_thread(module: str) -> None:
    """The protocols' SDKs take a second and 40 MB to import, so they wait for their first use."""
    if not hasattr(sys.modules.get(module), "app"):
        await asyncio.to_thread(importlib.import_module, module)


async def iterate_in_own_task(items: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Iterate in a task of its own, which is cancelled once.

    The SDKs run on anyio, which also cancels the awaits that give a connection back to the pool.
    """
    queue: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue(64)

    async def produce() -> None:
        try:
            async with aclosing(items):
                async for item in items:
                    await queue.put((item,))
            await queue.put(None)
        except Exception as error:
            await queue.put(error)

    producer = asyncio.create_task(produce())
    try:
        while (got := await queue.get()) is not None:
            if isinstance(got, Exception):
                raise got
            yield got[0]
    finally:
        producer.cancel()


class _Delegating(ASGIResponse):
    app: App
    path: str
    added: Mapping[str, str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given: Any = scope
        inner = {key: given[key] for key in _SCOPE_KEYS if key in given} | {"path": self.path}
        unread = [{"type": "http.request", "body": self.body}]
        streaming = False

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        async def relay(message: Any) -> None:
            nonlocal streaming
            if message["type"] == "http.response.start":
                ours = [(name.encode(), value.encode()) for name, value in self.added.items()]
                message = {**message, "headers": [*message["headers"], *ours]}
                kind = dict(message["headers"]).get(b"content-type", b"")
                await send(message)
                streaming = kind.startswith(b"text/event-stream")
            else:
                streaming &= message.get("more_body", False)
                await send(message)

        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                if streaming:  # each of the SDKs' writes is a whole event
                    await send({"type": "http.response.body", "body": b":\n\n", "more_body": True})

        async with background(beat()):
            await self.app(inner, replay, relay)


class MountedAppResponse(Response[bytes]):
    """Lets `app` answer the request, as if it had come for `path`."""

    def __init__(
        self, app: App, path: str, body: bytes, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(b"")
        self._response = response = _Delegating(body=body)
        response.app, response.path, response.added = app, path, headers or {}

    def to_asgi_response(self, *_: Any, **__: Any) -> ASGIResponse:
        return self._response
