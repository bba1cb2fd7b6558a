"""The installation's signing keys, which let other services verify who is calling."""

import secrets
import time
import uuid
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from psycopg.types.json import Jsonb

from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.secrets import Vault
from interlock.state.base.settings import Settings
from interlock.state.db.pool import Database, Row, Sql, Transaction
from interlock.state.stores.access import audit

TOKEN_SECONDS = 300
_ALGORITHM = "ES256"


def _vault_label(key_id: str) -> str:
    """Return the label that binds an encrypted private key to its row."""
    return f"the signing key {key_id}"


class SigningKeys:
    """Signs users' tokens for other services, and publishes and rotates the keys.

    Keys are read on every use, so a rotation holds in every process at once.
    """

    def __init__(self, settings: Settings, db: Database, vault: Vault) -> None:
        self._issuer = (settings.public_url or "interlock").rstrip("/")
        self._db = db
        self._vault = vault

    async def sign_token(self, caller: Caller, audience: str) -> str:
        """Return a short-lived token that tells one service who is calling.

        Interlock itself accepts no such token.
        """
        key = await self._current_key(self._db)
        now = int(time.time())
        claims = {
            "iss": self._issuer,
            "aud": audience,
            "sub": caller.id,
            "org": caller.org,
            "roles": list(caller.roles),
            "exp": now + TOKEN_SECONDS,
            "iat": now,
            "jti": str(uuid.uuid4()),
        }
        private = self._vault.open(key["sealed"], _vault_label(key["id"]))
        return jwt.encode(claims, private, _ALGORITHM, headers={"kid": key["id"]})

    async def public_keys(self) -> list[dict[str, Any]]:
        """Return the public keys as JWKs, newest first.

        They are the current key, and those retired so lately that their tokens may be on the way.
        """
        await self._current_key(self._db)  # creates the first key, if there is none
        rows = await self._db.all(
            """SELECT jwk FROM signing_keys
            WHERE retired_at IS NULL OR retired_at > now() - interval '1 hour'
            ORDER BY created_at DESC"""
        )
        return [row["jwk"] for row in rows]

    async def rotate(self, *, revoke: bool) -> str:
        """Replace the current key with a new one, and return the new key's id.

        With `revoke`, stop publishing the earlier keys.
        """

        async def replace_key(tx: Transaction) -> str:
            await tx.all("LOCK signing_keys IN EXCLUSIVE MODE")
            await tx.all(
                "DELETE FROM signing_keys WHERE %(all)s OR retired_at < now() - interval '1 hour'",
                all=revoke,
            )
            await tx.all("UPDATE signing_keys SET retired_at = now() WHERE retired_at IS NULL")
            key_id: str = (await self._current_key(tx))["id"]
            await audit.record(tx, GLOBAL, None, "signing_key.rotated", key_id, revoked=revoke)
            return key_id

        return await self._db.transact(replace_key)

    async def _current_key(self, sql: Sql) -> Row:
        """Return the row of the key that is not retired, creating one if there is none."""
        while not (key := await sql.one("SELECT * FROM signing_keys WHERE retired_at IS NULL")):
            key_id = secrets.token_hex(8)
            private = ec.generate_private_key(ec.SECP256R1())
            pem = private.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            public = ECAlgorithm.to_jwk(private.public_key(), as_dict=True)
            # If another process inserts its key first, the next pass of the loop reads that one.
            await sql.all(
                """INSERT INTO signing_keys (id, jwk, sealed) VALUES (%(id)s, %(jwk)s, %(sealed)s)
                ON CONFLICT DO NOTHING""",
                id=key_id,
                jwk=Jsonb({**public, "kid": key_id, "alg": _ALGORITHM, "use": "sig"}),
                sealed=self._vault.seal(pem, _vault_label(key_id)),
            )
        return key
