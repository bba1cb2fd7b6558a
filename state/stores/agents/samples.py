"""Each organisation's copy of the sample database."""

from interlock.state.db.pool import Sql


async def read(sql: Sql, org: str) -> tuple[int, bytes | None]:
    """Its version and its bytes. Until it is first changed, there are none."""
    row = await sql.one("SELECT * FROM sample_databases WHERE org = %(org)s", org=org)
    return (row["version"], row["image"]) if row else (0, None)


async def replace(sql: Sql, org: str, version: int, image: bytes) -> bool:
    """False if it has changed since that version was read."""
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
