"""Agents' mailboxes. Whoever changes one holds its workspace's lock."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, get_args
from uuid import UUID, uuid4

from psycopg.types.json import Jsonb
from pydantic import BaseModel

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import TooManyError
from interlock.state.base.hops import CURRENT_HOPS
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.records.workspace_messages import (
    POLICY_MAILBOX,
    Delivery,
    DeliveryStatus,
    Message,
    Priority,
)
from interlock.state.specs.workspaces import Workspace

MAX_QUEUED = 20_000
# The deliveries of one agent. `slug` is a column of the enclosing query.
_MAILBOX = "deliveries WHERE workspace_id = %(workspace)s AND agent = slug"


class Activity(BaseModel):
    """What an agent is doing."""

    agent: str
    status: Literal["idle", "working", "waiting", "disabled"]
    """`waiting` means that its turn waits for a person's decision."""
    queued: int
    message_id: UUID | None
    task_id: UUID | None


@dataclass(frozen=True)
class LeasedDelivery:
    """A delivery that an outside agent has taken."""

    delivery: Delivery
    seconds_left: float
    """How long the agent still has to acknowledge it. Negative once the lease has run out."""


def _from_row(row: Row) -> Delivery:
    row["caller"] = Caller.of(row["caller"])
    return Delivery(**row)


async def add(
    tx: Transaction, workspace_id: UUID, message: Message, caller: Caller, agents: Collection[str]
) -> list[Delivery]:
    """Queue a message in each of these agents' mailboxes, and return the new deliveries."""
    rows = await tx.all(
        """INSERT INTO deliveries (id, agent, workspace_id, conversation_id, message_id, seq,
            priority, caller, hops, status)
        SELECT new.*, %(workspace)s, %(conversation)s, %(message)s, %(seq)s, %(priority)s,
            %(caller)s, %(hops)s, 'queued'
        FROM unnest(%(ids)s::uuid[], %(agents)s::text[]) new RETURNING *""",
        ids=[uuid4() for _ in agents],
        agents=list(agents),
        workspace=workspace_id,
        conversation=message.conversation_id,
        message=message.id,
        seq=message.cursor,
        priority=get_args(Priority).index(message.priority),
        caller=Jsonb(caller),
        hops=CURRENT_HOPS.get(),
    )
    return [_from_row(row) for row in rows]


async def find(sql: Sql, delivery_id: UUID) -> Delivery | None:
    """Return a delivery, or None."""
    row = await sql.one("SELECT * FROM deliveries WHERE id = %(id)s", id=delivery_id)
    return _from_row(row) if row else None


async def awaiting_confirmation(sql: Sql, conversation_id: UUID, user: str) -> list[Delivery]:
    """Return the conversation's deliveries that wait for this user's yes or no, oldest first."""
    rows = await sql.all(
        """SELECT * FROM deliveries d
        WHERE conversation_id = %(id)s AND status = 'input_required' AND EXISTS (
            SELECT FROM approvals a WHERE a.thread_id = d.id AND a.status = 'pending'
                AND kind = 'confirm' AND requested_by = %(user)s
        ) ORDER BY seq, agent""",
        id=conversation_id,
        user=user,
    )
    return [_from_row(row) for row in rows]


async def next_in_line(sql: Sql, workspace_id: UUID, agents: Collection[str]) -> list[Delivery]:
    """Return the first queued delivery of each of these agents that is free.

    A delivery waits for an earlier message whose recipient is still being chosen, because that
    could be the same agent.
    """
    # `(SELECT true ... LIMIT 1) IS NULL` is a NOT EXISTS that Postgres cannot turn into a join,
    # so each test stays one probe of the index `deliveries_open`, however long the queues are.
    rows = await sql.all(
        f"""SELECT head.* FROM unnest(%(agents)s::text[]) slug, LATERAL (
            SELECT * FROM {_MAILBOX} AND status = 'queued' ORDER BY priority DESC, seq LIMIT 1
        ) head
        WHERE (SELECT true FROM {_MAILBOX} AND status = 'running' LIMIT 1) IS NULL AND (
            SELECT true FROM deliveries
            WHERE workspace_id = %(workspace)s AND agent = '{POLICY_MAILBOX}'
                AND status IN ('queued', 'running') AND priority = head.priority AND seq < head.seq
            LIMIT 1
        ) IS NULL
        ORDER BY head.seq, slug""",
        workspace=workspace_id,
        agents=list(agents),
    )
    return [_from_row(row) for row in rows]


