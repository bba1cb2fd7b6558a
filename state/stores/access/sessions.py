"""Secrets that stand for a credential: a browser's session, or a link that opens one."""

import secrets

from interlock.state.base.secrets import Vault, fingerprint
from interlock.state.db.pool import Row, Sql

_LIVE = "digest = %(digest)s AND is_link = %(is_link)s AND expires_at > now()"


def _place(digest: bytes) -> str:
    return f"session {digest.hex()}"


def _opened(vault: Vault, row: Row | None) -> str | None:
    return vault.open(row["sealed"], _place(row["digest"])).decode() if row else None


async def create(
    sql: Sql, vault: Vault, credential: str, seconds: int, *, is_link: bool = False
) -> str:
    secret = secrets.token_urlsafe(32)
    await sql.all(
        """WITH swept AS (DELETE FROM sessions WHERE expires_at < now())
        INSERT INTO sessions
        VALUES (%(digest)s, %(sealed)s, %(is_link)s, now() + %(seconds)s * interval '1 second')
        ON CONFLICT DO NOTHING""",
        digest=fingerprint(secret),
        sealed=vault.seal(credential.encode(), _place(fingerprint(secret))),
        is_link=is_link,
        seconds=seconds,
    )
    return secret


async def credential(sql: Sql, vault: Vault, secret: str) -> str | None:
    query = f"SELECT * FROM sessions WHERE {_LIVE}"
    return _opened(vault, await sql.one(query, digest=fingerprint(secret), is_link=False))


async def redeem_link(sql: Sql, vault: Vault, secret: str) -> str | None:
    query = f"DELETE FROM sessions WHERE {_LIVE} RETURNING *"
    return _opened(vault, await sql.one(query, digest=fingerprint(secret), is_link=True))


async def delete(sql: Sql, secret: str) -> None:
    await sql.all("DELETE FROM sessions WHERE digest = %(digest)s", digest=fingerprint(secret))
