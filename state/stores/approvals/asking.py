"""Putting a question to people.

A node records an approval as `asking`. It becomes `pending`, and people see it, once its run has
paused.
"""

from typing import Any
from uuid import UUID

from psycopg.types.json import Json, Jsonb

from interlock.state.base.caller import Caller
from interlock.state.base.errors import FencedError
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.records.approvals import Approval, Question
from interlock.state.records.runs import Run
from interlock.state.specs.policy import digest
from interlock.state.stores.access import audit
from interlock.state.stores.approvals import approvals, notices, withdrawing
from interlock.state.stores.approvals.approvals import NEEDS_A_PERSON
from interlock.state.stores.runs import queue
from interlock.state.stores.runs.runs import LIVE_RUN
from interlock.state.stores.runs.threads import ASIDE, Interrupts


async def record_question(sql: Sql, run: Run, question: Question) -> Approval:
    """Record a question as an approval, once however often its node is replayed, and return it.

    Raise FencedError if it is new and this attempt no longer owns the run.
    """
    await _insert(sql, run, question, f"FROM ({LIVE_RUN}) live")
    if approval := await approvals.find(sql, question.id):
        return approval
    raise FencedError(f"Run {run.id} is no longer this worker's.")


async def open_question_after_run(tx: Transaction, run: Run, question: Question) -> None:
    """Record and put to people a question that a run was stopped too early to ask."""
    await _insert(tx, run, question, "")
    if (await approvals.get(tx, question.id)).status == "asking":
        await _make_pending(tx, question.id, interrupt_id=None, is_new=True)


async def _insert(sql: Sql, run: Run, question: Question, from_clause: str) -> None:
    """Insert a question as an `asking` approval, unless it is there already.

    `from_clause` may be empty. If it selects no row, nothing is inserted.
    """
    await sql.all(
        f"""INSERT INTO approvals (id, org, thread_id, task_id, kind, status, agent, requested_by,
            requester_roles, action, digest, args_schema, preview, policy, action_id, repeats,
            earlier, cause, fingerprint, request, agent_policy, rules, test, destination)
        SELECT %(id)s, %(org)s, %(thread_id)s, %(task_id)s, %(kind)s, 'asking', %(agent)s, %(user)s,
            %(roles)s, %(action)s, %(digest)s, %(args_schema)s, %(preview)s, %(policy)s,
            %(action_id)s, %(repeats)s, %(earlier)s, %(cause)s, %(fingerprint)s, %(request)s,
            %(agent_policy)s, %(rules)s, %(test)s,
            (SELECT destination FROM connections WHERE org = %(org)s AND name = %(connection)s)
        {from_clause} ON CONFLICT DO NOTHING""",
        **question.model_dump(include={"id", "kind", "agent", "action_id", "repeats", "earlier"}),
        fingerprint=question.fingerprint,
        connection=question.connection,
        run_id=run.id,
        attempt=run.attempt,
        org=run.caller.org,
        user=run.caller.id,
        roles=list(run.caller.roles),
        thread_id=run.thread_id,
        task_id=run.task_id,
        action=Json(question.action),
        digest=digest(question.action, question.digested_policy),
        args_schema=Json(question.args_schema),
        preview=Json(question.preview),
        policy=question.policy and Jsonb(question.policy),
        cause=question.cause and Json(question.cause),
        request=None if question.request is None else Json(question.request),
        agent_policy=question.agent_policy and Jsonb(question.agent_policy),
        rules=Jsonb(question.rules),
        test=run.target.draft,
    )


async def sync_with_interrupts(
    tx: Transaction,
    thread_id: UUID,
    waiting: Interrupts,
    caller: Caller,
    task_id: UUID,
    agent: str,
    *,
    aside: bool = False,
) -> None:
    """Make the pending approvals those of the interrupts that are now waited on.

    An approval without an interrupt is withdrawn, and an interrupt without an approval gets one.
    The interrupts are the thread's own, or with `aside` those of one task that was set aside.
    """
    interrupts = approvals.all_interrupts(waiting)
    own = "a.task_id = %(task)s" if aside else f"NOT {ASIDE}"
    rows = await tx.all(
        f"""SELECT a.id, a.status, interrupt_id, r.status IN ('pending', 'running') AS resuming
        FROM approvals a LEFT JOIN runs r ON r.id = a.resume_run_id
        WHERE a.thread_id = %(id)s AND (
            a.status IN ('asking', 'pending') AND {own}
            OR a.id::text = ANY(%(named)s) OR interrupt_id = ANY(%(ids)s)
        )""",
        id=thread_id,
        task=task_id,
        named=[str(_approval_id_in(interrupt)) for interrupt in interrupts],
        ids=[interrupt["id"] for interrupt in interrupts],
    )
    by_id = {str(row["id"]): row for row in rows}
    by_interrupt_id = {
        row["interrupt_id"]: row for row in rows if row["status"] == "pending" or row["resuming"]
    }
    # A gate's interrupt names its approval. Any other has one only if it has paused before.
    matching_rows = [
        by_id.get(str(_approval_id_in(interrupt))) or by_interrupt_id.get(interrupt["id"])
        for interrupt in interrupts
    ]
    matched_ids = {row["id"] for row in matching_rows if row}
    unmatched_ids = [row["id"] for row in rows if row["id"] not in matched_ids]
    if unmatched_ids:
        await withdrawing.withdraw(tx, unmatched_ids, None, "The thread moved on.")
    for interrupt, row in zip(interrupts, matching_rows, strict=True):
        if row is None:
            await _add_input_request(tx, thread_id, interrupt, caller, task_id, agent)
        elif row["status"] in {"asking", "pending"}:
            is_new = row["status"] == "asking"
            await _make_pending(tx, row["id"], interrupt_id=interrupt["id"], is_new=is_new)


