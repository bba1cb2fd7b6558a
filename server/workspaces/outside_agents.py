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
    """How long an outside agent has to acknowledge a message that it takes."""

    lease_seconds: float = Field(default=60, ge=0.1, le=3600)


class Poll(Lease):
    """A request for the next message, and how long to wait for one."""

    wait_seconds: float = Field(default=0, ge=0, le=60)


class Taken(BaseModel):
    """A message that an outside agent has taken, and must acknowledge."""

    delivery_id: UUID
    attempt: int
    user: str
    """Who began the exchange."""
    message: Message


class Ack(Input):
    """An outside agent's acknowledgement of a message: its reply, or its error."""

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
    """Lease an outside agent's next message to it, or return None if none comes in time."""
    deadline = time.monotonic() + wait_seconds

    async def lease(writer: WorkspaceWriter) -> Taken | None:
        """Lease the next message under the lock, after failing one whose lease has run out."""
        tx = writer.tx
        writer.workspace.require_agent(caller, agent)
        if held := await deliveries.leased(tx, workspace_id, agent):
            if held.seconds_left > 0:
                return None
            await _fail_attempt(
                writer, caller, held.delivery, f"{agent} did not acknowledge it in time."
            )
        for delivery in await deliveries.next_in_line(tx, workspace_id, [agent]):
            await deliveries.begin(tx, delivery, None, lease_seconds)
            writer.mark_changed(delivery)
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
            if held:
                is_ready = held.seconds_left <= 0
            else:
                is_ready = bool(await deliveries.next_in_line(core.db, workspace_id, [agent]))
            if is_ready and (taken := await as_member(core, caller, workspace_id, lease)):
                return taken
            wait_left = deadline - time.monotonic()
            if wait_left <= 0:
                return None
            lease_left = max(held.seconds_left, 0) if held else math.inf
            await watch.wait(min(wait_left, lease_left, 5 * HEARTBEAT_SECONDS))


async def acknowledge(
    core: Core, caller: Caller, workspace_id: UUID, delivery_id: UUID, ack: Ack
) -> None:
    """End a delivery with an outside agent's reply, or count its error as a failed attempt.

    Only the first acknowledgement counts. What follows from the reply runs as the agent's user.
    """

    async def end(writer: WorkspaceWriter) -> None:
        delivery = await deliveries.find(writer.tx, delivery_id)
        if delivery is None or delivery.workspace_id != workspace_id:
            raise NotFoundError(f"There is no delivery {delivery_id} in this workspace.")
        writer.workspace.require_agent(caller, delivery.agent)
        if delivery.status == "completed":
            return
        if not (delivery.is_open and delivery.attempts) or delivery.task_id:
            raise ConflictError(f"The delivery is {delivery.status}, and not yours to acknowledge.")
        if ack.error:
            await _fail_attempt(writer, caller, delivery, ack.error)
        else:
            sender = Sender(caller, delivery.agent)
            await writer.end_delivery(delivery, sender, "completed", ack.content, ack.data)

    await as_member(core, caller, workspace_id, end)


async def release(core: Core, caller: Caller, workspace_id: UUID, taken: Taken) -> None:
    """Fail the attempt at a message whose agent has disconnected, before its lease runs out."""

    async def give_back(writer: WorkspaceWriter) -> None:
        held = await deliveries.find(writer.tx, taken.delivery_id)
        if held and held.status == "running" and held.attempts == taken.attempt:
            await _fail_attempt(
                writer, caller, held, f"{held.agent} left without acknowledging it."
            )

    await as_member(core, caller, workspace_id, give_back)


async def _fail_attempt(
    writer: WorkspaceWriter, caller: Caller, delivery: Delivery, error: str
) -> None:
    """Put a delivery back in line, or end it as failed if it has no retries left."""
    if delivery.attempts > writer.workspace.spec.retries:
        await writer.end_delivery(delivery, Sender(caller, delivery.agent), "failed", error)
    else:
        await deliveries.set_status(writer.tx, delivery, "queued", error)
        writer.mark_changed(delivery)
