"""A member's next message in a conversation as the answer to what they were asked to confirm."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID, uuid4, uuid5

from interlock.server.core import Core
from interlock.server.runs.confirming import decision_in
from interlock.server.runs.paused_tasks import SUPERSEDED
from interlock.server.runs.resume import resume_task
from interlock.server.runs.votes import vote
from interlock.state.base.caller import Caller
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Approval
from interlock.state.records.workspace_messages import ALL_AGENTS, Delivery, Draft, Message
from interlock.state.specs.policy import Decision
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import threads
from interlock.state.stores.workspaces import deliveries, message_log
from interlock.state.stores.workspaces.message_log import MessageFilter

_ADDRESS = re.compile(r"\s*@([\w-]+)[,:]?\s+")


@dataclass(frozen=True)
class Asked:
    """The confirmations that one turn waits for."""

    delivery: Delivery
    approvals: list[Approval]

    @property
    def notice_id(self) -> UUID:
        return notice_id(self.approvals[-1])


def notice_id(approval: Approval) -> UUID:
    """The id of the message that tells the room of an approval as it now stands."""
    return uuid5(approval.id, f"notice {approval.status}")


async def asked_of(tx: Transaction, caller: Caller, conversation_id: UUID) -> list[Asked]:
    """What waits for this member's yes or no, oldest first. Locks the turns' threads."""
    found = []
    for delivery in await deliveries.awaiting_confirmation(tx, conversation_id, caller.id):
        await threads.lock(tx, delivery.id)
        pending = await approvals.pending(tx, delivery.id)
        if confirmations := [each for each in pending if each.kind == "confirm"]:
            found.append(Asked(delivery, confirmations))
    return found


def answered_by(draft: Draft, asked: Sequence[Asked]) -> list[tuple[Asked, Decision]]:
    """The questions that the message can be a plain yes or no to, each with that vote."""
    if draft.data is not None or draft.topic:
        return []
    address = _ADDRESS.match(draft.content)
    words = draft.content[address.end() :] if address else draft.content
    named = draft.recipient or (address[1].lower() if address else None)
    return [
        (each, decision)
        for each in asked
        if named in (None, ALL_AGENTS, "all", each.delivery.agent)
        if draft.reply_to in (None, each.notice_id, each.delivery.message_id)
        if (decision := decision_in(words, each.approvals))
    ]


async def is_clear(tx: Transaction, draft: Draft, asked: Asked, notice: Message) -> bool:
    """Whether a yes or no can only mean this question, and nothing said to the member since."""
    if draft.reply_to or draft.recipient or _ADDRESS.match(draft.content):
        return True
    to_them = MessageFilter(conversation_id=notice.conversation_id, recipient=notice.recipient)
    workspace_id = asked.delivery.workspace_id
    return not await message_log.search(tx, workspace_id, to_them, after=notice.cursor, limit=1)


async def settle(
    core: Core, tx: Transaction, caller: Caller, asked: Asked, decision: Decision
) -> None:
    run_id = uuid4()
    for approval in asked.approvals:
        await vote(tx, caller, approval, decision, run_id)
    answers = {each.interrupt_id or "": decision.type == "approve" for each in asked.approvals}
    thread = await threads.get(tx, caller, asked.delivery.id)
    await resume_task(core, tx, thread, asked.approvals[0], answers, run_id, by=caller.id)


async def withdraw(tx: Transaction, caller: Caller, asked: Asked) -> bool:
    """Withdraw the question. True if that leaves its turn with nothing to wait for."""
    await approvals.withdraw(tx, [each.id for each in asked.approvals], caller.id, SUPERSEDED)
    await threads.settle_status(tx, asked.delivery.id)
    return not await approvals.pending(tx, asked.delivery.id)
