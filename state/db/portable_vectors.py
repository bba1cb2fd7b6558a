"""Keeps the embedded Postgres's pgvector from crashing it.

That build uses AVX-512 without checking for it. On any other x86 processor, the first comparison
of long vectors kills the backend, and the whole database goes into recovery. So there, the two
functions that the store uses are replaced with SQL. Search is exact, and needs no others.
"""

import platform
from pathlib import Path

from interlock.state.db.pool import Database, Transaction

_REPLACEMENTS = (
    """cosine_distance(vector, vector) RETURNS float8 AS $$
        SELECT coalesce(1 - sum(a * b) / nullif(sqrt(sum(a * a) * sum(b * b)), 0), 'NaN')
        FROM unnest($1::real[]::float8[], $2::real[]::float8[]) pair (a, b) $$""",
    *(
        f"""array_to_vector({element}[], integer, boolean) RETURNS vector AS $$
            SELECT vector_in(translate($1::text, '{{}}', '[]')::cstring, 0, $2) $$"""
        for element in ("float8", "real", "integer", "numeric")
    ),
)


def _lacks_avx512() -> bool:
    cpu = Path("/proc/cpuinfo")
    return platform.machine() == "x86_64" and cpu.exists() and "avx512vl" not in cpu.read_text()


async def make_vectors_portable(db: Database) -> None:
    """Replace pgvector's functions with SQL ones, if this processor would crash on them."""

    async def replace(tx: Transaction) -> None:
        await tx.all("SELECT pg_advisory_xact_lock(hashtext('portable vectors')) IS NULL")
        for function in _REPLACEMENTS:
            await tx.all(f"CREATE OR REPLACE FUNCTION {function} LANGUAGE sql IMMUTABLE STRICT")

    if _lacks_avx512():
        await db.transact(replace)
