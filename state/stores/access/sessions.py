"""Secrets that stand for a credential: a browser's session, or a link that opens one."""

import secrets

from interlock.state.base.secrets import Vault, fingerprint
from interlock.state.db.pool import Row, Sql

_LIVE = "digest = %(digest)s AND is_link = %(is_link)s AND expires_at > now()"


def _vault_label(digest: bytes) -> str:
    """Return the label that binds a session's encrypted credential to its row."""
    return f"session {digest.hex()}"


def _decrypt_credential(vault: Vault, row: Row | None) -> str | None:
    """Return the credential in a session's row, or None if there is no row."""
    return vault.open(row["sealed"], _vault_label(row["digest"])).decode() if row else None


async def create(
    sql: Sql, vault: Vault, credential: str, seconds: int, *, is_link: bool = False
) -> str:
    """Return a new secret that stands for the credential for so many seconds.

    Expired sessions are deleted on the way.
    """
    secret = secrets.token_urlsafe(32)
    await sql.all(
        """WITH swept AS (DELETE FROM sessions WHERE expires_at < now())
        INSERT INTO sessions
        VALUES (%(digest)s, %(sealed)s, %(is_link)s, now() + %(seconds)s * interval '1 second')
        ON CONFLICT DO NOTHING""",
        digest=fingerprint(secret),
        sealed=vault.seal(credential.encode(), _vault_label(fingerprint(secret))),
        is_link=is_link,
        seconds=seconds,
    )
    return secret


async def credential(sql: Sql, vault: Vault, secret: str) -> str | None:
    """Return the credential that a session stands for, or None if it is unknown or expired."""
    query = f"SELECT * FROM sessions WHERE {_LIVE}"
    return _decrypt_credential(
        vault, await sql.one(query, digest=fingerprint(secret), is_link=False)
    )


async def redeem_link(sql: Sql, vault: Vault, secret: str) -> str | None:
    """Use up a sign-in link and return its credential, or None if it is no longer valid."""
    query = f"DELETE FROM sessions WHERE {_LIVE} RETURNING *"
    return _decrypt_credential(
        vault, await sql.one(query, digest=fingerprint(secret), is_link=True)
    )


async def delete(sql: Sql, secret: str) -> None:
    """End the session that has this secret."""
    await sql.all("DELETE FROM sessions WHERE digest = %(digest)s", digest=fingerprint(secret))
