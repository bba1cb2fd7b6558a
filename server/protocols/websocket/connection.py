"""`/ws`: one socket to follow workspaces, tasks and approvals, to send, and to be an agent."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from litestar import Request, WebSocket, post, websocket
from litestar.exceptions import WebSocketDisconnect

from interlock.server.core import Core
from interlock.server.protocols.websocket import feeds
from interlock.server.protocols.websocket.requests import (
    Acknowledge,
    Attach,
    Send,
    Subject,
    SubjectKey,
    Subscribe,
    parse_frame,
)
from interlock.server.tasks.lookup import latest_run
from interlock.server.tasks.updates import position_of
from interlock.server.web.dependencies import TheCaller, TheCore, TheLiveWorkspaces
from interlock.server.web.errors import status_of
from interlock.server.web.middleware.authentication import TICKETED
from interlock.server.web.middleware.rate_limit import RateLimiter
from interlock.server.workspaces import outside_agents, writer
from interlock.server.workspaces.live import LiveWorkspaces, start_cursor
from interlock.server.workspaces.log import Frame, frame
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, InvalidError, UnavailableError
from interlock.state.base.shares import Holder
from interlock.state.stores.access import tickets
from interlock.state.stores.workspaces import workspaces

MAX_SUBSCRIPTIONS = 100
_CLOSE_RESTARTING = 1012

Feed = Callable[[], AsyncGenerator[list[Frame]]]


@dataclass(frozen=True)
class _Subscription:
    """A subject, and the feed that yields its frames."""

    subject: Subject
    feed: Feed


@dataclass(frozen=True)
class _Outcome:
    """What a request gives: the fields of its `ok` frame, and any subscription to start after."""

    reply: dict[str, Any] = field(default_factory=dict)
    subscription: _Subscription | None = None


class _ClientSocket:
    """One client's connection to `/ws`, with a task for each of its subscriptions."""

    def __init__(
        self,
        socket: WebSocket[Any, Any, Any],
        core: Core,
        live_workspaces: LiveWorkspaces,
        caller: Caller,
    ) -> None:
        self._socket = socket
        self._core = core
        self._live_workspaces = live_workspaces
        self._caller = caller
        self._rate: RateLimiter = socket.app.state.rate
        self._feed_tasks: dict[SubjectKey, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        """Handle the client's frames until it leaves."""
        async with asyncio.TaskGroup() as group:
            while (received := await self._socket.receive())["type"] == "websocket.receive":
                await self._handle_frame(group, received.get("text") or received.get("bytes") or "")
            for task in self._feed_tasks.values():
                task.cancel()

    async def _handle_frame(self, group: asyncio.TaskGroup, text: Any) -> None:
        """Execute one frame, reply `ok` or `error`, and then start any subscription it made."""
        request_id = None
        try:
            fields = await parse_frame(text)
            request_id = fields.pop("id", None)
            self._rate.count_request(Holder.of(self._caller))
            outcome = await self._execute(fields.pop("type", None), fields)
        except InterlockError as error:
            await self._send(_error_frame(error, id=request_id))
            return
        await self._send(frame("ok", id=request_id, **outcome.reply))
        if subscription := outcome.subscription:
            task = group.create_task(self._forward_feed(subscription.subject, subscription.feed))
            self._feed_tasks[subscription.subject.key()] = task

    async def _execute(self, frame_type: object, fields: dict[str, Any]) -> _Outcome:
        """Do what a frame of this type asks for."""
        core = self._core
        caller = self._caller
        match frame_type:
            case "subscribe":
                return await self._subscribe(Subscribe.parse(fields))
            case "attach":
                return await self._attach(Attach.parse(fields))
            case "unsubscribe":
                await self._unsubscribe(Subject.parse(fields))
                return _Outcome()
            case "send":
                request = Send.parse(fields)
                message = await writer.send(core, caller, request.workspace, request.message)
                return _Outcome(reply={"message": message})
            case "ack":
                ack = Acknowledge.parse(fields)
                await outside_agents.acknowledge(core, caller, ack.workspace, ack.delivery_id, ack)
                return _Outcome()
            case "ping":
                return _Outcome()
        raise InvalidError("type", "must be subscribe, unsubscribe, send, attach, ack or ping")

    async def _subscribe(self, request: Subscribe) -> _Outcome:
        """Check that the caller may follow a subject, and return the subscription to start."""
        core = self._core
        caller = self._caller
        await self._make_room(request)
        reply = {}
        feed: Feed
        if request.workspace:
            workspace = await workspaces.get(core.db, caller, request.workspace)
            cursor = start_cursor(workspace, request.numeric_cursor())
            reply["cursor"] = cursor
            feed = partial(self._live_workspaces.follow, caller, workspace, cursor)
        elif request.task:
            await latest_run(core, caller, request.task)  # raises if the caller may not see it
            after = () if request.after is None else position_of(str(request.after), "after")
            feed = partial(feeds.follow_task, core, caller, request.task, after)
        else:
            feed = partial(feeds.follow_inbox, core, caller, request.numeric_cursor())
        return _Outcome(reply, _Subscription(request, feed))

    async def _attach(self, request: Attach) -> _Outcome:
        """Check that the caller may act as an agent, and return the subscription to start."""
        workspace = await workspaces.get(self._core.db, self._caller, request.workspace)
        workspace.require_agent(self._caller, request.agent)
        subject = Subject(workspace=request.workspace, agent=request.agent)
        await self._make_room(subject)
        return _Outcome(subscription=_Subscription(subject, partial(self._deliveries, request)))

    async def _make_room(self, subject: Subject) -> None:
        """End any subscription to the subject, and raise if the socket has too many others.

        Subscribing again starts over from the new cursor.
        """
        await self._unsubscribe(subject)
        self._feed_tasks = {key: task for key, task in self._feed_tasks.items() if not task.done()}
        if len(self._feed_tasks) >= MAX_SUBSCRIPTIONS:
            raise InvalidError("", f"A socket holds at most {MAX_SUBSCRIPTIONS} subscriptions.")

    async def _unsubscribe(self, subject: Subject) -> None:
        """Stop the subject's feed, if it has one, and wait until it has stopped."""
        if task := self._feed_tasks.pop(subject.key(), None):
            task.cancel()
            await asyncio.wait([task])

    async def _deliveries(self, request: Attach) -> AsyncGenerator[list[Frame]]:
        """Lease an outside agent's deliveries one at a time, and yield each as a frame.

        If the feed stops before the last is acknowledged, that one is released at once.
        """
        core = self._core
        caller = self._caller
        agent = request.agent
        workspace = await workspaces.get(core.db, caller, request.workspace)
        taken = None
        try:
            with self._live_workspaces.enter(workspace, "agent", agent):
                while taken := await outside_agents.take(
                    core, caller, request.workspace, agent, request.lease_seconds
                ):
                    yield [frame("delivery", workspace=workspace.id, agent=agent, **dict(taken))]
        finally:
            if taken:
                with suppress(InterlockError):
                    await outside_agents.release(core, caller, request.workspace, taken)

    async def _forward_feed(self, subject: Subject, feed: Feed) -> None:
        """Send a feed's frames to the client, and an error frame if the feed fails.

        An `UnavailableError` closes the whole socket instead, so that the client reconnects.
        """
        try:
            async with aclosing(feed()) as batches:
                async for batch in batches:
                    for outgoing in batch:
                        await self._send(outgoing)
        except UnavailableError:
            raise
        except InterlockError as error:
            await self._send(_error_frame(error, **subject.identifying_fields()))

    async def _send(self, outgoing: Frame) -> None:
        await self._socket.send({"type": "websocket.send", "text": outgoing.json, "bytes": None})


def _error_frame(error: InterlockError, **about: Any) -> Frame:
    """Return an `error` frame. `about` names the request or the subject that failed."""
    return frame("error", **about, status=status_of(error), detail=str(error))


@websocket("/ws", opt=TICKETED)
async def connect(
    socket: WebSocket[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    live_workspaces: TheLiveWorkspaces,
) -> None:
    """Follow workspaces, tasks and approvals, send messages, or act as an outside agent."""
    await socket.accept()
    try:
        await _ClientSocket(socket, core, live_workspaces, caller).serve()
    except* (WebSocketDisconnect, OSError):
        pass
    except* UnavailableError:
        await socket.close(_CLOSE_RESTARTING, "Connect again.")


@post("/api/tickets", tags=["workspaces"])
async def create_ticket(request: Request[Any, Any, Any], core: TheCore) -> dict[str, Any]:
    """Create a ticket that opens `/ws?ticket=...` once, as the caller.

    Use it within `expires_in` seconds. The socket stays open for as long as the caller's credential
    and session last.
    """
    ticket = await tickets.issue(core.db, core.vault, request.scope["state"]["presented"])
    return {"ticket": ticket, "expires_in": tickets.SECONDS}
