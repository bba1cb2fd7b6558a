"""Memories: items in LangGraph's store, under a namespace that `/store` cannot reach.

They are read with our own SQL, because the store's search needs one embedding model that is
fixed in advance, has no full text, and knows nothing of importance or age.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from psycopg.types.json import Jsonb

from interlock.state.base.errors import InvalidError
from interlock.state.base.words import STEMMER, split_for_search
from interlock.state.db.pool import Row, Sql, Transaction
from interlock.state.specs.memory import Kind, Memory, Note, Owner

MAX_PER_OWNER = 2000
_HALF_LIFE_DAYS = 90
_NEAR = 0.25  # the cosine from which two texts are about the same thing

_ITEMS = "memories m JOIN store s USING (prefix, key)"
_LIVE = "(s.expires_at IS NULL OR s.expires_at > now())"
_COLUMNS = "m.id, m.prefix, m.key, m.told_by, s.value, s.updated_at, s.expires_at"
# A text's words, from the parameters that `_words_of` gives.
_WORDS = f"(strip(to_tsvector('{STEMMER}', %(to_stem)s)) || array_to_tsvector(%(terms)s::text[]))"
_LEXEMES = f"tsvector_to_array({_WORDS})"


@dataclass(frozen=True)
class Embedding:
    """The embedding of a text, with the name of the model that made it."""

    embedder: str
    vector: bytes
    is_multilingual: bool = False
    """Whether it is from the second of the two default models, which has a column of its own."""


class StoredVectors(NamedTuple):
    """The vectors that a memory has."""

    usual: bytes | None
    multilingual: bytes | None


@dataclass(frozen=True)
class Query:
    """The conditions of an agent's search of its memories."""

    text: str = ""
    key: str | None = None
    kind: Kind | None = None
    where: dict[str, Any] | None = None
    """What a record's `data` must contain."""
    without: Sequence[str] = ()
    """Keys to leave out."""
    loose: bool = False
    """Give `context` memories the first half of the results, and fill up with unmatched facts."""


@dataclass(frozen=True)
class MemorySet:
    """A set of memories to list or erase: those that a user has told, or those of an owner."""

    org: str
    told_by: str | None = None
    owner: Owner | None = None


def _memory_from_row(row: Row) -> Memory:
    """Build a memory from its columns and the fields of its stored value."""
    return Memory(**row | row["value"])


def _words_of(text: str) -> dict[str, Any]:
    """Return the parameters of `_WORDS` for a text."""
    return split_for_search(text)._asdict()


def _vector_columns(embedding: Embedding | None) -> dict[str, Any]:
    """Return the parameters that store an embedding: `embedder`, `embedding`, `multilingual`."""
    columns = dict.fromkeys(["embedder", "embedding", "multilingual"])
    if embedding is None:
        return columns
    if embedding.is_multilingual:
        return columns | {"multilingual": embedding.vector}
    return columns | {"embedder": embedding.embedder, "embedding": embedding.vector}


async def put(
    tx: Transaction,
    owner: Owner,
    note: Note,
    embedding: Embedding | None,
    *,
    told_by: str,
    agent: str | None,
    keep_days: float,
    thread_id: UUID | None = None,
) -> Memory:
    """Create or replace the owner's memory with the note's key, and return it.

    It lasts `keep_days` times its importance, or for ever if that is 1. Beyond MAX_PER_OWNER, the
    memories that would expire first are deleted.
    """
    value = note.model_dump(exclude={"key"}) | {
        "scope": owner.scope,
        "owner": owner.name,
        "agent": agent,
    }
    minutes = None if note.importance == 1 else max(1, round(keep_days * 1440 * note.importance))
    # `s` writes the store's item, `m` its row for searching, and `weakest` enforces the limit.
    [row] = await tx.all(
        f"""WITH s AS (
            INSERT INTO store (prefix, key, value, ttl_minutes, expires_at)
            VALUES (%(prefix)s, %(key)s, %(value)s, %(minutes)s::int,
                now() + %(minutes)s::int * interval '1 minute')
            ON CONFLICT (prefix, key) DO UPDATE SET value = excluded.value, updated_at = now(),
                ttl_minutes = excluded.ttl_minutes, expires_at = excluded.expires_at
            RETURNING *
        ), m AS (
            INSERT INTO memories (prefix, key, org, told_by, thread_id, words, embedder, embedding,
                multilingual_embedding)
            SELECT prefix, key, %(org)s, %(told_by)s, %(thread_id)s::uuid, {_WORDS},
                %(embedder)s::text, %(embedding)s::bytea, %(multilingual)s::bytea
            FROM s
            ON CONFLICT (prefix, key) DO UPDATE SET told_by = excluded.told_by,
                thread_id = excluded.thread_id, words = excluded.words, has_outdated_words = false,
                embedder = excluded.embedder, embedding = excluded.embedding,
                multilingual_embedding = excluded.multilingual_embedding
            RETURNING *
        ), weakest AS (
            DELETE FROM store WHERE prefix = %(prefix)s AND expires_at IS NOT NULL AND key IN (
                SELECT key FROM store WHERE prefix = %(prefix)s AND key <> %(key)s
                ORDER BY expires_at DESC NULLS FIRST OFFSET {MAX_PER_OWNER - 1}
            )
        )
        SELECT {_COLUMNS}, (
            SELECT count(*) FROM store
            WHERE prefix = %(prefix)s AND key <> %(key)s AND expires_at IS NULL
        ) AS permanent FROM m, s""",
        prefix=owner.prefix,
        key=note.key,
        value=Jsonb(value),
        minutes=minutes,
        org=owner.org,
        told_by=told_by,
        thread_id=thread_id,
        **_words_of(f"{note.key} {note.content}"),
        **_vector_columns(embedding),
    )
    if minutes is None and row["permanent"] >= MAX_PER_OWNER:
        cause = f"the {owner.scope} has {MAX_PER_OWNER} memories that never expire; erase some"
        raise InvalidError("importance", cause)
    return _memory_from_row(row)


