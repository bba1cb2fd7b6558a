"""Threads: who owns each, and a copy of its latest values for searching."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self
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

# Whether the thread `t` has a run that has not ended.
BUSY = "EXISTS (SELECT FROM runs WHERE thread_id = t.id AND status IN ('pending', 'running'))"
# Whether the thread `t` has an approval that waits for a person.
HAS_PENDING_APPROVAL = (
    "EXISTS (SELECT FROM approvals WHERE thread_id = t.id AND status = 'pending')"
)
SAME_CONVERSATION = """SELECT %(thread_id)s::uuid UNION SELECT id FROM deliveries
    WHERE conversation_id = (SELECT conversation_id FROM deliveries WHERE id = %(thread_id)s)"""
"""The thread, and in a workspace the threads of its conversation's other deliveries.

A delivery's thread has the delivery's id.
"""
ASIDE = "EXISTS (SELECT FROM tasks_aside WHERE task_id = a.task_id)"
"""Whether the task of the approval `a` has made way for later messages."""
_READERS = "(SELECT readers FROM workspaces WHERE id = t.workspace_id) AS readers"
_COLUMNS = """id, org, owner, metadata, status, interrupts, target, task_id, stateless,
    ttl_minutes, ttl_strategy, expires_at, created_at, updated_at, state_updated_at, held_by,
    part_of, workspace_id, state_size, has_large_states"""
_SELECT = f"SELECT {_COLUMNS}, {BUSY} AS busy, {_READERS} FROM threads t"
_VALUES = "convert_to(coalesce(state_values::text, 'null'), 'UTF8')"
_SHORT_VALUES_BYTES = 250_000


@dataclass(frozen=True)
class Ttl:
    """How long a thread lives unchanged, and whether all of it or only its history then goes."""

    minutes: float
    strategy: Literal["delete", "keep_latest"] = "delete"


@dataclass(frozen=True, slots=True)
class Thread:
    """A conversation: its owner, its status, and what it waits on. See also `values_of`."""

    id: UUID
    org: str
    owner: str
    metadata: dict[str, Any]
    status: ThreadStatus
    busy: bool
    state_size: int
    """As `state_limit` measured it after the last run or edit."""
    has_large_states: bool
    """One of its checkpoints, past or present, may be large."""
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
    """The task that runs a workflow in this conversation, while one does."""
    part_of: UUID | None
    """For the thread of a workflow's step, the workflow's task."""
    workspace_id: UUID | None
    readers: list[str] | None = None
    """The users who may read its workspace, where "" stands for everyone."""

    @classmethod
    def of(cls, row: Row) -> Self:
        """Build a thread from its row, parsing its target."""
        row["target"] = row["target"] and Target.model_validate(row["target"])
        return cls(**row)

    def visible_to(self, caller: Caller) -> bool:
        """Return whether the caller may read it: as an admin, its owner or a workspace's reader."""
        readers = [self.owner] if self.readers is None else self.readers
        return self.org == caller.org and (caller.is_admin or caller.id in readers or "" in readers)

    def check_changeable(self) -> Self:
        """Return the thread, or raise ForbiddenError if it belongs to a workspace.

        A turn goes on with its user's rights, so nobody may put words into its thread.
        """
        if self.workspace_id:
            raise ForbiddenError(
                f"The thread {self.id} belongs to a workspace and can only be read here. "
                f"Use /api/workspaces/{self.workspace_id}."
            )
        return self

    def check_not_a_step(self) -> None:
        """Raise ConflictError if the thread belongs to a step of a workflow."""
        if self.part_of:
            raise ConflictError(f"The thread is a step of the task {self.part_of}, which owns it.")

    def check_no_workflow(self) -> None:
        """Raise ConflictError if a workflow runs in the thread, or has it as a step.

        Only its workflow moves the thread of a workflow or of a step.
        """
        self.check_not_a_step()
        if self.held_by:
            raise ConflictError(
                f"The task {self.held_by} runs a workflow in this conversation. Wait for it, "
                "cancel it, or use another conversation."
            )


