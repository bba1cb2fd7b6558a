"""A resume command from a LangGraph client: bound to its interrupts, and counted as votes.

Left unbound, a resume that arrives twice would answer the next interrupt too.
"""

import re
from typing import Any
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.refusals import RefusedError
from interlock.server.runs.resume import resume_task, resume_value
from interlock.server.runs.votes import vote
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError, InterlockError, InvalidError
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run, RunRequest, Target
from interlock.state.specs.policy import Decision
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals
from interlock.state.stores.runs import checkpoints, runs, threads
from interlock.state.stores.runs.new_runs import (
    start_run,
)
from interlock.state.stores.runs.queue import WorkerSlot
from interlock.state.stores.runs.threads import Thread

_INTERRUPT_ID = re.compile(r"[0-9a-f]{32}")
_SHAPE = '{"decisions": [{"type": "approve" | "reject" | "edit" | "respond"}]}'


async def resume(
    core: Core,
    tx: Transaction,
    caller: Caller,
    thread: Thread,
    answer: Any,
    target: Target,
    request: RunRequest,
    run_id: UUID,
    seat: WorkerSlot | None,
) -> Run:
    pending = await approvals.pending(tx, thread.id)
    owns = thread.visible_to(caller)
    if thread.status == "interrupted" and not (thread.interrupts or _is_by_id(answer)):
        pending = [each for each in pending if not each.aside]  # it is meant for the breakpoint
    if not (owns or any(approval.decidable_by(caller) for approval in pending)):
        raise await _turned_away(tx, caller, thread, pending)
    if not pending:
        if not (target.agents or _is_by_id(answer)):
            command = {**(request.command or {}), "answer": answer}
            request = request.model_copy(update={"command": command})
        return await _past_a_breakpoint(tx, caller, thread, target, request, run_id, seat)
    # An approver is told of no interrupt but those that they decide.
    bound = _bind(answer, [each for each in pending if owns or each.decidable_by(caller)])
    first = bound[0][0]
    if any(approval.task_id != first.task_id for approval, _ in bound):
        raise InvalidError("command.resume", "these interrupts are of two tasks; resume each alone")
    is_requester = owns and caller.id == first.requested_by
    try:
        await _check_request(tx, thread, first, target, request, is_requester=is_requester)
    except (ConflictError, ForbiddenError) as error:
        raise RefusedError(first, error) from None
    answers = {}
    for approval, value in bound:
        decision = await _as_shown(tx, caller, approval, _decision(approval, value))
        if decision is None:
            continue
        if await vote(tx, caller, approval, decision, run_id):
            given = value if approval.kind == "input" else resume_value(approval, decision)
            answers[approval.interrupt_id or ""] = given
    # Whoever answers for another chooses what is streamed to them, and nothing else.
    # An approver is streamed nothing, so the run goes on logging what its owner follows.
    streamed = {"stream_mode", "subgraphs"} if owns else set()
    chosen = request.model_fields_set if is_requester else streamed
    changes = {name: getattr(request, name) for name in chosen}
    if not answers:  # short of the quorum: the run reports the interrupt again
        changes["command"] = None
    else:
        await record_steering(tx, caller, thread.id, run_id, request)
    return await resume_task(
        core, tx, thread, first, answers, run_id, by=caller.id, changes=changes, seat=seat
    )


async def _as_shown(
    tx: Transaction, caller: Caller, approval: Approval, decision: Decision
) -> Decision | None:
    """The vote, on the arguments that its voter is known to have been shown.

    A resume has no digest. So the first after an edit casts no vote, and its run reports the
    edited interrupt. None says so.
    """
    if decision.digest or not approval.round or not approval.decidable_by(caller):
        return decision
    if caller.id in approval.shown_to or approval.vote_of(caller.id):
        return decision.model_copy(update={"digest": approval.digest})
    await approvals.record_shown(tx, approval, caller.id)
    return None


async def record_steering(
    tx: Transaction, caller: Caller, thread_id: UUID, run_id: UUID, request: RunRequest
) -> None:
    """Audit a run that leaves the graph's own course. The values that it sets stay out."""
    who = caller.org, caller.id
    if command := request.command:
        goto = command.get("goto") or []
        nodes = [
            each["node"] if isinstance(each, dict) else each
            for each in (goto if isinstance(goto, list) else [goto])
        ]
        detail = {"run_id": run_id, "goto": nodes, "update": list(dict(command.get("update", ())))}
        await audit.record(tx, *who, "thread.steered", thread_id, **detail)
    at = request.checkpoint or {}
    if await _is_past(tx, thread_id, at):
        detail = {"run_id": run_id, "checkpoint_id": at["checkpoint_id"]}
        await audit.record(tx, *who, "thread.forked", thread_id, **detail)


