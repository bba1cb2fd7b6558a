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
    """A webhook as a client registers it, with its headers in the clear."""

    id: str
    url: str
    headers: dict[str, str]
    legacy: bool
    base_url: str


@dataclass(frozen=True)
class PushConfig:
    """A task's stored webhook, with its headers encrypted."""

    key: UUID
    task_id: UUID
    id: str
    url: str
    sealed: bytes
    legacy: bool
    """The client speaks A2A 0.3."""
    base_url: str
    """The address at which the client reached this server."""
    delivered: str | None
    """The state of the task that the client last heard of."""

    def headers(self, vault: Vault) -> dict[str, str]:
        """Return the decrypted headers to send with a delivery."""
        return dict(orjson.loads(vault.open(self.sealed, _vault_label(self.task_id, self.id))))


def _vault_label(task_id: UUID, config_id: str) -> str:
    """Return the label that binds a webhook's encrypted headers to its row."""
    return f"the push config {task_id}/{config_id}"


async def save(tx: Transaction, vault: Vault, run: Run, webhook: Webhook) -> None:
    """Create or replace a webhook of the run's task.

    Also queue a delivery, in case the task has ended or paused already.
    """
    if not await threads.lock(tx, run.thread_id):
        raise threads.unknown(run.thread_id)
    config_ids = {config.id for config in await of_task(tx, run.task_id)}
    if len(config_ids | {webhook.id}) > MAX_PER_TASK:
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
        sealed=vault.seal(orjson.dumps(webhook.headers), _vault_label(run.task_id, webhook.id)),
        legacy=webhook.legacy,
        base_url=webhook.base_url,
    )
    await queue.set_timer(tx, queue.TimerKind.PUSH_NOTIFICATION, None, id=row["key"])


async def find(sql: Sql, key: UUID) -> PushConfig | None:
    """Return the webhook with this key, which is the server's id for it, or None."""
    row = await sql.one(f"{_SELECT} WHERE key = %(key)s", key=key)
    return PushConfig(**row) if row else None


async def of_task(sql: Sql, task_id: UUID) -> list[PushConfig]:
    """Return the task's webhooks, oldest first."""
    rows = await sql.all(f"{_SELECT} WHERE task_id = %(id)s ORDER BY created_at", id=task_id)
    return [PushConfig(**row) for row in rows]


async def record_delivery(sql: Sql, key: UUID, state: str) -> None:
    """Record which state of its task the webhook was last sent."""
    query = "UPDATE push_configs SET delivered = %(state)s WHERE key = %(key)s"
    await sql.all(query, key=key, state=state)


async def delete(sql: Sql, task_id: UUID, config_id: str) -> None:
    """Delete the task's webhook that the client gave this id, if there is one."""
    query = "DELETE FROM push_configs WHERE task_id = %(task_id)s AND id = %(id)s"
    await sql.all(query, task_id=task_id, id=config_id)
