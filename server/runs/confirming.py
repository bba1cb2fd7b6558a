"""A user's next message as the answer to what they were asked to confirm."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.paused_tasks import SUPERSEDED, can_step_aside, note_pause
from interlock.server.runs.resume import resume_task
from interlock.server.runs.votes import vote
from interlock.state.base.caller import Caller
from interlock.state.base.yes_or_no import SHOWN_KEY, QuestionKind, yes_or_no
from interlock.state.db.pool import Transaction
from interlock.state.graph import request_in
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.specs.policy import Decision
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import late_messages, messages, runs, tasks_aside
from interlock.state.stores.runs.queue import WorkerSlot
from interlock.state.stores.runs.threads import Thread


def decision_in(message: str, asked: Sequence[Approval]) -> Decision | None:
    """The vote that a message casts on these confirmations. None if it is about something else."""
    answers = {yes_or_no(message, _what_it_asks(approval)) for approval in asked}
    if answers == {True}:
        return Decision(type="approve")
    return Decision(type="reject") if answers == {False} else None


def _what_it_asks(confirmation: Approval) -> QuestionKind:
    if confirmation.earlier:
        return "replace"
    is_far = confirmation.cause is not None  # an external agent's, which may be about a repeat
    is_withdrawal = confirmation.action["name"] == sentences.WITHDRAW
    return "again" if confirmation.repeats or is_far or is_withdrawal else "go ahead"


async def answer_confirmations(
    core: Core,
    tx: Transaction,
    caller: Caller,
    thread: Thread,
    target: Target,
    request: RunRequest,
    *,
    run_id: UUID,
    seat: WorkerSlot | None,
) -> Run | None:
    """Resume the task that a plain yes or no answers. Any other message withdraws the question."""
    asked = [
        each
        for each in await approvals.pending(tx, thread.id)
        if each.kind == "confirm" and each.requested_by == caller.id
    ]
    if not asked:
        return None
    latest = [each for each in asked if each.task_id == asked[-1].task_id]
    words = request_in(request.input)
    decision = decision_in(words, latest)
    shown = request.metadata.get(SHOWN_KEY)
    if isinstance(shown, list) and any(str(each.id) not in shown for each in latest):
        decision = None
    if decision is None or not await _is_last_word(tx, latest[0], target):
        await _withdraw(tx, caller, asked)
        return None
    for approval in latest:
        await vote(tx, caller, approval, decision, run_id)
    await _transcribe(tx, latest, words, run_id)
    answers = {each.interrupt_id or "": decision.type == "approve" for each in latest}
    changes: dict[str, Any] = request.model_dump(
        include={"stream_mode", "subgraphs", "webhook"}, exclude_defaults=True
    )
    return await resume_task(
        core, tx, thread, latest[0], answers, run_id, by=caller.id, changes=changes, seat=seat
    )


async def _is_last_word(tx: Transaction, approval: Approval, target: Target) -> bool:
    """Whether the question is the last thing that this agent has said in the conversation."""
    paused = await runs.latest_of_task(tx, approval.task_id)
    if paused is None or paused.target.name != target.name:
        return False
    if any(each.task_id != approval.task_id for each in await runs.active(tx, approval.thread_id)):
        return False
    return not approval.aside or await messages.last_task(tx, paused.thread_id) == paused.task_id


async def _withdraw(tx: Transaction, caller: Caller, asked: Sequence[Approval]) -> None:
    """Withdraw the questions, and say in the conversation what was therefore not done."""
    await approvals.withdraw(tx, [each.id for each in asked], caller.id, SUPERSEDED)
    for approval in asked:
        if not await can_step_aside(tx, approval):
            continue  # a graph in code keeps its own messages
        if not approval.aside:
            await note_pause(tx, [each for each in asked if each.task_id == approval.task_id])
        withdrawn = await approvals.get(tx, approval.id)
        await late_messages.add_about_approval(
            tx, withdrawn, sentences.what_was_not_done(withdrawn)
        )
        await tasks_aside.drop_if_ended(tx, approval.thread_id, approval.task_id)


async def _transcribe(tx: Transaction, asked: Sequence[Approval], words: str, run_id: UUID) -> None:
    """The exchange is no turn of the graph's, so nothing else would put it in the transcript."""
    first = asked[0]
    question = {"id": f"{first.id}-asked", "kind": "response", "sender": first.agent}
    reply = {"id": str(run_id), "kind": "question", "sender": first.requested_by}
    said = [question | {"content": sentences.what_waits(asked)}, reply | {"content": words}]
    await messages.append(tx, first.thread_id, first.task_id, said)
