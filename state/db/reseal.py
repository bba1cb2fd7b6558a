"""Encrypts everything stored anew under the current secret key."""

from dataclasses import dataclass, field

from interlock.state.db.pool import Database
from interlock.state.errors import SetupError
from interlock.state.secrets import Vault

_COLUMNS = """SELECT quote_ident(table_name) AS name FROM information_schema.columns
    JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'
        AND column_name = 'sealed' AND data_type = 'bytea'"""


@dataclass
class Resealed:
    changed: int = 0
    unreadable: set[str] = field(default_factory=set)


async def reseal(db: Database, vault: Vault) -> Resealed:
    """Safe beside running servers, and safe to interrupt and to repeat."""
    report = Resealed()
    for table in await db.all(_COLUMNS):
        while await _one_pass(db, vault, table["name"], report):
            pass
    return report


async def _one_pass(db: Database, vault: Vault, table: str, report: Resealed) -> bool:
    """Return whether a row changed meanwhile, and so needs another look."""
    missed = False
    for row in await db.all(f"SELECT ctid::text, sealed FROM {table} WHERE sealed IS NOT NULL"):
        try:
            fresh = vault.resealed(row["sealed"])
        except SetupError as error:
            report.unreadable.add(str(error))
            continue
        if fresh is not None:
            swapped = await db.one(
                f"""UPDATE {table} SET sealed = %(fresh)s
                WHERE ctid = %(ctid)s::tid AND sealed = %(sealed)s RETURNING 1""",
                fresh=fresh,
                **row,
            )
            report.changed += bool(swapped)
            missed |= not swapped
    return missed
