"""Each organisation's copy of the sample database."""

from interlock.state.db.pool import Sql


async def read(sql: Sql, org: str) -> tuple[int, bytes | None]:
    """Return the version and bytes of the organisation's copy: (0, None) until it is changed."""
    row = await sql.one("SELECT * FROM sample_databases WHERE org = %(org)s", org=org)
    return (row["version"], row["image"]) if row else (0, None)


async def replace(sql: Sql, org: str, version: int, image: bytes) -> bool:
    """Store new bytes as the next version. Return False if `version` is no longer current."""
    # The second half of the WHERE lets the same write succeed when it is sent again.
    row = await sql.one(
        """INSERT INTO sample_databases AS old VALUES (%(org)s, %(version)s + 1, %(image)s)
        ON CONFLICT (org) DO UPDATE SET version = excluded.version, image = excluded.image
        WHERE old.version = %(version)s OR (old.version, old.image) = (excluded.version, %(image)s)
        RETURNING 1""",
        org=org,
        version=version,
        image=image,
    )
    return row is not None
