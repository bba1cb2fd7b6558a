"""What a worker does for a workspace: it carries out a turn's writes, and ends the turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from uuid import UUID

from interlock.server.core import Core
from interlock.server.workspaces.turn import retry_turn
from interlock.server.workspaces.writer import Sender, WorkspaceWriter
from interlock.state.base.errors import BudgetError, FencedError
from interlock.state.db.pool import Transaction
from interlock.state.graph import answer_of
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.marks import AnswerMarks, with_note_if_cut
from interlock.state.records.runs import Run
from interlock.state.records.workspace_messages import (
    POLICY_MAILBOX,
    Delivery,
    Draft,
    Ending,
    Message,
)
from interlock.state.specs.workspaces import Entry, Write
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import runs, threads
from interlock.state.stores.workspaces import conversations, deliveries, message_log, workspaces

T = TypeVar("T")
Work = Callable[[WorkspaceWriter, Delivery], Awaitable[T]]


async def _write_for_turn(core: Core, tx: Transaction, run: Run, work: Work[T]) -> T | None:
    """Do some work on the delivery of a run's turn, under its workspace's lock.

    Returns None if the run is no turn, the turn is over, or its workspace or conversation is gone.
    """
    turn = run.request.turn
    if turn is None:
        return None
    workspace = await workspaces.find(tx, turn.workspace_id, lock=True)
    if workspace is None:
        return None
    delivery = await deliveries.find(tx, run.thread_id)
    if delivery is None or not delivery.is_open:
        return None
    writer = WorkspaceWriter(core, tx, workspace)
    result = await work(writer, delivery)
    await writer.finish()
    return result


@dataclass(frozen=True)
class RunWorkspaceAccess:
    """The `WorkspaceAccess` of one attempt at a turn's run."""

    core: Core
    run: Run

    async def send(self, draft: Draft) -> Message:
        """Send a message as the run's agent, in reply to the one that began its turn."""

        async def work(writer: WorkspaceWriter, delivery: Delivery) -> Message:
            sender = Sender(self.run.caller, delivery.agent, self.run.task_id)
            await writer.send(sender, draft.model_copy(update={"reply_to": delivery.message_id}))
            return await message_log.get(writer.tx, writer.workspace.id, draft.id)

        return await self._write_fenced(work)

    async def write(self, write: Write, write_id: UUID) -> Entry:
        """Write a key of the shared context as the run's agent."""
        return await self._write_fenced(
            lambda writer, delivery: writer.write_context(
                write.key, write.value, write.version, delivery.agent, write_id
            )
        )

    async def _write_fenced(self, work: Work[T]) -> T:
        """Do the work in a transaction, or raise FencedError if the attempt or its turn is over."""

        async def write(tx: Transaction) -> T:
            held = await runs.lock_attempt(tx, self.run.fence)
            result = await _write_for_turn(self.core, tx, self.run, work) if held else None
            if result is None:
                raise FencedError(f"Run {self.run.id} is no longer this worker's.")
            return result

        return await self.core.db.transact(write)


async def end_turn(core: Core, tx: Transaction, run: Run) -> None:
    """Act on the end of a turn's run: log its reply, retry it, or let it wait for people.

    The run has ended in this transaction, or was cancelled before it. Other runs are ignored.
    """
    await _write_for_turn(core, tx, run, partial(_settle_delivery, run))


async def _settle_delivery(run: Run, writer: WorkspaceWriter, delivery: Delivery) -> None:
    """Announce the run's pending approvals, and bring its delivery in line with how it ended."""
    tx = writer.tx
    sender = Sender(run.caller, delivery.agent, run.task_id)
    task_approvals = await approvals.of_task(tx, run)
    pending = [approval for approval in task_approvals if approval.status == "pending"]
    await writer.announce_approvals(delivery, pending)
    if run.paused and await approvals.pending(tx, run.thread_id):
        # It steps aside: one person's decision must not hold up everyone's messages.
        await deliveries.set_status(tx, delivery, "input_required")
        writer.mark_changed(delivery)
    elif run.error:
        out_of_budget = run.error.is_a(BudgetError)
        if out_of_budget or delivery.attempts > writer.workspace.spec.retries:
            await writer.end_delivery(delivery, sender, "failed", run.error.summary)
        else:
            await retry_turn(writer.core, tx, delivery, run)
            writer.mark_changed(delivery)
    elif run.paused or run.status != "success":
        await writer.end_delivery(delivery, sender, "cancelled", run.cancel_reason or "Cancelled.")
    elif delivery.agent == POLICY_MAILBOX:
        chosen = run.output["chosen"]
        message = await writer.message(delivery.message_id)
        await conversations.set_last_chosen(tx, message.conversation_id, chosen[-1])
        await writer.end_delivery(delivery, sender, "completed", "")
        await writer.deliver(message, run.caller, chosen, counted=False)
    else:
        answer = answer_of(run.output)
        marks = AnswerMarks.of(answer)
        ending: Ending = "rejected" if marks.rejected else "completed"
        text = with_note_if_cut(str(answer.text), marks.incomplete)
        may_mention = not _quotes_an_action(text, task_approvals)
        await writer.end_delivery(delivery, sender, ending, text, may_mention=may_mention)


def _quotes_an_action(reply: str, task_approvals: Sequence[Approval]) -> bool:
    """Return whether a reply is one of the server's sentences that hold an action's arguments."""
    declined = tuple(
        sentences.what_was_not_done(approval)
        for approval in task_approvals
        if approval.kind == "confirm"
    )
    return reply.startswith(sentences.ALREADY_ASKED) or reply.endswith(declined)


async def end_cancelled_turn(core: Core, tx: Transaction, thread_id: UUID) -> None:
    """End a turn that was cancelled while it waited for a worker or for a person.

    Such a turn has no running attempt that would end it.
    """
    await threads.lock(tx, thread_id)
    for run in await runs.of_thread(tx, thread_id, limit=1):
        if run.ended:
            await end_turn(core, tx, run)
            await _announce_outcomes(core, tx, run)


async def _announce_outcomes(core: Core, tx: Transaction, run: Run) -> None:
    """Post what a person has reported of each call whose outcome was unknown as its turn ended."""
    settled = [
        approval
        for approval in await approvals.of_task(tx, run)
        if approval.detached and not approval.is_open
    ]
    turn = run.request.turn
    if not settled or turn is None:
        return
    workspace = await workspaces.find(tx, turn.workspace_id, lock=True)
    if workspace and (delivery := await deliveries.find(tx, run.thread_id)):
        writer = WorkspaceWriter(core, tx, workspace)
        await writer.announce_approvals(delivery, settled)
        await writer.finish()


async def check_mailboxes(core: Core, tx: Transaction, workspace_id: UUID) -> None:
    """Give each of a workspace's free agents its next message."""
    if workspace := await workspaces.find(tx, workspace_id, lock=True):
        writer = WorkspaceWriter(core, tx, workspace)
        writer.check_all_mailboxes()
        await writer.finish()
