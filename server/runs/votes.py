"""Settling approvals, by votes or at their deadlines.

This is the one place where a policy is enforced: every protocol's vote comes through `vote`.
"""

from datetime import datetime
from uuid import UUID, uuid4

from interlock.server.core import Core
from interlock.server.runs.refusals import RefusedError, auditing_refusals
from interlock.server.runs.resume import resume_task, resume_value
from interlock.server.runs.transcribing import transcribe_pause, transcribe_vote
from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError, InvalidError
from interlock.state.base.json_data import as_text
from interlock.state.base.json_schema import schema_error
from interlock.state.db.pool import Transaction
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval, Status
from interlock.state.records.runs import Run
from interlock.state.specs.policy import Decision
from interlock.state.stores.access import audit
from interlock.state.stores.actions import ledger
from interlock.state.stores.approvals import approvals, asking, deciding, notices, policy_rules
from interlock.state.stores.runs import late_messages, queue, runs, threads
from interlock.state.stores.runs.threads import Thread

_STATUS_OF_DECISION: dict[str, Status] = {"reject": "rejected", "respond": "responded"}


async def decide(core: Core, caller: Caller, approval_id: UUID, decision: Decision) -> Approval:
    """Record one vote. The run goes on by itself once the policy is met."""
    found = await approvals.get(core.db, approval_id)
    if found.org != caller.org:
        raise approvals.unknown(approval_id)

    async def cast(tx: Transaction) -> Approval:
        approval, thread = await lock_approval(tx, found)
        run_id = uuid4()
        settles = await vote(tx, caller, approval, decision, run_id)
        updated = await approvals.get(tx, approval_id)
        if settles and approval.kind == "confirm":
            await transcribe_vote(tx, updated)
        if settles and approval.detached:
            if thread:
                await transcribe_pause(tx, thread)
            await _record_outcome(tx, updated)
            if thread and thread.workspace_id:
                # No run follows this vote, so a timer ends the agent's turn in the workspace.
                await queue.set_timer(tx, queue.TimerKind.CANCELLED_TURN, None, id=thread.id)
        # After an edit the gate asks again, so that the thread's interrupt shows what is voted on.
        elif thread and (settles or updated.round != approval.round):
            answer = {approval.interrupt_id or "": resume_value(approval, decision, caller.id)}
            await resume_task(
                core, tx, thread, approval, answer if settles else {}, run_id, by=caller.id
            )
        return updated

    async with auditing_refusals(core, caller):
        return await core.db.transact(cast)


async def lock_approval(tx: Transaction, found: Approval) -> tuple[Approval, Thread | None]:
    """Lock an approval's thread, and return both as they then are. The thread may be deleted."""
    thread = await threads.lock(tx, found.thread_id)
    await approvals.lock(tx, found.id)
    approval = await approvals.get(tx, found.id)
    return approval, None if approval.is_orphan else thread


async def _record_outcome(tx: Transaction, approval: Approval) -> None:
    """Keep what a person has said of a call whose task has ended, and tell its conversation."""
    if approval.status == "responded" and approval.action_id:
        await ledger.finish(tx, approval.action_id, approval.votes[-1].answer)
    if not approval.is_orphan:
        text = sentences.what_became_of_call(approval)
        await late_messages.add_about_approval(tx, approval, text)


async def vote(
    tx: Transaction, caller: Caller, approval: Approval, decision: Decision, resume_run: UUID
) -> bool:
    """Check and count one vote, and return whether it settles the approval.

    The thread must be locked. `resume_run` is the id that the resuming run will have.
    """
    if not approval.visible_to(caller):
        raise RefusedError(approval, approvals.unknown(approval.id))
    if not approval.decidable_by(caller):
        raise RefusedError(approval, ForbiddenError(_why_caller_cannot_decide(approval, caller)))
    earlier = approval.vote_of(caller.id)
    if earlier and (earlier.type, earlier.args) == (decision.type, decision.args):
        if decision.type != "respond" or earlier.message == decision.message:
            return False  # the same vote again changes nothing
    if conflict := _why_too_late(approval, decision):
        raise RefusedError(approval, ConflictError(conflict))
    if later := await _overtaking_run(tx, approval):
        cause = f"The run {later.id}, which is already on its thread, takes this request's place."
        raise RefusedError(approval, ConflictError(cause))
    _check_decision_fits(approval, decision)
    decision = decision.cast_by(caller.id, requested_by=approval.requested_by)
    await deciding.add_vote(tx, approval, caller, decision)
    status, denial = await _status_after(tx, approval.id, decision)
    # The audit trail is kept after the thread is deleted, and other people read it. So an edited
    # draft and the answer to a question are left out of it.
    private = {"review": {"args"}, "input": {"args", "message"}}.get(approval.kind, set())
    detail = decision.model_dump(exclude={"digest", *private}) | {"status": status}
    await audit.record(tx, caller.org, caller.id, "approval.decided", approval.id, **detail)
    if status == "pending":
        if decision.type == "edit":
            await notices.announce_edit(tx, approval, by=caller.id)
        return False
    message = decision.shared_message
    if status == "responded" and decision.args:
        message = as_text(decision.args)
    await deciding.settle(tx, approval, status, denial or message, resume_run)
    return True


