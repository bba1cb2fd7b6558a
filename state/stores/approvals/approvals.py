"""Finding approvals, with their votes."""

import hashlib
from datetime import datetime
from typing import Any
from uuid import UUID

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.approvals import RETRY_DAYS, Approval
from interlock.state.records.runs import Run
from interlock.state.stores.runs.threads import ASIDE, SAME_CONVERSATION, Interrupts

# As `ActionOutcome`, for the approval `a`.
_OUTCOME = f"""SELECT json_build_object(
        'action_id', e.key, 'status', e.status, 'error', e.error ->> 'message',
        'did_nothing', e.tries = 0 AND NOT e.done, 'is_part', e.part_of IS NOT NULL,
        'is_old', a.settled_at < now() - interval '{RETRY_DAYS} days',
        'is_task_busy', e.status = 'failed' AND (
            EXISTS (SELECT FROM runs
                WHERE task_id = a.task_id AND status || '' IN ('pending', 'running'))
            OR EXISTS (SELECT FROM approvals other WHERE other.thread_id = a.thread_id
                AND other.task_id = a.task_id AND other.status || '' = 'pending')
        )
    ) FROM effects e WHERE e.approval_id = a.id ORDER BY e.started_at DESC LIMIT 1"""
# An edit replaces the arguments of the approval `a`. The audit trail has them as they were asked
# for, except for a draft.
_FIRST_ARGS = """SELECT text #> '{action,args}' FROM audit JOIN audit_texts ON audit_id = audit.id
    WHERE audit.org = a.org AND subject = a.id::text AND audit.action = 'approval.requested'
        AND a.kind <> 'review'
    ORDER BY audit.id LIMIT 1"""
# Whether the connection of the approval `a`, as `Question.connection` names it, leads elsewhere.
_HAS_MOVED = """SELECT FROM connections c WHERE c.org = a.org
    AND c.name = coalesce(a.request ->> 'connection', a.action #>> '{context,connection}')
    AND c.destination IS DISTINCT FROM a.destination"""
# The columns at the end replace those of `a.*` that have their names.
# `related` holds the earlier approval that this one refers to, and those that refer to this one.
_SELECT = f"""SELECT a.*, coalesce(a.expires_at < clock_timestamp(), false) AS overdue,
    (SELECT coalesce(json_agg(d ORDER BY d.id), '[]') FROM decisions d WHERE approval_id = a.id)
        AS votes,
    (SELECT coalesce(json_agg(r), '[]') FROM (
        SELECT id, kind, status, action, message FROM approvals WHERE id = a.earlier UNION ALL
        SELECT id, kind, status, action, message FROM approvals WHERE earlier = a.id
    ) r) AS related,
    CASE WHEN a.status = 'approved' AND a.kind = 'action' THEN ({_OUTCOME}) END AS outcome,
    a.status = 'pending' AND a.kind = 'action' AND EXISTS ({_HAS_MOVED}) AS has_moved,
    CASE WHEN a.round > 0 THEN ({_FIRST_ARGS}) END AS first_args,
    CASE WHEN a.kind IN ('review', 'budget') THEN (
        SELECT request -> 'input' FROM runs WHERE id = a.task_id AND thread_id = a.thread_id
    ) END AS task_input, t.workspace_id,
    {ASIDE} AND t.id IS NOT NULL AS aside, t.id IS NULL AS is_orphan,
    coalesce(t.owner, a.owner) AS owner, coalesce(t.id, a.conversation_id) AS thread_id
    FROM approvals a LEFT JOIN threads t ON t.id = a.thread_id"""
NEEDS_A_PERSON = "kind = 'outcome' AND action_id IS NOT NULL"
"""`Approval.needs_a_person`, in SQL."""


def unknown(approval_id: UUID) -> NotFoundError:
    """Return the error for an approval that does not exist, or that the caller may not see."""
    return NotFoundError(f"There is no approval {approval_id}.")


def topic(org: str) -> str:
    """Return the topic that a trigger signals when any of the organisation's approvals changes."""
    return "approvals:" + hashlib.sha256(org.encode()).hexdigest()


async def now(sql: Sql) -> datetime:
    """Return the time by the database's clock, by which approvals are stamped."""
    [row] = await sql.all("SELECT now()")
    time: datetime = row["now"]
    return time


async def _select(sql: Sql, clauses: str, **params: Any) -> list[Approval]:
    """Return the approvals that `clauses`, the SQL after WHERE, selects."""
    return [Approval(**row) for row in await sql.all(f"{_SELECT} WHERE {clauses}", **params)]