class StateCopy(NamedTuple):
    """What a thread's row says of its latest state."""

    values: bytes
    """As JSON."""
    size: int
    is_large: bool


def unknown(thread_id: UUID) -> NotFoundError:
    """Return the error for a thread that does not exist, or that the caller may not see."""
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
    """Create a thread and return it, or None if the id is taken.

    Checkpoints that another program wrote into our tables take an id too. Otherwise whoever knew
    that id could make them theirs.
    """
    row = await sql.one(
        f"""INSERT INTO threads
            (id, org, owner, metadata, stateless, ttl_minutes, ttl_strategy, expires_at, part_of,
            workspace_id, has_large_states)
        SELECT %(id)s, %(org)s, %(owner)s, %(metadata)s, %(stateless)s, %(minutes)s, %(strategy)s,
            now() + %(minutes)s::float8 * interval '1 minute', %(part_of)s, %(workspace_id)s,
            false
        WHERE NOT EXISTS (SELECT FROM checkpoints WHERE thread_id = %(id)s::uuid::text)
        ON CONFLICT DO NOTHING RETURNING {_COLUMNS}, false AS busy""",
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
    """Return a thread whoever owns it, or None."""
    row = await sql.one(f"{_SELECT} WHERE id = %(id)s", id=thread_id)
    return Thread.of(row) if row else None


async def get(sql: Sql, caller: Caller, thread_id: UUID) -> Thread:
    """Return a thread that the caller may see, or raise NotFoundError."""
    thread = await find(sql, thread_id)
    if thread is None or not thread.visible_to(caller):
        raise unknown(thread_id)
    return thread


async def lock(tx: Transaction, thread_id: UUID) -> Thread | None:
    """Lock a thread until the transaction ends and return it, or None if it does not exist.

    Whatever changes a thread's runs or approvals takes this lock first. `busy` is as it was before
    the wait for the lock: read the runs to be sure.
    """
    # Unlike FOR UPDATE, this lets others insert rows that refer to the thread meanwhile.
    row = await tx.one(f"{_SELECT} WHERE id = %(id)s FOR NO KEY UPDATE OF t", id=thread_id)
    return Thread.of(row) if row else None


async def values_of(sql: Sql, thread_ids: Sequence[UUID]) -> AsyncIterator[bytes]:
    """Yield the copy of each thread's latest values, as JSON. Long ones are read one at a time."""
    short = {}
    if len(thread_ids) > 1:
        rows = await sql.all(
            f"""SELECT id, json FROM threads, {_VALUES} json
            WHERE id = ANY(%(ids)s) AND state_size < %(most)s AND length(json) < %(most)s""",
            ids=list(thread_ids),
            most=_SHORT_VALUES_BYTES,
        )
        short = {row["id"]: row["json"] for row in rows}
    for thread_id in thread_ids:
        yield short.get(thread_id) or await latest_values(sql, thread_id)


async def latest_values(sql: Sql, thread_id: UUID) -> bytes:
    """Return the copy of a thread's latest values, as JSON."""
    row = await sql.one(f"SELECT {_VALUES} AS json FROM threads WHERE id = %(id)s", id=thread_id)
    return row["json"] if row else b"null"


async def update(sql: Sql, thread_id: UUID, metadata: dict[str, Any], ttl: Ttl | None) -> None:
    """Merge metadata into a thread's, and restart its time to live, with `ttl` if one is given."""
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
    state: StateCopy,
    interrupts: Interrupts,
) -> None:
    """Replace the thread's copy of its state, its status and target, and clear its current task."""
    await sql.all(
        """UPDATE threads SET status = %(status)s, state_values = %(values)s, target = %(target)s,
            state_size = %(size)s, has_large_states = has_large_states OR %(is_large)s,
            interrupts = %(interrupts)s, task_id = NULL,
            updated_at = now(), state_updated_at = now()
        WHERE id = %(id)s""",
        id=thread_id,
        target=Jsonb(target),
        status=status,
        values=Jsonb(state.values, dumps=bytes),
        size=state.size,
        is_large=state.is_large,
        interrupts=Jsonb(interrupts),
    )


