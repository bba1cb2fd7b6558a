"""The OpenAPI documents of connections, each as it was when its connection was saved."""

import hashlib
from dataclasses import dataclass
from typing import Self

from psycopg.types.json import Json

from interlock.state.db.pool import Sql, Transaction

_OF_CONNECTION = "FROM openapi_documents WHERE org = %(org)s AND connection = %(name)s"


@dataclass(frozen=True)
class StoredDocument:
    """A document as JSON, with the parameters that its connection itself sends."""

    digest: str
    encoded: bytes
    given: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, encoded: bytes, given: frozenset[tuple[str, str]]) -> Self:
        """Return a document with its digest."""
        return cls(
            hashlib.sha256(str(sorted(given)).encode() + encoded).hexdigest(), encoded, given
        )


async def replace(tx: Transaction, org: str, name: str, document: StoredDocument | None) -> None:
    """Give a connection this document, or none."""
    await tx.all(f"DELETE {_OF_CONNECTION}", org=org, name=name)
    if document:
        await tx.all(
            """INSERT INTO openapi_documents (org, connection, digest, given, document)
            VALUES (%(org)s, %(name)s, %(digest)s, %(given)s, convert_from(%(json)b, 'UTF8'))""",
            org=org,
            name=name,
            digest=document.digest,
            given=Json(sorted(document.given)),
            json=document.encoded,
        )


async def digest(sql: Sql, org: str, name: str) -> str | None:
    """Return the digest of a connection's document, or None if it has none."""
    row = await sql.one(f"SELECT digest {_OF_CONNECTION}", org=org, name=name)
    return row["digest"] if row else None


async def find(sql: Sql, org: str, name: str) -> StoredDocument | None:
    """Return a connection's document, or None if it has none."""
    columns = "digest, given, convert_to(document, 'UTF8') AS encoded"
    row = await sql.one(f"SELECT {columns} {_OF_CONNECTION}", org=org, name=name)
    if row is None:
        return None
    return StoredDocument(row["digest"], row["encoded"], frozenset(map(tuple, row["given"])))
