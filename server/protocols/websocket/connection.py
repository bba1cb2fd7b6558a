"""`/ws`: one socket to follow workspaces, tasks and approvals, to send, and to be an agent."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Literal
from uuid import UUID

import orjson
from litestar import Request, WebSocket, post, websocket
from litestar.exceptions import WebSocketDisconnect
from pydantic import Field

from interlock.server.core import Core
from interlock.server.protocols.websocket import feeds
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
from interlock.state.base.errors import (
    InterlockError,
    InvalidError,
    UnauthenticatedError,
    UnavailableError,
)
from interlock.state.base.json_data import Input
from interlock.state.records.workspace_messages import Draft
from interlock.state.stores.access import tickets
from interlock.state.stores.workspaces import workspaces

MAX_SUBSCRIPTIONS = 100
MAX_FRAME = 1_000_000
_UNAUTHENTICATED, _RESTARTING = 4401, 1012

Feed = Callable[[], AsyncGenerator[list[Frame]]]


class Subject(Input):
    workspace: UUID | None = None
    task: UUID | None = None
    approvals: Literal[True] | None = None
    agent: str | None = None
    """With `workspace`: an attachment, not a subscription."""

    @property
    def key(self) -> tuple[object, ...]:
        if sum(map(bool, (self.workspace, self.task, self.approvals))) != 1:
            raise InvalidError("", "Give one of workspace, task and approvals.")
        return self.workspace, self.task, self.approvals, self.agent

    @property
    def named(self) -> dict[str, Any]:
        return self.model_dump(include=set(Subject.model_fields), exclude_none=True)


class Subscribe(Subject):
    agent: None = None
    after: int | str | None = None

    def number(self) -> int | None:
        if self.after is None:
            return None
        if not re.fullmatch("[0-9]{1,14}", str(self.after)):
            raise InvalidError("after", "is not a cursor of this subscription")
        return int(self.after)


class Attach(outside_agents.Lease):
    workspace: UUID
    agent: str = Field(max_length=64)


class Send(Input):
    workspace: UUID
    message: Draft


class Acknowledge(outside_agents.Ack):
    workspace: UUID
    delivery_id: UUID


class _Session:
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
        self._feeds: dict[tuple[object, ...], asyncio.Task[None]] = {}

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            credential = self._socket.scope["state"]["credential"]
            expiry = group.create_task(self._core.credentials.raise_when_invalid(credential))
            while (got := await self._socket.receive())["type"] == "websocket.receive":
                await self._answer(group, got.get("text") or got.get("bytes") or "")
            for task in (expiry, *self._feeds.values()):
                task.cancel()

    async def _answer(self, group: asyncio.TaskGroup, text: Any) -> None:
        ref = None
        try:
            given = _parsed(text)
            ref = given.pop("id", None)
            self._rate.count_request(self._caller)
            result, subscription = await self._obey(given.pop("type", None), given)
        except InterlockError as error:
            await self._send(_error(error, id=ref))
            return
        await self._send(frame("ok", id=ref, **result))
        if subscription:
            subject, feed = subscription
            self._feeds[subject.key] = group.create_task(self._pump(subject, feed))

    async def _obey(
        self, kind: object, given: dict[str, Any]
    ) -> tuple[dict[str, Any], tuple[Subject, Feed] | None]:
        core, caller = self._core, self._caller
        match kind:
            case "subscribe":
                return await self._subscribe(Subscribe.parse(given))
            case "attach":
                asked = Attach.parse(given)
                workspace = await workspaces.get(core.db, caller, asked.workspace)
                workspace.require_agent(caller, asked.agent)
                subject = Subject(workspace=asked.workspace, agent=asked.agent)
                await self._make_room(subject)
                return {}, (subject, partial(self._deliveries, asked))
            case "unsubscribe":
                await self._drop(Subject.parse(given))
                return {}, None
            case "send":
                sent = Send.parse(given)
                return {
                    "message": await writer.send(core, caller, sent.workspace, sent.message)
                }, None
            case "ack":
                ack = Acknowledge.parse(given)
                await outside_agents.acknowledge(core, caller, ack.workspace, ack.delivery_id, ack)
                return {}, None
            case "ping":
                return {}, None
        raise InvalidError("type", "must be subscribe, unsubscribe, send, attach, ack or ping")

    async def _subscribe(self, asked: Subscribe) -> tuple[dict[str, Any], tuple[Subject, Feed]]:
        core, caller = self._core, self._caller
        await self._make_room(asked)
        if asked.workspace:
            workspace = await workspaces.get(core.db, caller, asked.workspace)
            cursor = start_cursor(workspace, asked.number())
            return {"cursor": cursor}, (
                asked,
                partial(self._live_workspaces.follow, caller, workspace, cursor),
            )
        if asked.task:
            await latest_run(core, caller, asked.task)
            after = () if asked.after is None else position_of(str(asked.after), "after")
            return {}, (asked, partial(feeds.follow_task, core, caller, asked.task, after))
        return {}, (asked, partial(feeds.follow_inbox, core, caller, asked.number()))

    async def _make_room(self, subject: Subject) -> None:
        """Subscribing again starts over from the new cursor."""
        await self._drop(subject)
        self._feeds = {key: task for key, task in self._feeds.items() if not task.done()}
        if len(self._feeds) >= MAX_SUBSCRIPTIONS:
            raise InvalidError("", f"A socket holds at most {MAX_SUBSCRIPTIONS} subscriptions.")

    async def _drop(self, subject: Subject) -> None:
        if task := self._feeds.pop(subject.key, None):
            task.cancel()
            await asyncio.wait([task])

    async def _deliveries(self, asked: Attach) -> AsyncGenerator[list[Frame]]:
        where, taken = (self._core, self._caller, asked.workspace), None
        workspace = await workspaces.get(self._core.db, self._caller, asked.workspace)
        try:
            with self._live_workspaces.enter(workspace, "agent", asked.agent):
                while taken := await outside_agents.take(*where, asked.agent, asked.lease_seconds):
                    yield [
                        frame("delivery", workspace=workspace.id, agent=asked.agent, **dict(taken))
                    ]
        finally:
            if taken:
                with suppress(InterlockError):
                    await outside_agents.release(*where, taken)

    async def _pump(self, subject: Subject, feed: Feed) -> None:
        try:
            async with aclosing(feed()) as batches:
                async for batch in batches:
                    for each in batch:
                        await self._send(each)
        except UnavailableError:
            raise
        except InterlockError as error:
            await self._send(_error(error, **subject.named))

    async def _send(self, what: Frame) -> None:
        await self._socket.send({"type": "websocket.send", "text": what.json, "bytes": None})


def _parsed(text: Any) -> dict[str, Any]:
    if len(text) > MAX_FRAME:
        raise InvalidError("", f"A frame holds at most {MAX_FRAME} characters.")
    try:
        given = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InvalidError("", f"The frame is not JSON: {error}") from None
    if not isinstance(given, dict) or isinstance(given.get("id"), dict | list):
        raise InvalidError(
            "", "A frame is an object with a `type`, and any text or number as `id`."
        )
    return given


def _error(error: InterlockError, **about: Any) -> Frame:
    return frame("error", **about, status=status_of(error), detail=str(error))


@websocket("/ws", opt=TICKETED)
async def connect(
    socket: WebSocket[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    live_workspaces: TheLiveWorkspaces,
) -> None:
    await socket.accept()
    try:
        await _Session(socket, core, live_workspaces, caller).serve()
    except* (WebSocketDisconnect, OSError):
        pass
    except* UnauthenticatedError:
        await socket.close(_UNAUTHENTICATED, "The token has expired or was revoked.")
    except* UnavailableError:
        await socket.close(_RESTARTING, "Connect again.")


@post("/api/tickets", tags=["workspaces"])
async def create_ticket(request: Request[Any, Any, Any], core: TheCore) -> dict[str, Any]:
    """Opens `/ws?ticket=...` once, as the caller, for as long as their credential lasts."""
    ticket = await tickets.issue(core.db, core.vault, request.scope["state"]["credential"])
    return {"ticket": ticket, "expires_in": tickets.SECONDS}
