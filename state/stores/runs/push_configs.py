"""The webhooks of A2A tasks, with their credentials encrypted at rest."""

from dataclasses import dataclass
from uuid import UUID

import orjson

from interlock.state.base.errors import InvalidError
from interlock.state.base.secrets import Vault
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.runs import Run
from interlock.state.stores.runs import queue, threads

MAX_PER_TASK = 10
_SELECT = "SELECT key, task_id, id, url, sealed, legacy, base_url, delivered FROM push_configs"


@dataclass(frozen=True)
class Webhook:
    id: str
    url: str
    headers: dict[str, str]
    legacy: bool
    base_url: str


@dataclass(frozen=True)
class PushConfig:
    key: UUID
    task_id: UUID
    id: str
    url: str
    sealed: bytes
    legacy: bool
    base_url: str
    delivered: str | None

    def headers(self, vault: Vault) -> dict[str, str]:
        return dict(orjson.loads(vault.open(self.sealed, _place(self.task_id, self.id))))


def _place(task_id: UUID, config_id: str) -> str:
    return f"the push config {task_id}/{config_id}"


async def save(tx: Transaction, vault: Vault, run: Run, webhook: Webhook) -> None:
    """Also queues a delivery, in case the task has ended or paused already."""
    if not await threads.lock(tx, run.thread_id):
        raise threads.unknown(run.thread_id)
    if len({each.id for each in await of_task(tx, run.task_id)} | {webhook.id}) > MAX_PER_TASK:
        raise InvalidError("id", f"a task has at most {MAX_PER_TASK} push configs; delete one")
    [row] = await tx.all(
        """INSERT INTO push_configs (thread_id, task_id, id, url, sealed, legacy, base_url)
        VALUES (%(thread_id)s, %(task_id)s, %(id)s, %(url)s, %(sealed)s, %(legacy)s, %(base_url)s)
        ON CONFLICT (task_id, id) DO UPDATE SET url = excluded.url, sealed = excluded.sealed,
            legacy = excluded.legacy, base_url = excluded.base_url, delivered = NULL
        RETURNING key""",
        thread_id=run.thread_id,
        task_id=run.task_id,
        id=webhook.id,
        url=webhook.url,
        sealed=vault.seal(orjson.dumps(webhook.headers), _place(run.task_id, webhook.id)),
        legacy=webhook.legacy,
        base_url=webhook.base_url,
    )
    await queue.set_timer(tx, queue.TimerKind.PUSH_NOTIFICATION, None, id=row["key"])


async def find(sql: Sql, key: UUID) -> PushConfig | None:
    row = await sql.one(f"{_SELECT} WHERE key = %(key)s", key=key)
    return PushConfig(**row) if row else None


async def of_task(sql: Sql, task_id: UUID) -> list[PushConfig]:
    rows = await sql.all(f"{_SELECT} WHERE task_id = %(id)s ORDER BY created_at", id=task_id)
    return [PushConfig(**row) for row in rows]


async def note_delivery(sql: Sql, key: UUID, state: str) -> None:
    query = "UPDATE push_configs SET delivered = %(state)s WHERE key = %(key)s"
    await sql.all(query, key=key, state=state)


async def delete(sql: Sql, task_id: UUID, config_id: str) -> None:
    query = "DELETE FROM push_configs WHERE task_id = %(task_id)s AND id = %(id)s"
    await sql.all(query, task_id=task_id, id=config_id)