async def search(
    sql: Sql, owners: Sequence[Owner], query: Query, cosines: Mapping[int, float], limit: int
) -> list[Memory]:
    """Return the owners' best memories for a query, and extend the life of those that match.

    The rank is relevance, raised by importance that fades with age. `cosines` holds each memory's
    similarity to the query, by id.
    """
    prefixes = [owner.prefix for owner in owners]
    await _update_words(sql, "m.prefix = ANY(%(prefixes)s)", {"prefixes": prefixes})
    # `stems` holds the query's word stems, and `shared` is the fraction of them that a memory has.
    # `strength` is its faded importance, and `place` its rank by importance within its kind.
    # `stands` marks the `context` memories that a loose query returns whether or not they match.
    # OFFSET 0 keeps the subquery from being inlined, so the text is stemmed once and not per row.
    # '0.99 minute' spares the write until a hundredth of a memory's life has passed.
    rows = await sql.all(
        f"""WITH scored AS MATERIALIZED (
            SELECT {_COLUMNS}, (%(cosines)s::jsonb -> m.id::text)::float8 AS cosine,
                (length(words) - length(ts_delete(words, stems)))::float8
                    / greatest(cardinality(stems), 1) AS shared,
                (value ->> 'importance')::float8 * 0.5 ^ (
                    date_part('epoch', now() - updated_at) / 86400 / {_HALF_LIFE_DAYS}
                ) AS strength,
                value ->> 'kind' AS kind, row_number() OVER (
                    PARTITION BY value -> 'kind' ORDER BY value -> 'importance' DESC, id DESC
                ) AS place
            FROM {_ITEMS}, (SELECT {_LEXEMES} AS stems OFFSET 0) question
            WHERE prefix = ANY(%(prefixes)s) AND {_LIVE} AND key <> ALL(%(without)s::text[])
                AND key = coalesce(%(key)s, key) AND value @> %(shape)s
        ), best AS (
            SELECT * FROM scored, LATERAL (
                SELECT %(text)s = '' OR shared > 0 OR coalesce(cosine, 0) >= {_NEAR} AS matches,
                    %(loose)s AND kind = 'context' AND place <= (%(limit)s + 1) / 2 AS stands,
                    (0.05 + greatest(coalesce(cosine + 0.3 * shared, shared), 0))
                        * (1 + strength) AS score
            ) rank
            WHERE matches OR %(loose)s AND kind IN ('context', 'fact')
            ORDER BY stands DESC, matches DESC, score DESC, id DESC LIMIT %(limit)s
        ), renewed AS (
            UPDATE store s SET expires_at = now() + ttl_minutes * interval '1 minute' FROM best
            WHERE (s.prefix, s.key) = (best.prefix, best.key) AND (matches OR stands)
                AND s.expires_at < now() + ttl_minutes * interval '0.99 minute'
        )
        SELECT * FROM best ORDER BY stands DESC, matches DESC, score DESC, id DESC""",
        prefixes=prefixes,
        text=query.text,
        key=query.key,
        shape=_value_pattern(query.kind, query.where),
        without=list(query.without),
        loose=query.loose,
        cosines=Jsonb(cosines),
        limit=limit,
        **_words_of(query.text),
    )
    return [_memory_from_row(row) for row in rows]


