"""Following workspaces live. A process reads each one once, for all of its clients.

A client has a bounded buffer and a task of its own. One that falls behind loses the buffer and
reads the log from its cursor, so it holds up nobody and misses no message.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.follow import HEARTBEAT_SECONDS, check_not_stopping
from interlock.server.tasks.follow import task_updates
from interlock.server.workspaces.log import Frame, frame, read_log
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, UnavailableError
from interlock.state.db.signals import notify
from interlock.state.specs.workspaces import Workspace
from interlock.state.stores.approvals import approvals
from interlock.state.stores.workspaces import deliveries, presence, workspaces
from interlock.state.stores.workspaces.deliveries import Activity

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2.0
_SETTLE_SECONDS = 0.02
_NAMES_SHOWN = 100
_LAST_TOKENS_SECONDS = 0.25
_RELAYED = frozenset({"token", "reset", "step"})


class _Room:
    def __init__(self, core: Core, workspace: Workspace) -> None:
        self.id = workspace.id
        self.topic = f"room:{id(self)}"
        self.workspace: Workspace | None = workspace
        self.guests: Counter[tuple[str, str]] = Counter()
        self.latest: dict[str, Frame] = {}
        """The present state of what is not logged: each agent's, and who is online."""
        self._core = core
        self._db = core.db.patient()
        self._org = workspace.org
        self.cursor = workspace.revision
        self._relays: dict[UUID, asyncio.Task[None]] = {}
        self._reported: set[tuple[str, str]] = set()

    async def run(self, vacated: Callable[[], None]) -> None:
        """Until the last guest has left, and the other servers know."""
        reading = asyncio.create_task(self._keep_reading())
        try:
            with self._core.signals.watch(f"presence:{self.id}") as watch:
                while self.guests or self._reported:
                    await self._try(self._share_presence)
                    await watch.wait(self._core.settings.takeover_seconds / 4)
        finally:
            vacated()
            for task in (reading, *self._relays.values()):
                task.cancel()

    async def _keep_reading(self) -> None:
        # A decision sets a waiting agent to work again without a word in the log.
        with self._core.signals.watch(self.id, approvals.topic(self._org)) as watch:
            while True:
                await self._try(self._read)
                await watch.wait(_LOOK_SECONDS)
                # The turn that a write has started goes first, and a burst is read as one.
                await asyncio.sleep(_SETTLE_SECONDS)

    async def _try(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            await step()
        except Exception:
            log.exception("Cannot follow workspace %s", self.id)

    def _publish(self, frames: list[tuple[int | None, Frame]]) -> None:
        self._core.signals.publish(self.topic, frames)

    def _show(self, states: Mapping[str, Frame]) -> None:
        if news := [each for key, each in states.items() if self.latest.get(key) != each]:
            self.latest |= states
            self._publish([(None, each) for each in news])

    async def _read(self) -> None:
        before, self.workspace = self.workspace, await workspaces.find(self._db, self.id)
        if (workspace := self.workspace) is None:
            return self._publish([])
        if before and before.spec != workspace.spec:
            gone = (
                seat.slug for seat in before.spec.agents if not workspace.spec.find_agent(seat.slug)
            )
            for slug in gone:
                self.latest.pop(f"@{slug}", None)
            self._publish([(None, frame("workspace", workspace=self.id))])
        doing = await deliveries.activity(self._db, workspace)
        await self._relay_tokens(workspace, doing)
        while self.cursor < workspace.revision:
            frames, self.cursor = await read_log(self._db, self.id, self.cursor, workspace.revision)
            self._publish([*frames])
        states = {f"@{s}": frame("agent", workspace=self.id, **dict(a)) for s, a in doing.items()}
        return self._show(states)

    async def _relay_tokens(self, workspace: Workspace, doing: Mapping[str, Activity]) -> None:
        """A turn's tokens all come before its message, or else not at all."""
        busy = {a.task_id: a for a in doing.values() if a.task_id and a.status == "working"}
        if ended := [self._relays.pop(task_id) for task_id in self._relays.keys() - busy.keys()]:
            await asyncio.wait(ended, timeout=_LAST_TOKENS_SECONDS)
            for relay in ended:
                relay.cancel()
        for task_id in busy.keys() - self._relays.keys():
            work = self._relay(workspace, task_id, busy[task_id])
            self._relays[task_id] = asyncio.create_task(work)

    async def _relay(self, workspace: Workspace, task_id: UUID, doing: Activity) -> None:
        about = {"workspace": self.id, "agent": doing.agent, "reply_to": doing.message_id}
        try:
            async for update in task_updates(
                self._core, Caller("", workspace.org), task_id, answer_only=True
            ):
                if update and update.name in _RELAYED:
                    fields = {"step": update.data} if update.name == "step" else update.data
                    self._publish([(None, frame(update.name, **about, **fields))])
        except UnavailableError:
            return

    async def _share_presence(self) -> None:
        here, core = set(self.guests), self._core
        users, agents = ([name for kind, name in here if kind == k] for k in ("user", "agent"))
        await presence.report(
            self._db, self.id, core.signals.origin, users, agents, core.settings.takeover_seconds
        )
        if here != self._reported:
            await notify(self._db, f"presence:{self.id}")
            self._reported = here
        everywhere = await presence.read(self._db, self.id)
        del everywhere.users[_NAMES_SHOWN:]  # or a crowd costs the square of its size
        self._show({"presence": frame("presence", workspace=self.id, **dict(everywhere))})
        # A crowd that arrives together is announced together.
        await asyncio.sleep(min(0.1 + len(here) / 500, core.settings.takeover_seconds / 4))


class LiveWorkspaces:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._rooms: dict[UUID, tuple[_Room, asyncio.Task[None]]] = {}

    @contextmanager
    def enter(self, workspace: Workspace, kind: str, name: str) -> Iterator[_Room]:
        """Be online for the block, as a user or as an agent."""
        if workspace.id not in self._rooms:
            made = _Room(self._core, workspace)

            def vacated() -> None:
                del self._rooms[workspace.id]

            self._rooms[workspace.id] = made, asyncio.create_task(made.run(vacated))
        room, guest = self._rooms[workspace.id][0], Counter([(kind, name)])
        room.guests += guest
        self._core.signals.publish(f"presence:{workspace.id}")
        try:
            yield room
        finally:
            room.guests -= guest
            self._core.signals.publish(f"presence:{workspace.id}")

    async def follow(
        self, caller: Caller, workspace: Workspace, cursor: int
    ) -> AsyncGenerator[list[Frame]]:
        """Batches of frames after `cursor`; an empty one at least every HEARTBEAT_SECONDS."""
        core, db, parcels = self._core, self._core.db.patient(), None
        with (
            self.enter(workspace, "user", caller.id) as room,
            core.signals.watch(room.topic) as watch,
        ):
            while True:
                check_not_stopping(core)
                admitted = room.workspace and room.workspace.visible_to(caller)
                if not admitted or (parcels is None and cursor < room.cursor):
                    # The database has the last word. A crowd that is up to date spares it.
                    workspace, parcels = await workspaces.get(db, caller, workspace.id), None
                    frames, cursor = await read_log(db, workspace.id, cursor, workspace.revision)
                    yield [each for _, each in frames]
                    if cursor < workspace.revision:
                        continue
                if parcels is None:
                    yield list(room.latest.values())
                else:
                    fresh = [
                        each for part in parcels for each in part if (each[0] or 2**63) > cursor
                    ]
                    cursor = max([cursor, *(at for at, _ in fresh if at)])
                    yield [each for _, each in fresh]
                parcels = await watch.wait(HEARTBEAT_SECONDS)


def start_cursor(workspace: Workspace, after: int | None) -> int:
    """Without a cursor, a client hears what happens from now on."""
    if after is not None and after > workspace.revision:
        raise InvalidError("after", f"is past the end of the log, which is {workspace.revision}")
    return workspace.revision if after is None else after
