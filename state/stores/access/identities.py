"""Accounts at sign-on providers, and the user whom each one signs in as."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

import orjson
from pydantic import BaseModel

from interlock.state.base.caller import Caller
from interlock.state.base.errors import ConflictError, NotFoundError
from interlock.state.base.secrets import Vault
from interlock.state.db.pool import Database, Sql, Transaction
from interlock.state.stores.access import api_keys, audit

_SELECT_BY_ACCOUNT = """SELECT * FROM identities
    WHERE org = %(org)s AND provider = %(provider)s AND subject = %(subject)s"""


@dataclass(frozen=True)
class Account:
    """A provider's claims about who has signed in, within what the operator lets it claim."""

    provider: str
    subject: str
    org: str
    roles: tuple[str, ...]
    email: str | None
    name: str | None

    @property
    def own_user_id(self) -> str:
        """The id of the user that the account signs in as, unless it is linked to another.

        A provider's name holds no colon, so two providers never give the same user.
        """
        return f"{self.provider}:{self.subject}"

    def params(self) -> dict[str, Any]:
        """Return the account as parameters for this module's SQL."""
        return asdict(self) | {"roles": list(self.roles), "user_id": self.own_user_id}


class Identity(BaseModel):
    """A stored account, with the user that it signs in as."""

    id: UUID
    org: str
    provider: str
    subject: str
    user_id: str
    email: str | None
    name: str | None
    roles: tuple[str, ...]
    created_at: datetime
    updated_at: datetime

    @property
    def caller(self) -> Caller:
        return Caller(self.user_id, self.org, self.roles)


async def recognise(db: Database, account: Account) -> Identity:
    """Return the account's identity, saving it if it is new or its roles have changed.

    This runs for every request with a provider's token, so it writes only in those cases.
    """
    row = await db.one(_SELECT_BY_ACCOUNT, **account.params())
    if row and tuple(row["roles"]) == account.roles:
        return Identity(**row)
    return await db.transact(lambda tx: _save(tx, account))


async def sign_in(
    tx: Transaction, vault: Vault, account: Account, tokens: dict[str, Any]
) -> Identity:
    """Record a sign-in: save the account, and the provider's tokens encrypted."""
    identity = await _save(tx, account)
    await tx.all(
        "UPDATE identities SET sealed = %(sealed)s WHERE id = %(id)s",
        id=identity.id,
        sealed=vault.seal(orjson.dumps(tokens), f"the tokens of the identity {identity.id}"),
    )
    await audit.record(
        tx, account.org, identity.user_id, "identity.signed_in", identity.id, roles=account.roles
    )
    return identity


async def _save(tx: Transaction, account: Account) -> Identity:
    """Create or update the account's identity. A role that it has lost leaves its API keys too."""
    before = await tx.one(f"{_SELECT_BY_ACCOUNT} FOR UPDATE", **account.params())
    (row,) = await tx.all(
        """INSERT INTO identities AS saved (org, provider, subject, user_id, email, name, roles)
        VALUES (%(org)s, %(provider)s, %(subject)s, %(user_id)s, %(email)s, %(name)s, %(roles)s)
        ON CONFLICT (org, provider, subject) DO UPDATE SET roles = excluded.roles,
            email = coalesce(excluded.email, saved.email),
            name = coalesce(excluded.name, saved.name), updated_at = now()
        RETURNING *""",
        **account.params(),
    )
    if before and (lost := set(before["roles"]) - set(account.roles)):
        await api_keys.remove_roles(tx, account.org, [row["user_id"], account.own_user_id], lost)
    return Identity(**row)


async def search(sql: Sql, caller: Caller, *, after: UUID | None, limit: int) -> list[Identity]:
    """Return a page of the caller's identities. An admin sees the organisation's."""
    rows = await sql.all(
        """SELECT * FROM identities WHERE org = %(org)s AND (%(all)s OR user_id = %(user)s)
            AND (%(after)s::uuid IS NULL OR id > %(after)s)
        ORDER BY id LIMIT %(limit)s""",
        org=caller.org,
        user=caller.id,
        all=caller.is_admin,
        after=after,
        limit=limit,
    )
    return [Identity(**row) for row in rows]


async def link(tx: Transaction, caller: Caller, identity_id: UUID) -> Identity:
    """Make an identity sign in as the caller, who has just signed in to that account too."""
    # `provider || ':' || subject` is `Account.own_user_id`: the account is linked to nobody yet.
    row = await tx.one(
        """UPDATE identities SET user_id = %(user)s, updated_at = now()
        WHERE id = %(id)s AND org = %(org)s AND user_id IN (provider || ':' || subject, %(user)s)
        RETURNING *""",
        id=identity_id,
        org=caller.org,
        user=caller.id,
    )
    if row is None:
        raise ConflictError("That account is in another organisation, or linked to another user.")
    await audit.record(tx, caller.org, caller.id, "identity.linked", identity_id)
    return Identity(**row)


async def unlink(tx: Transaction, caller: Caller, identity_id: UUID) -> None:
    """Make an identity sign in as its own user again, and forget its provider's tokens."""
    found = await tx.one(
        """UPDATE identities
        SET user_id = provider || ':' || subject, sealed = NULL, updated_at = now()
        WHERE id = %(id)s AND org = %(org)s AND (%(all)s OR user_id = %(user)s) RETURNING 1""",
        id=identity_id,
        org=caller.org,
        user=caller.id,
        all=caller.is_admin,
    )
    if not found:
        raise NotFoundError(f"There is no identity {identity_id} of yours.")
    await audit.record(tx, caller.org, caller.id, "identity.unlinked", identity_id)
