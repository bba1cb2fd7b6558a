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
from interlock.server.protocols.langgraph.protocol.commands import (
    Command,
    Reply,
    error_reply,
    execute_command,
)
from interlock.server.protocols.langgraph.protocol.feed import (
    Subscription,
    find_visible_thread,
    thread_feed,
)
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.requests import read_json
from interlock.server.web.responses import json_response
from interlock.server.web.streams import event_stream, sse
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, NotFoundError, UnavailableError
from interlock.state.base.json_data import dumps
from interlock.state.stores.runs import threads

EVENTS_PATH = "/threads/{thread_id:uuid}/stream/events"
MAX_SUBSCRIPTIONS = 100
# A client that subscribes twice in quick succession must not see the run end before the second
# subscription has its events.
_SETTLE_SECONDS = 0.03
_CLOSE_NOT_FOUND = 4404
_CLOSE_RESTARTING = 1012


@post("/threads/{thread_id:uuid}/commands", status_code=200)
async def command(
    thread_id: FromPath[UUID], data: JSONBody[Command], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Send a command to a thread: `run.start`, `input.respond` or `agent.getTree`.

    A command that is refused gets status 200 too, with a reply whose `type` is `error`.
    """
    return json_response(await execute_command(core, caller, thread_id, data))


@post(EVENTS_PATH, status_code=200)
async def subscribe(
    thread_id: FromPath[UUID], data: JSONBody[Subscription], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Replay a thread's recent events, or those after `since`, and follow it.

    The events on the chosen `channels` come as server-sent events. The thread need not exist yet.
    """
    await find_visible_thread(core, caller, thread_id)

    async def frames() -> AsyncGenerator[bytes]:
        with suppress(NotFoundError):  # someone else made the thread meanwhile
            async with aclosing(thread_feed(core, caller, thread_id, data.since)) as feed:
                async for batch in feed:
                    wanted = filter(data.wants, batch)
                    yield b"".join(
                        [
                            sse(numbered.event.method, await numbered.json(), numbered.seq)
                            for numbered in wanted
                        ]
                    )

    return event_stream(frames())


class _ThreadSocket:
    """One client's WebSocket on a thread, with its subscriptions.

    One task sends for all the subscriptions, so that events keep their order.
    """

    def __init__(
        self, socket: WebSocket[Any, Any, Any], core: Core, caller: Caller, thread_id: UUID
    ) -> None:
        self._socket = socket
        self._core = core
        self._caller = caller
        self._thread_id = thread_id
        self._subscriptions: dict[str, Subscription] = {}
        self._sender: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        """Reply to commands until the client leaves. A new subscription restarts the sender."""
        async with asyncio.TaskGroup() as tasks:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                earlier_ids = set(self._subscriptions)
                reply = await self._reply_to(frame.get("text") or frame.get("bytes") or "")
                await self._socket.send_text(dumps(reply))
                if self._subscriptions.keys() - earlier_ids:
                    self._stop_sending()
                    self._sender = tasks.create_task(self._send_events())
            self._stop_sending()

    def _stop_sending(self) -> None:
        if self._sender:
            self._sender.cancel()

    async def _reply_to(self, frame: Any) -> Reply:
        """Parse and execute one frame, and return its reply."""
        command_id = None
        try:
            fields = await read_json(frame)
            if isinstance(fields, dict) and isinstance(fields.get("id"), int):
                command_id = fields["id"]
            return await self._execute(Command.parse(fields))
        except (orjson.JSONDecodeError, InvalidError) as error:
            return error_reply(command_id, "invalid_argument", error)

    async def _execute(self, command: Command) -> Reply:
        """Execute a command: subscriptions here, and the rest as over HTTP."""
        if command.method == "subscription.subscribe":
            if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
                raise InvalidError("", f"A socket holds at most {MAX_SUBSCRIPTIONS} subscriptions.")
            subscription_id = uuid4().hex
            self._subscriptions[subscription_id] = Subscription.parse(command.params)
            return command.success({"subscription_id": subscription_id})
        if command.method == "subscription.unsubscribe":
            if self._subscriptions.pop(str(command.params.get("subscription_id")), None):
                return command.success({})
            return error_reply(command.id, "no_such_subscription", "There is no such subscription.")
        return await execute_command(self._core, self._caller, self._thread_id, command)

    async def _send_events(self) -> None:
        """Send the subscribed events, from the subscription that is furthest behind.

        Raise `NotFoundError` when the thread is deleted.
        """
        await asyncio.sleep(_SETTLE_SECONDS)
        serving = dict(self._subscriptions)
        since = min((subscription.since for subscription in serving.values()), default=0)
        async with aclosing(thread_feed(self._core, self._caller, self._thread_id, since)) as feed:
            async for batch in feed:
                for event in batch:
                    live = [
                        subscription
                        for subscription_id, subscription in serving.items()
                        if subscription_id in self._subscriptions
                    ]
                    if any(subscription.wants(event) for subscription in live):
                        await self._socket.send_text(await event.json())
                    for subscription in live:
                        subscription.since = max(subscription.since, event.seq)
        raise threads.unknown(self._thread_id)


@websocket(EVENTS_PATH)
async def connect(
    socket: WebSocket[Any, Any, Any], thread_id: FromPath[UUID], caller: TheCaller, core: TheCore
) -> None:
    """Serve a thread's commands and events over one WebSocket."""
    await socket.accept()
    try:
        await find_visible_thread(core, caller, thread_id)
        await _ThreadSocket(socket, core, caller, thread_id).serve()
    except* (WebSocketDisconnect, OSError):
        pass
    except* NotFoundError:
        await socket.close(_CLOSE_NOT_FOUND, str(threads.unknown(thread_id)))
    except* UnavailableError:
        await socket.close(_CLOSE_RESTARTING, "Connect again.")


handlers = [command, subscribe, connect]
