"""Putting into a transcript what no graph outputs: a pause's notice, and the reply to it."""

from collections.abc import Sequence

from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import messages, runs
from interlock.state.stores.runs.threads import Thread


async def transcribe_reply(
    tx: Transaction, confirmations: Sequence[Approval], *, reply_id: str, sender: str, text: str
) -> None:
    """Add the question that these confirmations asked, and a person's reply to it."""
    first = confirmations[0]
    reply = {"id": reply_id, "kind": "question", "sender": sender, "content": text}
    await messages.append(tx, first.thread_id, first.task_id, [_notice(confirmations), reply])


async def transcribe_vote(tx: Transaction, confirmation: Approval) -> None:
    """Add a confirmation that a vote has settled, and its answer, as if that had been typed."""
    if await _has_transcript(tx, confirmation):
        await transcribe_reply(
            tx,
            [confirmation],
            reply_id=f"{confirmation.id}-answered",
            sender=confirmation.votes[-1].decided_by,
            text="yes" if confirmation.status == "approved" else "no",
        )


async def transcribe_pause(tx: Transaction, thread: Thread) -> None:
    """Add what the thread is paused on, before an earlier task's outcome can overtake it."""
    paused = await approvals.of_interrupts(tx, thread.interrupts, thread.id)
    is_open = any(approval.status == "pending" for approval in paused)
    if is_open and await _has_transcript(tx, paused[0]):
        await messages.append(tx, thread.id, paused[0].task_id, [_notice(paused)])


def notice_id(paused: Sequence[Approval]) -> str:
    """Return the id of the message that says what a pause waits for.

    Whoever writes that message uses this id, so that a conversation gets it only once.
    """
    return f"{paused[0].id}-asked"


def _notice(paused: Sequence[Approval]) -> dict[str, str]:
    """Return the transcript's entry in which the agent says what it waits for."""
    return {
        "id": notice_id(paused),
        "kind": "response",
        "sender": paused[0].agent,
        "content": sentences.what_waits(paused),
    }


async def _has_transcript(tx: Transaction, approval: Approval) -> bool:
    """Return whether the approval's task is a conversation's. A workspace keeps its own record."""
    run = await runs.latest_of_task(tx, approval.task_id)
    return bool(run and (run.target.agents or run.request.mode) and not run.request.turn)
