"""What the run path does for a workspace: it carries a turn's writes, and ends the turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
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
from interlock.state.records.marks import AnswerMarks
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


async def _in_turn(core: Core, tx: Transaction, run: Run, work: Work[T]) -> T | None:
    """None if the turn is over, or its workspace or conversation is gone."""
    turn = run.request.turn
    workspace = turn and await workspaces.find(tx, turn.workspace_id, lock=True)
    delivery = workspace and await deliveries.find(tx, run.thread_id)
    if not (workspace and delivery and delivery.is_open):
        return None
    office = WorkspaceWriter(core, tx, workspace)
    result = await work(office, delivery)
    await office.close()
    return result


@dataclass(frozen=True)
class RunWorkspaceAccess:
    core: Core
    run: Run

    async def send(self, draft: Draft) -> Message:
        async def work(office: WorkspaceWriter, delivery: Delivery) -> Message:
            voice = Sender(self.run.caller, delivery.agent, self.run.task_id)
            await office.send(voice, draft.model_copy(update={"reply_to": delivery.message_id}))
            return await message_log.get(office.tx, office.workspace.id, draft.id)

        return await self._fenced(work)

    async def write(self, write: Write, write_id: UUID) -> Entry:
        return await self._fenced(
            lambda office, delivery: office.write(
                write.key, write.value, write.version, delivery.agent, write_id
            )
        )

    async def _fenced(self, work: Work[T]) -> T:
        async def write(tx: Transaction) -> T:
            held = await runs.lock_attempt(tx, self.run.fence)
            result = await _in_turn(self.core, tx, self.run, work) if held else None
            if result is None:
                raise FencedError(f"Run {self.run.id} is no longer this worker's.")
            return result

        return await self.core.db.transact(write)


async def end_turn(core: Core, tx: Transaction, run: Run) -> None:
    """For a run that has ended in this transaction, or that was cancelled before it."""

    async def end(office: WorkspaceWriter, delivery: Delivery) -> None:
        voice, error = Sender(run.caller, delivery.agent, run.task_id), run.error
        asked = await approvals.of_task(tx, run)
        await office.tell_of(delivery, [each for each in asked if each.status == "pending"])
        if run.paused and await approvals.pending(tx, run.thread_id):
            # It steps aside: one person's decision must not hold up everyone's messages.
            await deliveries.set_status(tx, delivery, "input_required")
            office.touch(delivery)
        elif error:
            hopeless = error.is_a(BudgetError)
            if hopeless or delivery.attempts > office.workspace.spec.retries:
                await office.conclude(delivery, voice, "failed", error.summary)
            else:
                await retry_turn(core, tx, delivery, run)
                office.touch(delivery)
        elif run.paused or run.status != "success":
            await office.conclude(delivery, voice, "cancelled", run.cancel_reason or "Cancelled.")
        elif delivery.agent == POLICY_MAILBOX:
            chosen, message = run.output["chosen"], await office.message(delivery.message_id)
            await conversations.set_last_chosen(tx, message.conversation_id, chosen[-1])
            await office.conclude(delivery, voice, "completed", "")
            await office.deliver(message, run.caller, chosen, counted=False)
        else:
            answer = answer_of(run.output)
            ending: Ending = "rejected" if AnswerMarks.of(answer).rejected else "completed"
            said = str(answer.text)
            may_mention = not _quotes_an_action(said, asked)
            await office.conclude(delivery, voice, ending, said, may_mention=may_mention)

    await _in_turn(core, tx, run, end)


def _quotes_an_action(said: str, asked: Sequence[Approval]) -> bool:
    """Whether it is one of our own sentences that hold an action's arguments."""
    declined = (sentences.what_was_not_done(each) for each in asked if each.kind == "confirm")
    return said.startswith(sentences.ALREADY_ASKED) or said.endswith(tuple(declined))


async def end_cancelled_turn(core: Core, tx: Transaction, thread_id: UUID) -> None:
    """A turn that was waiting, for a worker or for a person, has no run to end it."""
    await threads.lock(tx, thread_id)
    for run in await runs.of_thread(tx, thread_id, limit=1):
        if run.ended:
            await end_turn(core, tx, run)
            await _tell_outcomes(core, tx, run)


async def _tell_outcomes(core: Core, tx: Transaction, run: Run) -> None:
    """Tell the room what a person has said of a call that was unknown when its turn ended."""
    settled = [a for a in await approvals.of_task(tx, run) if a.detached and not a.is_open]
    turn = run.request.turn
    workspace = settled and turn and await workspaces.find(tx, turn.workspace_id, lock=True)
    if workspace and (delivery := await deliveries.find(tx, run.thread_id)):
        office = WorkspaceWriter(core, tx, workspace)
        await office.tell_of(delivery, settled)
        await office.close()


async def check_mailboxes(core: Core, tx: Transaction, workspace_id: UUID) -> None:
    if workspace := await workspaces.find(tx, workspace_id, lock=True):
        office = WorkspaceWriter(core, tx, workspace)
        office.touch_all()
        await office.close()