async def _is_past(tx: Transaction, thread_id: UUID, at: dict[str, Any]) -> bool:
    if not at.get("checkpoint_id"):
        return False
    await checkpoints.check_exists(tx, thread_id, at)
    head = await checkpoints.latest_id(tx, thread_id, at.get("checkpoint_ns", ""))
    return bool(at["checkpoint_id"] != head)


async def _turned_away(
    tx: Transaction, caller: Caller, thread: Thread, pending: list[Approval]
) -> Exception:
    for approval in await approvals.recent(tx, thread.id):
        if approval.decidable_by(caller):
            told = ConflictError(f"The approval {approval.id} is already {approval.status}.")
            return RefusedError(approval, told)
    unknown = threads.unknown(thread.id)
    return RefusedError(pending[0], unknown) if pending else unknown


async def _past_a_breakpoint(
    tx: Transaction,
    caller: Caller,
    thread: Thread,
    target: Target,
    request: RunRequest,
    run_id: UUID,
    seat: WorkerSlot | None,
) -> Run:
    """Nothing waits for an answer after a static breakpoint or a state edit, so it continues."""
    if thread.status != "interrupted" or thread.interrupts or await runs.active(tx, thread.id):
        error: InterlockError = ConflictError(
            "No interrupt on this thread waits for an answer: it was answered or withdrawn."
        )
        latest = await approvals.recent(tx, thread.id)
        raise RefusedError(latest[0], error) if latest else error
    await record_steering(tx, caller, thread.check_changeable().id, run_id, request)
    return await start_run(
        tx,
        run_id=run_id,
        thread_id=thread.id,
        caller=caller,
        target=target.for_new_task(),
        request=request,
        slot=seat,
    )


def _is_by_id(answer: Any) -> bool:
    return isinstance(answer, dict) and bool(answer) and all(map(_INTERRUPT_ID.fullmatch, answer))


def _bind(answer: Any, pending: list[Approval]) -> list[tuple[Approval, Any]]:
    waiting = {approval.interrupt_id or "": approval for approval in pending}
    if _is_by_id(answer):
        if taken := answer.keys() - waiting.keys():
            raise ConflictError(f"The interrupt {min(taken)} does not wait for an answer.")
        return [(waiting[interrupt_id], value) for interrupt_id, value in answer.items()]
    if len(pending) > 1:
        cause = f"several interrupts wait, so map answers to their ids: {', '.join(waiting)}"
        raise InvalidError("command.resume", cause)
    return [(pending[0], answer)]


async def _check_request(
    tx: Transaction,
    thread: Thread,
    approval: Approval,
    target: Target,
    request: RunRequest,
    *,
    is_requester: bool,
) -> None:
    aside = await runs.latest_of_task(tx, approval.task_id) if approval.aside else None
    paused_in = aside.target if aside else thread.target
    if paused_in and paused_in.name != target.name:
        raise ConflictError(f"The thread is paused in {paused_in.name}, not in {target.name}.")
    if request.command and (target.agents or not is_requester):
        raise ForbiddenError("This resume cannot carry `update` or `goto`. Send it alone.")
    if not aside and await _is_past(tx, thread.id, request.checkpoint or {}):
        raise ConflictError(
            "That checkpoint's interrupt was answered. To answer it differently, run from "
            "the checkpoint without a command, and resume when it pauses again."
        )


def _decision(approval: Approval, value: Any) -> Decision:
    if approval.kind == "input":
        return Decision(type="respond", args={"value": value})
    match value:
        case {"decisions": [{"type": "edit", "edited_action": dict(edited), **rest}]}:
            if edited.get("name", approval.action["name"]) != approval.action["name"]:
                raise InvalidError("edited_action.name", "an edit changes the arguments only")
            return Decision.parse({**rest, "type": "edit", "args": edited.get("args")})
        case {"decisions": [dict(decision)]}:
            return Decision.parse(decision)
    raise InvalidError("command.resume", f"an approval is answered with {_SHAPE}")
