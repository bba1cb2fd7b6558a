"""Outside agents: a process takes its messages one at a time, and acknowledges each.

A message that is not acknowledged in time is offered again, under the same delivery id.
"""

import math
import time
from uuid import UUID

from pydantic import BaseModel, Field

from interlock.server.core import Core
from interlock.server.runs.follow import HEARTBEAT_SECONDS, check_not_stopping
from interlock.server.workspaces.writer import Sender, WorkspaceWriter, as_member
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, NotFoundError
from interlock.state.base.json_data import Input
from interlock.state.records.workspace_messages import MAX_CONTENT, Delivery, Message
from interlock.state.specs.workspaces import Data
from interlock.state.stores.workspaces import deliveries, message_log, workspaces


class Lease(Input):
    lease_seconds: float = Field(default=60, ge=0.1, le=3600)


class Poll(Lease):
    wait_seconds: float = Field(default=0, ge=0, le=60)


class Taken(BaseModel):
    delivery_id: UUID
    attempt: int
    user: str
    """Who began the exchange."""
    message: Message


class Ack(Input):
    content: str = Field(default="", max_length=MAX_CONTENT)
    """The reply, if there is one."""
    data: Data = None
    error: str | None = Field(default=None, min_length=1, max_length=4000)
    """Says that it failed. It is offered again while the workspace allows retries."""


async def take(
    core: Core,
    caller: Caller,
    workspace_id: UUID,
    agent: str,
    lease_seconds: float,
    wait_seconds: float = math.inf,
) -> Taken | None:
    deadline = time.monotonic() + wait_seconds

    async def lease(office: WorkspaceWriter) -> Taken | None:
        tx = office.tx
        office.workspace.require_agent(caller, agent)
        if held := await deliveries.leased(tx, workspace_id, agent):
            if held.seconds_left > 0:
                return None
            await _fail(office, caller, held.delivery, f"{agent} did not acknowledge it in time.")
        for delivery in await deliveries.next_in_line(tx, workspace_id, [agent]):
            await deliveries.begin(tx, delivery, None, lease_seconds)
            office.touch(delivery)
            return Taken(
                delivery_id=delivery.id,
                attempt=delivery.attempts + 1,
                user=delivery.caller.id,
                message=await message_log.get(tx, workspace_id, delivery.message_id),
            )
        return None

    with core.signals.watch(workspace_id) as watch:
        while True:
            check_not_stopping(core)
            (await workspaces.get(core.db, caller, workspace_id)).require_agent(caller, agent)
            # A look without the lock comes first, because each write wakes every other taker.
            held = await deliveries.leased(core.db, workspace_id, agent)
            ready = (
                held.seconds_left <= 0
                if held
                else await deliveries.next_in_line(core.db, workspace_id, [agent])
            )
            if ready and (taken := await as_member(core, caller, workspace_id, lease)):
                return taken
            if (left := deadline - time.monotonic()) <= 0:
                return None
            await watch.wait(
                min(left, max(held.seconds_left, 0) if held else left, 5 * HEARTBEAT_SECONDS)
            )


async def acknowledge(
    core: Core, caller: Caller, workspace_id: UUID, delivery_id: UUID, ack: Ack
) -> None:
    """Only the first counts. What follows from the reply runs as the agent's own user."""

    async def end(office: WorkspaceWriter) -> None:
        delivery = await deliveries.find(office.tx, delivery_id)
        if delivery is None or delivery.workspace_id != workspace_id:
            raise NotFoundError(f"There is no delivery {delivery_id} in this workspace.")
        office.workspace.require_agent(caller, delivery.agent)
        if delivery.status == "completed":
            return
        if not (delivery.is_open and delivery.attempts) or delivery.task_id:
            raise ConflictError(f"The delivery is {delivery.status}, and not yours to acknowledge.")
        if ack.error:
            await _fail(office, caller, delivery, ack.error)
        else:
            voice = Sender(caller, delivery.agent)
            await office.conclude(delivery, voice, "completed", ack.content, ack.data)

    await as_member(core, caller, workspace_id, end)


async def release(core: Core, caller: Caller, workspace_id: UUID, taken: Taken) -> None:
    """Its connection has closed, so there is no need to wait for the lease to end."""

    async def give_back(office: WorkspaceWriter) -> None:
        held = await deliveries.find(office.tx, taken.delivery_id)
        if held and (held.status, held.attempts) == ("running", taken.attempt):
            await _fail(office, caller, held, f"{held.agent} left without acknowledging it.")

    await as_member(core, caller, workspace_id, give_back)


async def _fail(office: WorkspaceWriter, caller: Caller, delivery: Delivery, error: str) -> None:
    if delivery.attempts > office.workspace.spec.retries:
        await office.conclude(delivery, Sender(caller, delivery.agent), "failed", error)
    else:
        await deliveries.set_status(office.tx, delivery, "queued", error)
        office.touch(delivery)