async def _overtaking_run(tx: Transaction, approval: Approval) -> Run | None:
    """Return a run that will have moved the thread on before a resume, queued now, can start."""
    if approval.aside or approval.detached:
        return None
    for run in await runs.active(tx, approval.thread_id):
        # A new message does not replace an approval that outlives messages: either the paused
        # task is set aside and goes on waiting, or the message is refused.
        is_harmless = run.request.input is not None and approval.outlives_messages
        if run.job_id and run.task_id != approval.task_id and run.request.moves_on:
            if not is_harmless:
                return run
    return None


async def _status_after(
    tx: Transaction, approval_id: UUID, decision: Decision
) -> tuple[Status, str | None]:
    """Return the approval's status now that this vote is recorded, and any rule that denies it.

    Policies judge the call again, because they or its arguments may have changed.
    """
    if status := _STATUS_OF_DECISION.get(decision.type):
        return status, None
    approval = await approvals.get(tx, approval_id)
    is_call = approval.kind == "action" and approval.request is not None
    needed = await policy_rules.judge_again(tx, approval) if is_call else approval.policies
    if isinstance(needed, str):
        return "rejected", needed
    if is_call:
        approval = await approvals.get(tx, approval_id)  # other rules may have ended an escalation
    return "approved" if approval.meets(needed) else "pending", None


def _why_caller_cannot_decide(approval: Approval, caller: Caller) -> str:
    """Return the sentence that tells a refused voter who may decide."""
    policy = approval.policy
    if policy is None:
        return "Only the thread's owner or an admin may answer this."
    if caller.id == approval.requested_by and not all(
        rule.allow_requester for rule in approval.policies
    ):
        return "You asked for this, and its policy needs someone else to decide."
    who = [
        *(f"the role {role}" for role in policy.roles),
        *(f"the user {user}" for user in policy.users),
    ]
    if approval.escalated and policy.escalate_to:
        who.append("those that it was escalated to")
    return f"You may not decide this approval. It needs {' or '.join(who)}."


def _expires_at_deadline(approval: Approval) -> bool:
    """Return whether the deadline rejects the approval, rather than leaves it open."""
    escalates = approval.policy and approval.policy.on_timeout == "escalate"
    return not (approval.needs_a_person or (escalates and not approval.escalated))


def _why_too_late(approval: Approval, decision: Decision) -> str | None:
    """Return why a vote comes too late, if it does: the approval is settled, overdue or edited."""
    if approval.status != "pending":
        return f"The approval {approval.id} is already {approval.status}."
    policy = approval.policy
    if approval.overdue and policy and _expires_at_deadline(approval):
        return f"The approval {approval.id} has passed its deadline."
    if decision.digest != approval.digest and (decision.digest or approval.round):
        return (
            f"The approval {approval.id} was edited, and its arguments are now "
            f"{as_text(approval.action['args'])}. To vote on these, send the digest "
            f"{approval.digest}."
        )
    return None


def _check_decision_fits(approval: Approval, decision: Decision) -> None:
    """Raise InvalidError if the approval does not take this type of decision or its arguments."""
    if approval.kind == "input" and decision.type == "respond" and decision.args is not None:
        return  # the graph is given this answer as it is
    if decision.type not in approval.allowed_decisions:
        raise InvalidError("type", f"must be one of {', '.join(approval.allowed_decisions)} here")
    if decision.type == "edit" and approval.args_schema:
        if problem := schema_error(decision.args, approval.args_schema):
            raise InvalidError("args", problem)
    if approval.options and decision.type != "reject":
        if approval.choice_in(decision) not in approval.options:
            how = 'as the message of respond, or with edit and {"choice": ...}'
            raise InvalidError("args.choice", f"choose one of {', '.join(approval.options)}, {how}")


async def pass_deadline(
    core: Core, tx: Transaction, approval_id: UUID, deadline: datetime | None
) -> None:
    """Escalate an approval whose time is up, or expire it and resume its task with a no.

    The `deadline` is known to have come, whatever the clock now says.
    """
    found = await approvals.find(tx, approval_id)
    if found is None:
        return
    approval, thread = await lock_approval(tx, found)
    # A request that has come under other rules has another deadline, or none.
    is_due = approval.overdue or (deadline and approval.expires_at == deadline)
    if not (thread and approval.policy and approval.status == "pending" and is_due):
        return
    if not _expires_at_deadline(approval):
        if approval.policy.on_timeout == "escalate" and not approval.escalated:
            await asking.escalate(tx, approval)
            await audit.record(tx, approval.org, None, "approval.escalated", approval.id)
        return
    run_id = uuid4()
    await deciding.settle(tx, approval, "expired", None, run_id)
    await audit.record(tx, approval.org, None, "approval.expired", approval.id)
    if not await _overtaking_run(tx, approval):
        answer = {approval.interrupt_id or "": False}
        await resume_task(core, tx, thread, approval, answer, run_id, by="")
