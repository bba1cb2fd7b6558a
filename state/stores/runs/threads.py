"""Threads: who owns each, and a copy of its latest values for searching."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self
from uuid import UUID

from psycopg.types.json import Jsonb

from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, ForbiddenError, NotFoundError
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.db.signals import notify
from interlock.state.records.runs import Target

ThreadStatus = Literal["idle", "busy", "interrupted", "error"]
Interrupts = dict[str, list[dict[str, Any]]]
"""What a thread waits on, by the id of LangGraph's task."""

BUSY = "EXISTS (SELECT FROM runs WHERE thread_id = t.id AND status IN ('pending', 'running'))"
ASKING = "EXISTS (SELECT FROM approvals WHERE thread_id = t.id AND status = 'pending')"
SAME_CONVERSATION = """SELECT %(thread_id)s::uuid UNION SELECT id FROM deliveries
    WHERE conversation_id = (SELECT conversation_id FROM deliveries WHERE id = %(thread_id)s)"""
"""The thread, and in a workspace the threads of the other turns of its conversation."""
ASIDE = "EXISTS (SELECT FROM tasks_aside WHERE task_id = a.task_id)"
"""Whether the task of the approval `a` has made way for later messages."""
_READERS = "(SELECT readers FROM workspaces WHERE id = t.workspace_id) AS readers"
SELECT = f"SELECT t.*, {BUSY} AS busy, {_READERS} FROM threads t"


@dataclass(frozen=True)
class Ttl:
    minutes: float
    strategy: Literal["delete", "keep_latest"] = "delete"


@dataclass(frozen=True, slots=True)
class Thread:
    id: UUID
    org: str
    owner: str
    metadata: dict[str, Any]
    status: ThreadStatus
    busy: bool
    state_values: Any
    interrupts: Interrupts
    target: Target | None
    task_id: UUID | None
    stateless: bool
    ttl_minutes: float | None
    ttl_strategy: str | None
    expires_at: datetime | None
    created_at: datetime
    updated_at: datetime
    state_updated_at: datetime
    held_by: UUID | None
    part_of: UUID | None
    workspace_id: UUID | None
    readers: list[str] | None = None
    """Those of its workspace, where "" stands for everyone."""

    @classmethod
    def of(cls, row: Row) -> Self:
        row["target"] = row["target"] and Target.model_validate(row["target"])
        return cls(**row)

    def visible_to(self, caller: Caller) -> bool:
        readers = [self.owner] if self.readers is None else self.readers
        return self.org == caller.org and (caller.is_admin or caller.id in readers or "" in readers)

    def changeable(self) -> Self:
        """A turn goes on with its user's rights, so nobody may put words into its thread."""
        if self.workspace_id:
            raise ForbiddenError(
                f"The thread {self.id} belongs to a workspace and can only be read here. "
                f"Use /api/workspaces/{self.workspace_id}."
            )
        return self

    def check_not_a_step(self) -> None:
        if self.part_of:
            raise ConflictError(f"The thread is a step of the task {self.part_of}, which owns it.")

    def check_free(self) -> None:
        """Only its workflow moves the thread of a workflow or of a step."""
        self.check_not_a_step()
        if self.held_by:
            raise ConflictError(
                f"The task {self.held_by} runs a workflow in this conversation. Wait for it, "
                "cancel it, or use another conversation."
            )


def unknown(thread_id: UUID) -> NotFoundError:
    return NotFoundError(f"There is no thread {thread_id}.")


async def create(
    sql: Sql,
    owner: Caller,
    thread_id: UUID,
    *,
    metadata: dict[str, Any] | None = None,
    ttl: Ttl | None = None,
    stateless: bool = False,
    part_of: UUID | None = None,
    workspace_id: UUID | None = None,
) -> Thread | None:
    """None if the id is taken."""
    row = await sql.one(
        """INSERT INTO threads
            (id, org, owner, metadata, stateless, ttl_minutes, ttl_strategy, expires_at, part_of,
            workspace_id)
        VALUES (%(id)s, %(org)s, %(owner)s, %(metadata)s, %(stateless)s, %(minutes)s, %(strategy)s,
            now() + %(minutes)s::float8 * interval '1 minute', %(part_of)s, %(workspace_id)s)
        ON CONFLICT DO NOTHING RETURNING *, false AS busy""",
        id=thread_id,
        org=owner.org,
        owner=owner.id,
        metadata=Jsonb(metadata or {}),
        stateless=stateless,
        part_of=part_of,
        workspace_id=workspace_id,
        minutes=ttl and float(ttl.minutes),
        strategy=ttl and ttl.strategy,
    )
    return Thread.of(row) if row else None


async def find(sql: Sql, thread_id: UUID) -> Thread | None:
    row = await sql.one(f"{SELECT} WHERE id = %(id)s", id=thread_id)
    return Thread.of(row) if row else None


async def get(sql: Sql, caller: Caller, thread_id: UUID) -> Thread:
    thread = await find(sql, thread_id)
    if thread is None or not thread.visible_to(caller):
        raise unknown(thread_id)
    return thread