async def leased(sql: Sql, workspace_id: UUID, agent: str) -> LeasedDelivery | None:
    """Return the delivery that an outside agent has taken and not acknowledged, or None."""
    row = await sql.one(
        """SELECT *, extract(epoch FROM leased_until - clock_timestamp())::float8 AS seconds
        FROM deliveries WHERE workspace_id = %(workspace)s AND agent = %(agent)s
            AND status = 'running' AND leased_until IS NOT NULL""",
        workspace=workspace_id,
        agent=agent,
    )
    if row is None:
        return None
    seconds = row.pop("seconds")
    return LeasedDelivery(_from_row(row), seconds)


async def begin(
    tx: Transaction, delivery: Delivery, task_id: UUID | None, lease_seconds: float | None = None
) -> None:
    """Mark a delivery as running, and count the attempt.

    A turn on this server has a `task_id`, and an outside agent has `lease_seconds`.
    """
    await tx.all(
        """UPDATE deliveries SET status = 'running', attempts = attempts + 1, task_id = %(task_id)s,
            leased_until = clock_timestamp() + %(seconds)s::float8 * interval '1 second'
        WHERE id = %(id)s""",
        id=delivery.id,
        task_id=task_id,
        seconds=lease_seconds,
    )


async def set_status(
    tx: Transaction, delivery: Delivery, status: DeliveryStatus, error: str | None = None
) -> None:
    """Set a delivery's status and error, and end its lease."""
    await tx.all(
        """UPDATE deliveries SET status = %(status)s, error = %(error)s, leased_until = NULL
        WHERE id = %(id)s""",
        id=delivery.id,
        status=status,
        error=error,
    )


async def requeue_leased(tx: Transaction, workspace_id: UUID, agent: str) -> None:
    """Put all that an outside agent has taken and not finished back in line.

    The deliveries get new ids, so that the process that knew the old ones has no hold on them.
    """
    await tx.all(
        """UPDATE deliveries
        SET id = gen_random_uuid(), status = 'queued', attempts = 0, leased_until = NULL
        WHERE workspace_id = %(workspace)s AND agent = %(agent)s
            AND status IN ('queued', 'running') AND attempts > 0 AND task_id IS NULL""",
        workspace=workspace_id,
        agent=agent,
    )


async def check_room(sql: Sql, workspace_id: UUID) -> None:
    """Raise TooManyError if the workspace's mailboxes are full."""
    query = f"""SELECT 1 FROM deliveries WHERE workspace_id = %(id)s AND status = 'queued'
        OFFSET {MAX_QUEUED - 1} LIMIT 1"""
    if await sql.one(query, id=workspace_id):
        raise TooManyError(f"The workspace has {MAX_QUEUED} messages in line. Let them drain.")


async def activity(sql: Sql, workspace: Workspace) -> Mapping[str, Activity]:
    """Return what each of a workspace's agents is doing, by slug."""
    # `now.works` is null for an agent without a turn. A delivery stays `input_required` while the
    # run that a decision has started works, so its runs are looked at too. `ORDER BY org = ...`
    # puts the organisation's own agent before a global one of the same slug.
    rows = await sql.all(
        f"""SELECT slug AS agent, now.message_id, now.task_id,
            (SELECT count(*) FROM {_MAILBOX} AND status = 'queued') AS queued,
            CASE WHEN now.works THEN 'working' WHEN NOT now.works THEN 'waiting'
                WHEN NOT outside AND NOT (
                    SELECT enabled FROM agents
                    WHERE agents.slug = member.slug AND org IN (%(org)s, '{GLOBAL}')
                    ORDER BY org = '{GLOBAL}' LIMIT 1
                ) THEN 'disabled' ELSE 'idle' END AS status
        FROM unnest(%(agents)s::text[], %(outside)s::bool[]) member (slug, outside)
        LEFT JOIN LATERAL (
            SELECT message_id, task_id, status = 'running' OR EXISTS (
                SELECT FROM runs
                WHERE thread_id = deliveries.id AND runs.status IN ('pending', 'running')
            ) AS works
            FROM {_MAILBOX} AND status IN ('running', 'input_required')
            ORDER BY works DESC, seq LIMIT 1
        ) now ON true""",
        workspace=workspace.id,
        org=workspace.org,
        agents=[agent.slug for agent in workspace.spec.agents],
        outside=[bool(agent.user) for agent in workspace.spec.agents],
    )
    return {row["agent"]: Activity(**row) for row in rows}