async def _select_first(sql: Sql, clauses: str, **params: Any) -> Approval | None:
    """Return the first approval that `clauses`, the SQL after WHERE, selects, or None."""
    found = await _select(sql, clauses, **params)
    return found[0] if found else None


async def find(sql: Sql, approval_id: UUID) -> Approval | None:
    """Return an approval with its votes, or None."""
    return await _select_first(sql, "a.id = %(id)s", id=approval_id)


async def by_ids(sql: Sql, org: str, ids: list[UUID]) -> dict[UUID, Approval]:
    """Return those of these approvals that are the organisation's, by id."""
    found = await _select(sql, "a.id = ANY(%(ids)s) AND a.org = %(org)s", ids=ids, org=org)
    return {approval.id: approval for approval in found}


async def find_for_step(sql: Sql, key: UUID) -> Approval | None:
    """Return the approval that a step has asked for, or has opened again, under this id."""
    return await _select_first(sql, "a.id = %(id)s OR reopened_as = %(id)s", id=key)


async def open_requests(sql: Sql, org: str) -> list[Approval]:
    """Return the organisation's open requests for calls, and keep them open until the commit."""
    clauses = """a.org = %(org)s AND a.status IN ('asking', 'pending') AND kind = 'action'
        AND request IS NOT NULL FOR SHARE OF a"""
    return await _select(sql, clauses, org=org)


async def get(sql: Sql, approval_id: UUID) -> Approval:
    """Return an approval with its votes, or raise NotFoundError."""
    if approval := await find(sql, approval_id):
        return approval
    raise unknown(approval_id)


async def lock(tx: Transaction, approval_id: UUID) -> None:
    """Lock an approval until the commit. Only one that has outlived its thread needs this."""
    await tx.all("SELECT FROM approvals WHERE id = %(id)s FOR NO KEY UPDATE", id=approval_id)


async def open_of_agent(sql: Sql, org: str, slug: str) -> list[Approval]:
    """Return the open requests of the agent and of its tasks, where it has been deleted.

    For a global agent, those are in every organisation that has none of its own by that name.
    """
    clauses = f"""%(org)s IN (a.org, '{GLOBAL}') AND a.status IN ('asking', 'pending')
        AND NOT ({NEEDS_A_PERSON}) AND (agent = %(slug)s OR EXISTS (
            SELECT FROM runs WHERE task_id = a.task_id AND target ->> 'name' = %(slug)s
                AND target -> 'agents' <> '[]' AND target ->> 'role' IS NULL
        )) AND (a.org = %(org)s OR NOT EXISTS (
            SELECT FROM agents WHERE org = a.org AND slug = %(slug)s
        )) ORDER BY a.created_at"""
    return await _select(sql, clauses, org=org, slug=slug)


async def pending(sql: Sql, thread_id: UUID) -> list[Approval]:
    """Return the approvals that the thread's paused tasks wait for, oldest first."""
    clauses = "thread_id = %(id)s AND a.status = 'pending' AND NOT detached ORDER BY a.created_at"
    return await _select(sql, clauses, id=thread_id)


async def of_interrupts(sql: Sql, waiting: Interrupts, thread_id: UUID) -> list[Approval]:
    """Return the latest approval of each of these interrupts, whether or not it is pending."""
    ids = [interrupt["id"] for interrupt in all_interrupts(waiting)]
    if not ids:
        return []
    clauses = (
        f"thread_id = %(id)s AND interrupt_id = ANY(%(ids)s) AND NOT {ASIDE} ORDER BY a.created_at"
    )
    found = await _select(sql, clauses, id=thread_id, ids=ids)
    latest = {approval.interrupt_id: approval for approval in found}  # a later one replaces
    return list(latest.values())


def all_interrupts(waiting: Interrupts) -> list[dict[str, Any]]:
    """Return the interrupts of all of LangGraph's tasks in one list."""
    return [interrupt for interrupts in waiting.values() for interrupt in interrupts]


async def open_in_conversation(sql: Sql, thread_id: UUID) -> list[Approval]:
    """Return the conversation's approvals that may still lead to something, oldest first.

    They wait for people, or a running task is about to put them to people or to spend them.
    """
    return await _select(
        sql,
        f"""thread_id IN ({SAME_CONVERSATION}) AND (a.status = 'pending' OR (
                a.status = 'asking' OR a.status = 'approved' AND kind = 'action' AND used_by IS NULL
            ) AND EXISTS (
                SELECT FROM runs WHERE task_id = a.task_id AND status IN ('pending', 'running')
            ))
        ORDER BY a.created_at""",
        thread_id=thread_id,
    )