async def set_values(sql: Sql, thread_id: UUID, values: bytes) -> None:
    """Replace the thread's copy of its state's values with this JSON, and leave its status."""
    query = """UPDATE threads SET state_values = %(values)s, updated_at = now(),
        state_updated_at = now() WHERE id = %(id)s"""
    await sql.all(query, id=thread_id, values=Jsonb(values, dumps=bytes))


async def mark_idle_unless_waiting(sql: Sql, thread_id: UUID) -> None:
    """Mark a paused thread idle if all that it paused on was withdrawn or set aside."""
    await sql.all(
        f"""UPDATE threads t SET status = 'idle', interrupts = '{{}}', updated_at = now()
        WHERE id = %(id)s AND interrupts <> '{{}}' AND NOT EXISTS (
            SELECT FROM approvals a
            WHERE thread_id = t.id AND status = 'pending' AND NOT detached AND NOT {ASIDE}
        )""",
        id=thread_id,
    )


async def delete(sql: Sql, thread_id: UUID) -> None:
    """Delete a thread's row and those that depend on it, and wake whoever follows the thread."""
    await sql.all("DELETE FROM threads WHERE id = %(id)s", id=thread_id)
    await notify(sql, thread_id)


async def take_expired(tx: Transaction, limit: int) -> list[Thread]:
    """Lock and return threads past their time to live, and clear their expiry.

    Any that work or wait for a person are spared.
    """
    rows = await tx.all(
        f"""UPDATE threads SET expires_at = NULL WHERE id IN (
            SELECT id FROM threads t WHERE expires_at < now() AND NOT {BUSY}
                AND NOT {HAS_PENDING_APPROVAL} AND held_by IS NULL
            LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
        ) RETURNING {_COLUMNS}, false AS busy""",
        limit=limit,
    )
    return [Thread.of(row) for row in rows]


@dataclass(frozen=True)
class ThreadFilter:
    """The conditions of a search of threads. None matches everything."""

    metadata: dict[str, Any] | None = None
    values: dict[str, Any] | None = None
    ids: list[UUID] | None = None
    status: ThreadStatus | None = None


def _where(caller: Caller, wanted: ThreadFilter) -> tuple[str, dict[str, Any]]:
    """Return the SQL condition for the caller's matching threads, and its parameters."""
    # `busy` is never stored: a thread is busy while it has a run, whatever its `status` column
    # says.
    status = BUSY if wanted.status == "busy" else f"status = %(status)s AND NOT {BUSY}"
    conditions = ["org = %(org)s AND NOT stateless AND part_of IS NULL AND workspace_id IS NULL"]
    if not caller.is_admin:
        conditions.append("owner = %(owner)s")
    if wanted.metadata:
        conditions.append("metadata @> %(metadata)s")
    if wanted.values:
        conditions.append("state_values @> %(values)s")
    if wanted.ids is not None:
        conditions.append("id = ANY(%(ids)s)")
    if wanted.status:
        conditions.append(status)
    params = {
        "org": caller.org,
        "owner": caller.id,
        "metadata": Jsonb(wanted.metadata),
        "values": Jsonb(wanted.values),
        "ids": wanted.ids,
        "status": wanted.status,
    }
    return " AND ".join(conditions), params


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
    """Return a page of the caller's matching threads. An admin sees the organisation's.

    Stateless threads and those of steps and workspaces are left out.
    """
    where, params = _where(caller, wanted)
    expressions = {"thread_id": "id", "status": f"CASE WHEN {BUSY} THEN 'busy' ELSE status END"}
    key = expressions.get(by, by)
    rows = await sql.all(
        f"""{_SELECT} WHERE {where} ORDER BY {key} {"DESC" if descending else "ASC"}, id
        LIMIT %(limit)s OFFSET %(offset)s""",
        limit=limit,
        offset=offset,
        **params,
    )
    return [Thread.of(row) for row in rows]


async def count(sql: Sql, caller: Caller, wanted: ThreadFilter) -> int:
    """Return how many threads `search` would find in all."""
    where, params = _where(caller, wanted)
    [row] = await sql.all(f"SELECT count(*) FROM threads t WHERE {where}", **params)
    return int(row["count"])
