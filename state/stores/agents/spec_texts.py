"""What the database does for the texts of specs: it stems them, and keeps their embeddings."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence

from interlock.state.base.words import STEMMER, split_for_search
from interlock.state.db.pool import Sql


async def count_stems(sql: Sql, texts: Sequence[str]) -> list[dict[str, int]]:
    """Return, for each text, how often each word stem or other search term occurs in it."""
    split_texts = await asyncio.to_thread(list, map(split_for_search, texts))
    rows = await sql.all(
        f"""SELECT (
            SELECT json_object_agg(lexeme, cardinality(positions))
            FROM unnest(to_tsvector('{STEMMER}', text))
        ) AS counts FROM unnest(%(texts)s::text[]) WITH ORDINALITY AS input (text, n) ORDER BY n""",
        texts=[split.to_stem for split in split_texts],
    )
    return [
        (row["counts"] or {}) | Counter(split.terms)
        for row, split in zip(rows, split_texts, strict=True)
    ]


async def vectors(
    sql: Sql, org: str, embedder: str, digests: Sequence[bytes]
) -> dict[bytes, bytes]:
    """Return the stored embeddings of the texts with these digests, by digest."""
    rows = await sql.all(
        """SELECT digest, embedding FROM spec_vectors
        WHERE org = %(org)s AND embedder = %(embedder)s AND digest = ANY(%(digests)s)""",
        org=org,
        embedder=embedder,
        digests=list(digests),
    )
    return {row["digest"]: row["embedding"] for row in rows}


async def save_vectors(
    sql: Sql, org: str, embedder: str, embeddings: Mapping[bytes, bytes]
) -> None:
    """Store embeddings by their texts' digests. Those that are stored already stay."""
    await sql.all(
        """INSERT INTO spec_vectors (org, embedder, digest, embedding)
        SELECT %(org)s, %(embedder)s, * FROM unnest(%(digests)s::bytea[], %(embeddings)s::bytea[])
        ON CONFLICT DO NOTHING""",
        org=org,
        embedder=embedder,
        digests=list(embeddings),
        embeddings=list(embeddings.values()),
    )