async def lock(tx: Transaction, thread_id: UUID) -> Thread | None:
    """Whatever changes a thread's runs or approvals takes this lock first.

    `busy` is as it was before the wait for the lock: read the runs to be sure.
    """
    row = await tx.one(f"{SELECT} WHERE id = %(id)s FOR NO KEY UPDATE OF t", id=thread_id)
    return Thread.of(row) if row else None


async def update(sql: Sql, thread_id: UUID, metadata: dict[str, Any], ttl: Ttl | None) -> None:
    await sql.all(
        """UPDATE threads SET metadata = metadata || %(metadata)s, updated_at = now(),
            ttl_minutes = coalesce(%(minutes)s, ttl_minutes),
            ttl_strategy = coalesce(%(strategy)s, ttl_strategy),
            expires_at = now() + coalesce(%(minutes)s, ttl_minutes) * interval '1 minute'
        WHERE id = %(id)s""",
        id=thread_id,
        metadata=Jsonb(metadata),
        minutes=ttl and float(ttl.minutes),
        strategy=ttl and ttl.strategy,
    )


async def set_state(
    sql: Sql,
    thread_id: UUID,
    target: Target,
    *,
    status: ThreadStatus,
    values: Any,
    interrupts: Interrupts,
) -> None:
    await sql.all(
        """UPDATE threads SET status = %(status)s, state_values = %(values)s, target = %(target)s,
            interrupts = %(interrupts)s, task_id = NULL,
            updated_at = now(), state_updated_at = now()
        WHERE id = %(id)s""",
        id=thread_id,
        target=Jsonb(target),
        status=status,
        values=Jsonb(values),
        interrupts=Jsonb(interrupts),
    )


async def set_values(sql: Sql, thread_id: UUID, values: Any) -> None:
    query = """UPDATE threads SET state_values = %(values)s, updated_at = now(),
        state_updated_at = now() WHERE id = %(id)s"""
    await sql.all(query, id=thread_id, values=Jsonb(values))


async def settle_status(sql: Sql, thread_id: UUID) -> None:
    """Leave a thread idle if all that it paused on was withdrawn or has made way."""
    await sql.all(
        f"""UPDATE threads t SET status = 'idle', interrupts = '{{}}', updated_at = now()
        WHERE id = %(id)s AND interrupts <> '{{}}' AND NOT EXISTS (
            SELECT FROM approvals a
            WHERE thread_id = t.id AND status = 'pending' AND NOT detached AND NOT {ASIDE}
        )""",
        id=thread_id,
    )


async def delete(sql: Sql, thread_id: UUID) -> None:
    await sql.all("DELETE FROM threads WHERE id = %(id)s", id=thread_id)
    await notify(sql, thread_id)


async def take_expired(tx: Transaction, limit: int) -> list[Thread]:
    """Lock threads past their time to live, sparing any that work or wait for a person."""
    rows = await tx.all(
        f"""UPDATE threads SET expires_at = NULL WHERE id IN (
            SELECT id FROM threads t WHERE expires_at < now() AND NOT {BUSY}
                AND NOT {ASKING} AND held_by IS NULL
            LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
        ) RETURNING *, false AS busy""",
        limit=limit,
    )
    return [Thread.of(row) for row in rows]


@dataclass(frozen=True)
class ThreadFilter:
    metadata: dict[str, Any] | None = None
    values: dict[str, Any] | None = None
    ids: list[UUID] | None = None
    status: ThreadStatus | None = None


def _where(caller: Caller, wanted: ThreadFilter) -> tuple[str, dict[str, Any]]:
    status = BUSY if wanted.status == "busy" else f"status = %(status)s AND NOT {BUSY}"
    conditions = [
        ("org = %(org)s AND NOT stateless AND part_of IS NULL AND workspace_id IS NULL", True),
        ("owner = %(owner)s", not caller.is_admin),
        ("metadata @> %(metadata)s", wanted.metadata),
        ("state_values @> %(values)s", wanted.values),
        ("id = ANY(%(ids)s)", wanted.ids is not None),
        (status, wanted.status),
    ]
    params = {
        "org": caller.org,
        "owner": caller.id,
        "metadata": Jsonb(wanted.metadata),
        "values": Jsonb(wanted.values),
        "ids": wanted.ids,
        "status": wanted.status,
    }
    return " AND ".join(sql for sql, applies in conditions if applies), params


SortKey = Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"]


async def search(
    sql: Sql,
    caller: Caller,
    wanted: ThreadFilter,
    *,
    by: SortKey,
    descending: bool,
    limit: int,
    offset: int,
) -> list[Thread]:
    where, params = _where(caller, wanted)
    key = {"thread_id": "id", "status": f"CASE WHEN {BUSY} THEN 'busy' ELSE status END"}.get(by, by)
    rows = await sql.all(
        f"""{SELECT} WHERE {where} ORDER BY {key} {"DESC" if descending else "ASC"}, id
        LIMIT %(limit)s OFFSET %(offset)s""",
        limit=limit,
        offset=offset,
        **params,
    )
    return [Thread.of(row) for row in rows]


async def count(sql: Sql, caller: Caller, wanted: ThreadFilter) -> int:
    where, params = _where(caller, wanted)
    [row] = await sql.all(f"SELECT count(*) FROM threads t WHERE {where}", **params)
    return int(row["count"])
