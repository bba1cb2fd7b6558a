"""Notifications: the webhooks through which an organisation's approvers are told."""

import base64
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated
from urllib.parse import urlsplit

import orjson
from pydantic import AfterValidator, BaseModel, Field, field_validator

from interlock.state.base.errors import ConflictError, NotFoundError
from interlock.state.base.json_data import Input
from interlock.state.base.secrets import Vault
from interlock.state.db.pool import Sql, Transaction
from interlock.state.records.approvals import Approval
from interlock.state.stores.access import audit
from interlock.state.stores.access.connections import check_url
from interlock.state.stores.runs import queue

MAX_PER_ORG = 20
_PREFIX = "whsec_"


def _signing_key(secret: str) -> bytes:
    """Return the bytes that a `whsec_` secret encodes, or raise ValueError."""
    return base64.b64decode(secret.removeprefix(_PREFIX), validate=True)


class NotificationSpec(Input):
    """A notification as an admin writes it. A secret is generated if none is given."""

    url: Annotated[str, AfterValidator(check_url)]
    secret: str = Field(
        default_factory=lambda: _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    )
    roles: list[str] = Field(default=[], max_length=100)
    """Only approvals that one of these roles may decide. Empty: all."""

    @field_validator("secret")
    @classmethod
    def _check_secret_format(cls, secret: str) -> str:
        try:
            size = len(_signing_key(secret))
        except ValueError:
            size = 0
        if not (secret.startswith(_PREFIX) and 24 <= size <= 64):
            raise ValueError(f"must be {_PREFIX} and 24 to 64 bytes in base64, or left out")
        return secret


class Notification(BaseModel):
    """A notification as the API shows it: the full URL and the secret never leave the server."""

    name: str
    host: str
    roles: list[str]
    last_error: str | None
    """Why the latest delivery failed, if it did."""
    updated_at: datetime


@dataclass(frozen=True)
class Receiver:
    """A notification that is ready for a delivery, with its URL and signing key decrypted."""

    url: str = field(repr=False)
    key: bytes = field(repr=False)
    server_url: str


def _vault_label(org: str, name: str) -> str:
    """Return the label that binds a notification's encrypted URL and secret to its row."""
    return f"the notification {org}/{name}"


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(f"There is no notification {name!r}.")


async def save(
    tx: Transaction,
    vault: Vault,
    org: str,
    name: str,
    spec: NotificationSpec,
    *,
    server_url: str,
    by: str,
) -> None:
    """Create or replace a notification, encrypting its URL and secret."""
    names = {notification.name for notification in await of_org(tx, org)}
    if len(names | {name}) > MAX_PER_ORG:
        raise ConflictError(f"An organisation has at most {MAX_PER_ORG} notifications.")
    host = urlsplit(spec.url).hostname
    await tx.all(
        """INSERT INTO notifications (org, name, host, roles, sealed, server_url)
        VALUES (%(org)s, %(name)s, %(host)s, %(roles)s, %(sealed)s, %(server_url)s)
        ON CONFLICT (org, name) DO UPDATE SET host = excluded.host, roles = excluded.roles,
            sealed = excluded.sealed, server_url = excluded.server_url, last_error = NULL,
            updated_at = now()""",
        org=org,
        name=name,
        host=host,
        roles=spec.roles,
        sealed=vault.seal(orjson.dumps([spec.url, spec.secret]), _vault_label(org, name)),
        server_url=server_url,
    )
    await audit.record(tx, org, by, "notification.saved", name, host=host, roles=spec.roles)


async def delete(tx: Transaction, org: str, name: str, *, by: str) -> None:
    """Delete a notification and audit that, or raise NotFoundError."""
    query = "DELETE FROM notifications WHERE org = %(org)s AND name = %(name)s RETURNING 1"
    if not await tx.one(query, org=org, name=name):
        raise _not_found(name)
    await audit.record(tx, org, by, "notification.deleted", name)


async def of_org(sql: Sql, org: str) -> list[Notification]:
    """Return the organisation's notifications, by name."""
    rows = await sql.all("SELECT * FROM notifications WHERE org = %(org)s ORDER BY name", org=org)
    return [Notification(**row) for row in rows]


async def get(sql: Sql, org: str, name: str) -> Notification:
    """Return a notification without its secrets, or raise NotFoundError."""
    query = "SELECT * FROM notifications WHERE org = %(org)s AND name = %(name)s"
    if row := await sql.one(query, org=org, name=name):
        return Notification(**row)
    raise _not_found(name)


async def unseal(sql: Sql, vault: Vault, org: str, name: str) -> Receiver | None:
    """Return a notification with its URL and key decrypted, or None if it has been deleted."""
    query = "SELECT * FROM notifications WHERE org = %(org)s AND name = %(name)s"
    row = await sql.one(query, org=org, name=name)
    if row is None:
        return None
    url, secret = orjson.loads(vault.open(row["sealed"], _vault_label(org, name)))
    return Receiver(url, _signing_key(secret), row["server_url"])


async def record_delivery(sql: Sql, org: str, name: str, error: str | None) -> None:
    """Record why the latest delivery failed, or with None that it succeeded."""
    await sql.all(
        "UPDATE notifications SET last_error = %(error)s WHERE org = %(org)s AND name = %(name)s",
        org=org,
        name=name,
        error=error,
    )


async def queue_deliveries(tx: Transaction, approval: Approval) -> None:
    """Queue a delivery to each notification whose roles may decide the approval.

    This happens in the transaction that opens the approval, so that no delivery is lost.
    """
    policy = approval.policy
    deciders = set(policy.roles) if policy else {"admin"}
    if approval.escalated and policy and policy.escalate_to:
        deciders.update(policy.escalate_to.roles)
    event = "approval.escalated" if approval.escalated else "approval.requested"
    for notification in await of_org(tx, approval.org):
        if not notification.roles or deciders.intersection(notification.roles):
            await queue.set_timer(
                tx,
                queue.TimerKind.NOTIFY_APPROVERS,
                None,
                id=approval.id,
                name=notification.name,
                event=event,
            )
