"""Putting into a transcript what no turn of a graph says: a pause's notice, and a vote on it."""

from collections.abc import Sequence

from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import messages, runs
from interlock.state.stores.runs.threads import Thread


async def transcribe_vote(tx: Transaction, confirmation: Approval) -> None:
    """Add a confirmation that a vote has settled, and its answer, as if that had been typed."""
    if not await _has_transcript(tx, confirmation):
        return
    answer = {
        "id": f"{confirmation.id}-answered",
        "kind": "question",
        "sender": confirmation.votes[-1].decided_by,
        "content": "yes" if confirmation.status == "approved" else "no",
    }
    said = [_notice([confirmation]), answer]
    await messages.append(tx, confirmation.thread_id, confirmation.task_id, said)


async def transcribe_pause(tx: Transaction, thread: Thread) -> None:
    """Add what the thread is paused on, before an earlier task's outcome can overtake it."""
    paused = await approvals.of_interrupts(tx, thread.interrupts, thread.id)
    is_open = any(each.status == "pending" for each in paused)
    if is_open and await _has_transcript(tx, paused[0]):
        await messages.append(tx, thread.id, paused[0].task_id, [_notice(paused)])


def _notice(asked: Sequence[Approval]) -> dict[str, str]:
    return {
        "id": f"{asked[0].id}-asked",
        "kind": "response",
        "sender": asked[0].agent,
        "content": sentences.what_waits(asked),
    }


async def _has_transcript(tx: Transaction, approval: Approval) -> bool:
    """Return whether the approval's task is a conversation's. A workspace keeps its own record."""
    run = await runs.latest_of_task(tx, approval.task_id)
    return bool(run and (run.target.agents or run.request.mode) and not run.request.turn)