async def latest_equal(sql: Sql, thread_id: UUID, fingerprint: str) -> Approval | None:
    """Return the conversation's latest request for approval of an equal call."""
    clauses = f"""thread_id IN ({SAME_CONVERSATION}) AND fingerprint = %(fingerprint)s
        ORDER BY a.created_at DESC LIMIT 1"""
    return await _select_first(sql, clauses, thread_id=thread_id, fingerprint=fingerprint)


async def latest_of_action(sql: Sql, thread_id: UUID, action_id: UUID) -> Approval | None:
    """Return the latest approval about one call in the ledger, or None."""
    clauses = "thread_id = %(id)s AND action_id = %(action)s ORDER BY a.created_at DESC LIMIT 1"
    return await _select_first(sql, clauses, id=thread_id, action=action_id)


async def of_task(sql: Sql, run: Run) -> list[Approval]:
    """Return all the approvals of the run's task, oldest first."""
    clauses = "thread_id = %(thread_id)s AND a.task_id = %(task_id)s ORDER BY a.created_at"
    return await _select(sql, clauses, thread_id=run.thread_id, task_id=run.task_id)


async def waiting_before(sql: Sql, run: Run) -> list[Approval]:
    """Return the requests of the run's user that waited in its thread when it was submitted."""
    clauses = """thread_id = %(thread_id)s AND requested_by = %(user)s AND a.created_at < %(at)s
        AND a.status <> 'asking' AND coalesce(settled_at > %(at)s, true) ORDER BY a.created_at"""
    found = await _select(
        sql, clauses, thread_id=run.thread_id, user=run.caller.id, at=run.created_at
    )
    return [_as_it_waited(each, run.created_at) for each in found if each.outlives_messages]


def _as_it_waited(approval: Approval, at: datetime) -> Approval:
    """Return an approval without the votes, the edit and the outcome that came after a time."""
    votes = [vote for vote in approval.votes if vote.created_at < at]
    edits = sum(vote.type == "edit" for vote in votes)
    action = approval.action
    if approval.first_args and not edits:
        action = action | {"args": approval.first_args}
    unsettled = {"status": "pending", "settled_at": None, "message": None}
    return approval.model_copy(
        update={**unsettled, "votes": votes, "round": edits, "action": action}
    )


async def recent(sql: Sql, thread_id: UUID) -> list[Approval]:
    """Return the thread's 20 latest approvals that were put to people, newest first."""
    clauses = "thread_id = %(id)s AND a.status <> 'asking' ORDER BY a.created_at DESC LIMIT 20"
    return await _select(sql, clauses, id=thread_id)


async def inbox(
    sql: Sql,
    caller: Caller,
    *,
    status: str | None,
    before: UUID | None,
    limit: int,
    or_settled_since: datetime | None = None,
) -> list[Approval]:
    """Return a page of the approvals that the caller may decide or has requested, newest first.

    An admin gets all of the organisation's, also those that others must decide.

    `or_settled_since` adds those that were settled after that time, whatever their status.
    """
    wanted = "a.status = %(status)s" if status else "a.status <> 'asking'"
    if or_settled_since:
        wanted += " OR settled_at > %(since)s"
    # On a JSON array, `?` tests for one string and `?|` for any of several.
    return await _select(
        sql,
        f"""a.org = %(org)s AND ({wanted})
            AND (%(before)s::uuid IS NULL
                OR a.created_at < (SELECT created_at FROM approvals WHERE id = %(before)s))
            AND (requested_by = %(user)s OR %(admin)s
                OR policy IS NULL AND coalesce(t.owner, a.owner) = %(user)s
                OR policy -> 'users' ? %(user)s OR policy -> 'roles' ?| %(roles)s::text[]
                OR escalated AND (policy #> '{{escalate_to,users}}' ? %(user)s
                    OR policy #> '{{escalate_to,roles}}' ?| %(roles)s::text[]))
        ORDER BY a.created_at DESC LIMIT %(limit)s""",
        org=caller.org,
        user=caller.id,
        roles=list(caller.roles),
        admin=caller.is_admin,
        status=status,
        since=or_settled_since,
        before=before,
        limit=limit,
    )
