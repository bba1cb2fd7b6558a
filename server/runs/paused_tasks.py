"""What a new message does to the task that its conversation is paused on.

A stored agent's task is set aside, and goes on waiting. A graph in code has state that cannot be
merged, so its request is withdrawn, unless that is not the sender's to do.
"""

from collections.abc import Sequence

from langchain_core.messages import AIMessage

from interlock.server.runs.room import check_room
from interlock.server.runs.transcribing import notice_id
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, FencedError, StateTooLargeError
from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run
from interlock.state.stores.approvals import approvals, withdrawing
from interlock.state.stores.runs import late_messages, runs, tasks_aside, threads
from interlock.state.stores.runs.threads import Thread

SUPERSEDED = "A new message superseded it."


class InTheWayError(ConflictError):
    """A task waits for a decision that a new message must not end."""


async def before_queueing(tx: Transaction, caller: Caller, thread: Thread) -> None:
    """Refuse the message now if it cannot be taken, and close what only it could have answered."""
    paused = await approvals.of_interrupts(tx, thread.interrupts, thread.id)
    pending = [approval for approval in paused if approval.status == "pending"]
    if pending and not await can_step_aside(tx, pending[0]):
        _check_may_withdraw(caller, pending)
        superseded = pending
    else:
        superseded = [approval for approval in pending if approval.kind == "input"]
    if superseded:
        await withdrawing.withdraw(
            tx, [approval.id for approval in superseded], caller.id, SUPERSEDED
        )


async def before_running(tx: Transaction, run: Run, state_bytes: int) -> None:
    """Free the thread for a run with new input. The task may have paused since that was queued."""
    thread = await threads.lock(tx, run.thread_id)
    if thread is None or not await runs.lock_attempt(tx, run.fence):
        raise FencedError(f"Run {run.id} is no longer this worker's.")
    paused = await approvals.of_interrupts(tx, thread.interrupts, thread.id)
    if not paused or paused[0].task_id == run.task_id:
        return
    first = paused[0]
    is_resuming = any(other.task_id == first.task_id for other in await runs.active(tx, thread.id))
    pending = [approval for approval in paused if approval.status == "pending"]
    if pending:  # the state may have grown as well
        try:
            await check_room(tx, thread, run.request, state_bytes)
        except StateTooLargeError as error:
            raise InTheWayError(str(error), detail=error.detail) from None
    if not await can_step_aside(tx, first):
        decided = [approval for approval in paused if is_resuming and approval.outlives_messages]
        _check_may_withdraw(run.caller, decided or pending)
        await withdrawing.withdraw(
            tx, [approval.id for approval in pending], run.caller.id, SUPERSEDED
        )
        return
    superseded = [
        approval.id for approval in pending if not _outlives_message_from(approval, run.caller)
    ]
    await withdrawing.withdraw(tx, superseded, run.caller.id, SUPERSEDED)
    if len(superseded) < len(pending) or (is_resuming and first.kind != "input"):
        await tasks_aside.add(tx, thread.id, first.task_id)
    await note_pause(tx, paused)


async def note_pause(tx: Transaction, paused: Sequence[Approval]) -> None:
    """Put into the conversation what the user was told, so that their request has its reply."""
    first = paused[0]
    notice = AIMessage(sentences.what_waits(paused), id=notice_id(paused))
    await late_messages.add(tx, first.thread_id, first.task_id, first.agent, notice)


def _outlives_message_from(approval: Approval, sender: Caller) -> bool:
    """Return whether the approval goes on waiting when this person sends a new message."""
    is_for_another = approval.kind == "confirm" and approval.requested_by != sender.id
    return approval.outlives_messages or is_for_another


async def can_step_aside(tx: Transaction, approval: Approval) -> bool:
    """Return whether the approval's task is a stored agent's, whose state is only messages."""
    paused = await runs.latest_of_task(tx, approval.task_id)
    return paused is not None and not paused.target.is_graph_in_code


def _check_may_withdraw(caller: Caller, waiting: Sequence[Approval]) -> None:
    """Raise InTheWayError if one of these approvals is not for the caller's message to end."""
    for approval in waiting:
        needs_several = sum(policy.quorum for policy in approval.policies) > 1
        is_theirs = approval.decidable_by(caller) and not needs_several and approval.kind != "hold"
        is_kept = approval.needs_a_person or approval.status != "pending" or not is_theirs
        if approval.outlives_messages and is_kept:
            raise InTheWayError(
                f"This conversation waits on the request {approval.id}, and its graph cannot take "
                f"a message meanwhile. {sentences.what_waits([approval])} Wait for that, cancel "
                "the task, or use another conversation."
            )
