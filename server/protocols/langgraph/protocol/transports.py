"""The protocol over HTTP with server-sent events, and over a WebSocket."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any
from uuid import UUID, uuid4

import orjson
from litestar import Response, WebSocket, post, websocket
from litestar.exceptions import WebSocketDisconnect
from litestar.params import FromPath, JSONBody

from interlock.server.core import Core
from interlock.server.protocols.langgraph.protocol.commands import Command, Reply, failure, obey
from interlock.server.protocols.langgraph.protocol.feed import Subscription, find_own, thread_feed
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import json_response
from interlock.server.web.streams import event_stream, sse
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, NotFoundError, UnavailableError
from interlock.state.base.json_data import dumps
from interlock.state.stores.runs import threads

EVENTS = "/threads/{thread_id:uuid}/stream/events"
MAX_SUBSCRIPTIONS = 100
# A client that subscribes twice in one breath must not see the run end before the second has
# its events.
_SETTLE_SECONDS = 0.03
_NOT_FOUND, _RESTARTING = 4404, 1012


@post("/threads/{thread_id:uuid}/commands", status_code=200)
async def command(
    thread_id: FromPath[UUID], data: JSONBody[Command], caller: TheCaller, core: TheCore
) -> Response[Any]:
    return json_response(await obey(core, caller, thread_id, data))


@post(EVENTS, status_code=200)
async def subscribe(
    thread_id: FromPath[UUID], data: JSONBody[Subscription], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Replay the thread's recent events, or those after `since`, and follow it."""
    await find_own(core, caller, thread_id)

    async def frames() -> AsyncGenerator[bytes]:
        with suppress(NotFoundError):  # someone else made the thread meanwhile
            async with aclosing(thread_feed(core, caller, thread_id, data.since)) as feed:
                async for batch in feed:
                    wanted = filter(data.wants, batch)
                    yield b"".join(sse(e.said.method, e.json(), e.seq) for e in wanted)

    return event_stream(frames())


class _Session:
    """One socket. One task sends for all its subscriptions, so that events keep their order."""

    def __init__(
        self, socket: WebSocket[Any, Any, Any], core: Core, caller: Caller, thread_id: UUID
    ) -> None:
        self._socket = socket
        self._core = core
        self._caller = caller
        self._thread_id = thread_id
        self._subscriptions: dict[str, Subscription] = {}
        self._sending: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                known = set(self._subscriptions)
                reply = await self._answer(frame.get("text") or frame.get("bytes") or "")
                await self._socket.send_text(dumps(reply))
                if self._subscriptions.keys() - known:
                    self._stop_sending()
                    self._sending = tasks.create_task(self._send())
            self._stop_sending()

    def _stop_sending(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _answer(self, frame: Any) -> Reply:
        command_id = None
        try:
            given = orjson.loads(frame)
            if isinstance(given, dict) and isinstance(given.get("id"), int):
                command_id = given["id"]
            return await self._obey(Command.parse(given))
        except (orjson.JSONDecodeError, InvalidError) as error:
            return failure(command_id, "invalid_argument", error)

    async def _obey(self, command: Command) -> Reply:
        if command.method == "subscription.subscribe":
            if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
                raise InvalidError("", f"A socket holds at most {MAX_SUBSCRIPTIONS} subscriptions.")
            name = uuid4().hex
            self._subscriptions[name] = Subscription.parse(command.params)
            return command.success({"subscription_id": name})
        if command.method == "subscription.unsubscribe":
            if self._subscriptions.pop(str(command.params.get("subscription_id")), None):
                return command.success({})
            return failure(command.id, "no_such_subscription", "There is no such subscription.")
        return await obey(self._core, self._caller, self._thread_id, command)

    async def _send(self) -> None:
        """From where the subscription that is furthest behind stands."""
        await asyncio.sleep(_SETTLE_SECONDS)
        serving = dict(self._subscriptions)
        since = min((each.since for each in serving.values()), default=0)
        async with aclosing(thread_feed(self._core, self._caller, self._thread_id, since)) as feed:
            async for batch in feed:
                for event in batch:
                    live = [each for name, each in serving.items() if name in self._subscriptions]
                    if any(each.wants(event) for each in live):
                        await self._socket.send_text(event.json())
                    for each in live:
                        each.since = max(each.since, event.seq)
        raise threads.unknown(self._thread_id)


@websocket(EVENTS)
async def connect(
    socket: WebSocket[Any, Any, Any], thread_id: FromPath[UUID], caller: TheCaller, core: TheCore
) -> None:
    await socket.accept()
    try:
        await find_own(core, caller, thread_id)
        await _Session(socket, core, caller, thread_id).serve()
    except* (WebSocketDisconnect, OSError):
        pass
    except* NotFoundError:
        await socket.close(_NOT_FOUND, str(threads.unknown(thread_id)))
    except* UnavailableError:
        await socket.close(_RESTARTING, "Connect again.")


handlers = [command, subscribe, connect]