async def _update_words(sql: Sql, where: str, params: dict[str, Any]) -> None:
    """Split again the texts of the memories in `where` that a migration has marked as outdated."""
    rows = await sql.all(
        f"SELECT {_COLUMNS} FROM {_ITEMS} WHERE {where} AND has_outdated_words", **params
    )
    for memory in map(_memory_from_row, rows):
        await sql.all(
            f"""UPDATE memories SET words = {_WORDS}, has_outdated_words = false
            WHERE id = %(id)s AND has_outdated_words""",
            id=memory.id,
            **_words_of(f"{memory.key} {memory.content}"),
        )


def _value_pattern(kind: Kind | None, data: dict[str, Any] | None = None) -> Jsonb:
    """Return the JSON that a memory's value must contain to have this kind and data."""
    return Jsonb({name: part for name, part in (("kind", kind), ("data", data)) if part})


async def vectors(sql: Sql, owners: Sequence[Owner], embedder: str) -> dict[int, StoredVectors]:
    """Return the vectors of the owners' memories by id, newest first.

    A memory that was saved without this embedding model has no usual vector.
    """
    rows = await sql.all(
        """SELECT id, CASE WHEN embedder = %(embedder)s THEN embedding END AS usual,
            multilingual_embedding
        FROM memories WHERE prefix = ANY(%(prefixes)s) ORDER BY id DESC""",
        prefixes=[owner.prefix for owner in owners],
        embedder=embedder,
    )
    return {row["id"]: StoredVectors(row["usual"], row["multilingual_embedding"]) for row in rows}


async def by_ids(sql: Sql, ids: Sequence[int]) -> list[Memory]:
    """Return the memories that have these ids, in no particular order."""
    rows = await sql.all(f"SELECT {_COLUMNS} FROM {_ITEMS} WHERE id = ANY(%(ids)s)", ids=list(ids))
    return [_memory_from_row(row) for row in rows]


async def set_embedding(sql: Sql, memory: Memory, embedding: Embedding) -> None:
    """Store a memory's embedding, unless it has one from the same model already."""
    if embedding.is_multilingual:
        query = """UPDATE memories SET multilingual_embedding = %(vector)s
            WHERE id = %(id)s AND multilingual_embedding IS NULL"""
    else:
        query = """UPDATE memories SET embedder = %(embedder)s, embedding = %(vector)s
            WHERE id = %(id)s AND embedder IS DISTINCT FROM %(embedder)s"""
    await sql.all(query, id=memory.id, embedder=embedding.embedder, vector=embedding.vector)


async def forget(sql: Sql, owners: Sequence[Owner], key: str) -> int:
    """Delete the owners' memories that have this key, and return how many there were."""
    query = "DELETE FROM store WHERE prefix = ANY(%(prefixes)s) AND key = %(key)s RETURNING 1"
    return len(await sql.all(query, prefixes=[owner.prefix for owner in owners], key=key))


def _where(memory_set: MemorySet) -> tuple[str, dict[str, Any]]:
    """Return the SQL condition for a set of memories, and its parameters."""
    if memory_set.owner:
        return "m.prefix = %(prefix)s", {"prefix": memory_set.owner.prefix}
    return "m.org = %(org)s AND m.told_by = %(user)s", {
        "org": memory_set.org,
        "user": memory_set.told_by,
    }


async def list_newest(
    sql: Sql, memory_set: MemorySet, *, text: str, kind: Kind | None, before: int | None, limit: int
) -> list[Memory]:
    """Return a page of the memories that have all the words of `text`, newest first."""
    where, params = _where(memory_set)
    if text:
        await _update_words(sql, where, params)
    # Without `before`, `id < id + 1` lets every row through.
    rows = await sql.all(
        f"""SELECT {_COLUMNS} FROM {_ITEMS}
        WHERE {where} AND {_LIVE} AND value @> %(shape)s AND id < coalesce(%(before)s::int8, id + 1)
            AND tsvector_to_array(words) @> {_LEXEMES}
        ORDER BY id DESC LIMIT %(limit)s""",
        shape=_value_pattern(kind),
        before=before,
        limit=limit,
        **_words_of(text),
        **params,
    )
    return [_memory_from_row(row) for row in rows]


async def erase(sql: Sql, memory_set: MemorySet, only: int | None) -> int:
    """Delete a set of memories, or `only` the one of them with that id, and return how many."""
    where, params = _where(memory_set)
    # A trigger deletes each memory's item from the store.
    query = (
        f"DELETE FROM memories m WHERE {where} AND id = coalesce(%(only)s::int8, id) RETURNING 1"
    )
    return len(await sql.all(query, only=only, **params))