def _approval_id_in(interrupt: dict[str, Any]) -> Any:
    """Return the `approval_id` in an interrupt's value, or None.

    A user's graph may interrupt with any value, so the result need not be an id.
    """
    value = interrupt["value"]
    return value.get("approval_id") if isinstance(value, dict) else None


async def _add_input_request(
    tx: Transaction, thread_id: UUID, interrupt: Row, caller: Caller, task_id: UUID, agent: str
) -> None:
    """Add a pending approval of kind `input`, for an interrupt that no gate raised."""
    await tx.all(
        """INSERT INTO approvals (id, org, thread_id, task_id, kind, status, agent, requested_by,
            requester_roles, action, interrupt_id, test)
        VALUES (gen_random_uuid(), %(org)s, %(thread_id)s, %(task_id)s, 'input', 'pending',
            %(agent)s, %(user)s, %(roles)s, %(action)s, %(interrupt_id)s,
            EXISTS (SELECT FROM runs WHERE id = %(task_id)s AND target ->> 'draft' = 'true'))""",
        org=caller.org,
        user=caller.id,
        roles=list(caller.roles),
        thread_id=thread_id,
        task_id=task_id,
        agent=agent,
        action=Json({"name": "interrupt", "args": {"value": interrupt["value"]}}),
        interrupt_id=interrupt["id"],
    )


async def _make_pending(
    tx: Transaction, approval_id: UUID, *, interrupt_id: str | None, is_new: bool
) -> None:
    """Make an approval pending on an interrupt, and set its deadline if it has none.

    If it `is_new` to people, audit the request and tell them. An unknown outcome can be escalated,
    and has no other deadline.
    """
    await tx.all(
        f"""UPDATE approvals SET status = 'pending', interrupt_id = %(interrupt_id)s,
            detached = false, expires_at = coalesce(expires_at, CASE
                WHEN NOT ({NEEDS_A_PERSON})
                    OR policy ->> 'on_timeout' = 'escalate' AND NOT escalated
                THEN now() + (policy ->> 'timeout_seconds')::float8 * interval '1 second'
            END)
        WHERE id = %(id)s""",
        id=approval_id,
        interrupt_id=interrupt_id,
    )
    if is_new:
        approval = await approvals.get(tx, approval_id)
        detail = approval.model_dump(include={"kind", "agent", "thread_id", "policy"})
        await audit.record(
            tx,
            approval.org,
            approval.requested_by,
            "approval.requested",
            approval.id,
            action=approval.public_action,
            **detail,
        )
        await start_timer_and_notify(tx, approval)


async def start_timer_and_notify(tx: Transaction, approval: Approval) -> None:
    """Set the timer for an approval's deadline, and tell those who may decide."""
    if approval.expires_at:
        await queue.set_timer(tx, queue.TimerKind.DEADLINE, approval.expires_at, id=approval.id)
    if approval.kind == "hold":  # what held it may have ended while its run was pausing
        await queue.set_timer(tx, queue.TimerKind.HELD_WRITE, None, id=approval.id)
    elif approval.kind not in {"confirm", "input"}:  # their user is in the conversation
        await notices.announce_request(tx, approval)


async def escalate(tx: Transaction, approval: Approval) -> None:
    """Open an approval to the policy's `escalate_to`, for as long again, and tell the approvers."""
    await tx.all(
        f"""UPDATE approvals SET escalated = true, expires_at = CASE WHEN NOT ({NEEDS_A_PERSON})
            THEN now() + (policy ->> 'timeout_seconds')::float8 * interval '1 second' END
        WHERE id = %(id)s""",
        id=approval.id,
    )
    await start_timer_and_notify(tx, await approvals.get(tx, approval.id))
