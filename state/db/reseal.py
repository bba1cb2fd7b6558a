"""Encrypts everything stored anew under the current secret key."""

from dataclasses import dataclass, field

from interlock.state.base.errors import SetupError
from interlock.state.base.secrets import Vault
from interlock.state.db.pool import Database

_COLUMNS = """SELECT quote_ident(table_name) AS table_name, column_name::text
    FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'
        AND (column_name, data_type) IN (('sealed', 'bytea'), ('caller', 'jsonb'))"""
# How to read and write the secret in each kind of column.
_ACCESS = {
    "sealed": ("sealed", "sealed = %(fresh)s"),
    "caller": (
        "decode(caller ->> 'profile', 'base64')",
        "caller = caller || jsonb_build_object('profile', encode(%(fresh)s, 'base64'))",
    ),
}


@dataclass
class Resealed:
    changed: int = 0
    unreadable: set[str] = field(default_factory=set)


async def reseal(db: Database, vault: Vault) -> Resealed:
    """Safe beside running servers, and safe to interrupt and to repeat."""
    report = Resealed()
    for row in await db.all(_COLUMNS):
        while await _one_pass(db, vault, row["table_name"], row["column_name"], report):
            pass
    return report


async def _one_pass(db: Database, vault: Vault, table: str, column: str, report: Resealed) -> bool:
    """Return whether a row changed meanwhile, and so needs another look."""
    (read, write), missed = _ACCESS[column], False
    query = f"SELECT ctid::text, {read} AS sealed FROM {table} WHERE {read} IS NOT NULL"
    for row in await db.all(query):
        try:
            fresh = vault.resealed(row["sealed"])
        except SetupError as error:
            report.unreadable.add(str(error))
            continue
        if fresh is not None:
            swapped = await db.one(
                f"""UPDATE {table} SET {write}
                WHERE ctid = %(ctid)s::tid AND {read} = %(sealed)s RETURNING 1""",
                fresh=fresh,
                **row,
            )
            report.changed += bool(swapped)
            missed |= not swapped
    return missed
