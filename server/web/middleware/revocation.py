"""Ending a stream, a socket or a long wait when its caller loses the right to it."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

from interlock.server.auth.credentials import Identified
from interlock.server.core import Core
from interlock.server.web.streams import sse
from interlock.state.base.errors import UnauthenticatedError, UnavailableError
from interlock.state.base.json_data import dumps

ENDS_ON_EXPIRY = {"ends_on_expiry": True}
"""The route's stream ends when its token expires, as every socket does.

Other requests outlast their token, so that a run may take longer than a provider's token lives.
"""

_UNWATCHED_SECONDS = 0.25  # most requests are over by then, and cost only a timer
_CLOSE_UNAUTHENTICATED = 4401


class WatchedRequest:
    """One request, which is cut off when its credential is revoked."""

    def __init__(
        self, core: Core, identified: Identified, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._core = core
        self._identified = identified
        self._scope = scope
        self._receive = receive
        self._send = send
        self._is_socket = scope["type"] == ScopeType.WEBSOCKET
        self._opened_at = time.time()
        self._cut_off = asyncio.timeout(None)
        self._watching: asyncio.Task[None] | None = None
        self._cause: UnauthenticatedError | None = None
        self._content_type: bytes | None = None
        """None until the response has begun."""

    async def serve(self, app: ASGIApp) -> None:
        """Let `app` answer the request, and cancel it if the caller loses their right meanwhile."""
        timer = asyncio.get_running_loop().call_later(_UNWATCHED_SECONDS, self._start_watching)
        try:
            async with self._cut_off:
                try:
                    receive = self._receive_frame if self._is_socket else self._receive
                    await app(self._scope, receive, self._send_and_note)
                finally:
                    timer.cancel()
                    self._stop_watching()
        except TimeoutError:
            if self._cause is None:
                raise
            await self._end_response(self._cause)

    def _start_watching(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    def _stop_watching(self) -> None:
        if self._watching:
            self._watching.cancel()
            self._watching = None  # its traceback leads back here

    async def _watch(self) -> None:
        """Wait until the credential has ended, and then cancel the request."""
        on_expiry = self._is_socket or "ends_on_expiry" in self._scope["route_handler"].opt
        try:
            await self._core.credentials.raise_when_ended(
                self._identified, opened_at=self._opened_at, on_expiry=on_expiry
            )
        except UnauthenticatedError as error:
            self._cancel(error)

    def _cancel(self, cause: UnauthenticatedError) -> None:
        if self._cause is None:
            self._cause = cause
            self._cut_off.reschedule(0)

    async def _receive_frame(self) -> Any:
        """Return a socket's next frame, which like a request must not come from a disabled user."""
        message = await self._receive()
        if message["type"] == "websocket.receive":
            try:
                with suppress(UnavailableError):  # the frame's handler will say so
                    await self._core.standings.admit(self._identified.caller)
            except UnauthenticatedError as error:
                self._cancel(error)
                await asyncio.Future()  # until that cancel arrives
        return message

    async def _send_and_note(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self._content_type = dict(message["headers"]).get(b"content-type", b"")
        await self._send(message)

    async def _end_response(self, cause: UnauthenticatedError) -> None:
        """Tell the client why, in the form that its response still allows.

        A body of another kind is left unfinished, so that nobody takes it for whole.
        """
        last: Any
        if self._is_socket:
            last = {"type": "websocket.close", "code": _CLOSE_UNAUTHENTICATED, "reason": str(cause)}
        elif self._content_type is None:
            raise cause
        elif self._content_type.startswith(b"text/event-stream"):
            failure = dumps({"error": type(cause).__name__, "message": str(cause)})
            last = {"type": "http.response.body", "body": sse("error", failure), "more_body": False}
        else:
            return
        with suppress(OSError, RuntimeError):  # the client has gone, or all has been sent
            await self._send(last)
