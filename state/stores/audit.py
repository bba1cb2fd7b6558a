"""The append-only record of who did what, and when."""

from datetime import datetime
from typing import Any

from psycopg.types.json import Jsonb
from pydantic import BaseModel

from interlock.state.db.pool import Sql


class AuditEntry(BaseModel):
    id: int
    at: datetime
    actor: str | None
    action: str
    subject: str
    detail: dict[str, Any]


async def record(
    sql: Sql, org: str, actor: str | None, action: str, subject: object, /, **detail: Any
) -> None:
    await sql.all(
        """INSERT INTO audit (org, actor, action, subject, detail)
        VALUES (%(org)s, %(actor)s, %(action)s, %(subject)s, %(detail)s)""",
        org=org,
        actor=actor,
        action=action,
        subject=str(subject),
        detail=Jsonb(detail),
    )


async def search(
    sql: Sql,
    org: str,
    *,
    actor: str | None,
    action: str | None,
    subject: str | None,
    before: int | None,
    limit: int,
) -> list[AuditEntry]:
    rows = await sql.all(
        """SELECT * FROM audit
        WHERE org = %(org)s
            AND (%(actor)s::text IS NULL OR actor = %(actor)s)
            AND (%(action)s::text IS NULL OR starts_with(action, %(action)s))
            AND (%(subject)s::text IS NULL OR subject = %(subject)s)
            AND (%(before)s::bigint IS NULL OR id < %(before)s)
        ORDER BY id DESC LIMIT %(limit)s""",
        org=org,
        actor=actor,
        action=action,
        subject=subject,
        before=before,
        limit=limit,
    )
    return [AuditEntry(**row) for row in rows]
