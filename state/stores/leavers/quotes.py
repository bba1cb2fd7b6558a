"""A user's words in other people's conversations: notes with votes, and messages sent there.

Those conversations stay, so the words are looked for and replaced wherever they were copied to.
"""

import json
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any
from uuid import UUID

from psycopg.types.json import Json

from interlock.state.db.outlines import Encoding
from interlock.state.db.pool import Sql, Transaction
from interlock.state.stores.leavers.own_words import ERASED
from interlock.state.stores.runs import pieces
from interlock.state.stores.runs.threads import BUSY, HAS_PENDING_APPROVAL

SHORTEST_QUOTE = 12
"""A shorter text, such as "no" or "approved", could be anybody's, and is not looked for."""

# A text in JSON. A colon follows it if it is a key.
_JSON_TEXT = re.compile(rb'("(?:[^"\\]++|\\.)*+")(:?)')
_IN_THREADS = "thread_id = ANY(%(threads)s)"
_IN_CHECKPOINTS = "thread_id = ANY(%(threads)s::text[])"
_IN_EXECUTIONS = f"execution_id IN (SELECT id FROM executions WHERE {_IN_THREADS})"
# A table, the condition for its rows that belong to the threads, and its columns with text.
_PLACES = (
    ("threads", "id = ANY(%(threads)s)", ("metadata", "state_values", "interrupts")),
    ("runs", _IN_THREADS, ("request", "output", "error")),
    ("messages", _IN_THREADS, ("content", "data")),
    ("late_messages", _IN_THREADS, ("message",)),
    ("earlier_messages", _IN_THREADS, ("blob",)),
    ("checkpoints", _IN_CHECKPOINTS, ("checkpoint", "metadata")),
    ("checkpoint_blobs", _IN_CHECKPOINTS, ("blob",)),
    ("checkpoint_writes", _IN_CHECKPOINTS, ("blob",)),
    ("executions", _IN_THREADS, ("request", "given", "item", "output", "error", "verdict")),
    ("steps", _IN_EXECUTIONS, ("item", "progress", "result")),
    ("step_history", _IN_EXECUTIONS, ("step",)),
    ("effects", f"{_IN_THREADS} AND org IS NULL", ("result",)),  # replayed results, not actions
    ("deliveries", "id = ANY(%(threads)s)", ("error",)),
    (
        "artifact_versions",
        f"artifact_id IN (SELECT id FROM artifacts WHERE {_IN_THREADS})",
        ("content", "request"),
    ),
)
# These hold words in pieces, or retold, where no search would find them.
_DISCARDS = (
    f"DELETE FROM events WHERE run_id IN (SELECT id FROM runs WHERE {_IN_THREADS})",
    f"DELETE FROM trace_entries WHERE run_id IN (SELECT id FROM runs WHERE {_IN_THREADS})",
    f"DELETE FROM trace_pieces WHERE {_IN_THREADS}",
    f"DELETE FROM rehearsal_items WHERE task_id IN (SELECT id FROM runs WHERE {_IN_THREADS})",
    f"DELETE FROM summaries WHERE {_IN_THREADS}",
    f"UPDATE chat_marks SET quotes = '{{}}' WHERE {_IN_THREADS}",
)
# The user's messages outside workspaces, and the answers to them.
_OWN_MESSAGES = """thread_id = %(thread)s AND task_id IN (
    SELECT task_id FROM messages WHERE thread_id = %(thread)s AND workspace_id IS NULL
        AND kind = 'question' AND sender = %(user)s
)"""
_OWN_RUNS = "thread_id = %(thread)s AND caller ->> 'id' = %(user)s"


async def threads_quoting(sql: Sql, org: str, user: str) -> list[UUID]:
    """Return other people's threads in which the user has voted with words, or has written."""
    rows = await sql.all(
        """SELECT id FROM threads t WHERE org = %(org)s AND owner <> %(user)s AND (
            id IN (
                SELECT a.thread_id FROM approvals a JOIN decisions d ON d.approval_id = a.id
                WHERE a.org = %(org)s AND decided_by = %(user)s
                    AND (d.message IS NOT NULL OR d.args::text <> 'null')
            ) OR workspace_id IS NULL AND (
                EXISTS (SELECT FROM runs WHERE thread_id = t.id AND caller ->> 'id' = %(user)s)
                OR EXISTS (SELECT FROM messages WHERE thread_id = t.id AND sender = %(user)s)
            )
        )""",
        org=org,
        user=user,
    )
    return [row["id"] for row in rows]


async def erase(tx: Transaction, thread_id: UUID, user: str) -> bool:
    """Replace the user's words in a thread, and in the threads that share its work.

    Return False, having changed nothing, if a task there has not ended: it would go on to act on
    text that nobody wrote.
    """
    texts = await _texts(tx, thread_id, user)
    if not texts:
        return True
    family = await _lock_family(tx, thread_id)
    is_open = f"""SELECT 1 FROM threads t WHERE id = ANY(%(threads)s)
        AND ({BUSY} OR {HAS_PENDING_APPROVAL} OR held_by IS NOT NULL) LIMIT 1"""
    if await tx.one(is_open, threads=family):
        return False
    quotes = _spellings(texts)
    for table, where, columns in _PLACES:
        for column in columns:
            await _replace_in_column(tx, table, column, where, family, quotes)
    for statement in _DISCARDS:
        await tx.all(statement, threads=family)
    for member in family:
        await pieces.rewrite(tx, member, partial(_piece_without, quotes))
    for statement in (
        f"UPDATE messages SET content = '{ERASED}' WHERE {_OWN_MESSAGES}",
        "DELETE FROM attachments WHERE thread_id = %(thread)s AND sender = %(user)s",
        f"""UPDATE runs SET caller = caller || '{{"profile": null}}' WHERE {_OWN_RUNS}""",
    ):
        await tx.all(statement, thread=thread_id, user=user)
    return True


async def _texts(sql: Sql, thread_id: UUID, user: str) -> set[str]:
    """Return what the user has written in a thread, and has not had erased yet.

    An edit of an action's arguments is left out: that is what someone else's action then sent.
    """
    rows = await sql.all(
        f"""SELECT content AS text, NULL::json AS data FROM messages WHERE {_OWN_MESSAGES}
        UNION ALL SELECT NULL, request -> 'input' FROM runs WHERE {_OWN_RUNS}
        UNION ALL SELECT d.message, CASE WHEN d.type <> 'edit' OR a.kind <> 'action' THEN d.args END
        FROM decisions d JOIN approvals a ON a.id = d.approval_id
        WHERE a.thread_id = %(thread)s AND decided_by = %(user)s""",
        thread=thread_id,
        user=user,
    )
    texts = {row["text"] for row in rows if row["text"]}
    for row in rows:
        texts.update(text for text in _strings_in(row["data"]) if len(text) >= SHORTEST_QUOTE)
    return texts - {ERASED}


def _strings_in(value: Any) -> Iterator[str]:
    """Yield the texts in a JSON value, apart from ids."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key != "id" and not key.endswith("_id"):
                yield from _strings_in(item)


def _spellings(texts: Collection[str]) -> list[str]:
    """Return the texts to look for, also as JSON inside a text spells them, longest first."""
    long_enough = {text.strip() for text in texts if len(text.strip()) >= SHORTEST_QUOTE}
    escaped = {
        json.dumps(text, ensure_ascii=ensure_ascii)[1:-1]
        for text in long_enough
        for ensure_ascii in (False, True)
    }
    return sorted(long_enough | escaped, key=len, reverse=True)


async def _lock_family(tx: Transaction, thread_id: UUID) -> list[UUID]:
    """Lock and return a thread with the others of its workflow or its workspace's conversation."""
    rows = await tx.all(
        """WITH outermost AS (
            SELECT lineage[1] AS id FROM executions WHERE thread_id = %(id)s
                OR id = (SELECT part_of FROM threads WHERE id = %(id)s)
        ), nested AS (
            SELECT id, thread_id FROM executions WHERE lineage[1] IN (SELECT id FROM outermost)
        ), conversation AS (
            SELECT conversation_id AS id FROM deliveries WHERE id = %(id)s
        )
        SELECT id FROM threads WHERE id IN (
            SELECT %(id)s::uuid
            UNION SELECT thread_id FROM nested
            UNION SELECT thread_id FROM step_tasks WHERE execution_id IN (SELECT id FROM nested)
            UNION SELECT id FROM conversation
            UNION SELECT id FROM deliveries WHERE conversation_id = (SELECT id FROM conversation)
        ) ORDER BY id FOR NO KEY UPDATE""",
        id=thread_id,
    )
    return [row["id"] for row in rows]


async def _replace_in_column(
    tx: Transaction, table: str, column: str, where: str, threads: list[UUID], quotes: list[str]
) -> None:
    """Replace the quotes in one column of the threads' rows."""
    rows = await tx.all(
        f"""SELECT ctid::text, {column} AS value, pg_typeof({column})::text AS type
        FROM {table} WHERE {where} FOR NO KEY UPDATE""",
        threads=threads,
    )
    for row in rows:
        cleaned = _without(quotes, row["value"])
        if cleaned != row["value"]:
            await tx.all(
                f"""UPDATE {table} SET {column} = %(value)s::{row["type"]}
                WHERE ctid = %(ctid)s::tid""",
                value=Json(cleaned) if row["type"].startswith("json") else cleaned,
                ctid=row["ctid"],
            )


def _piece_without(quotes: list[str], piece: bytes, encoding: Encoding) -> bytes:
    """Return a piece of a long value with each of the quotes replaced."""
    if encoding == "msgpack":
        return bytes(_without(quotes, piece))

    def replaced(found: re.Match[bytes]) -> bytes:
        text = json.loads(found[1])
        cleaned = text if found[2] else _without(quotes, text)
        return found[0] if cleaned == text else json.dumps(cleaned, ensure_ascii=False).encode()

    return _JSON_TEXT.sub(replaced, piece)


def _without(quotes: list[str], value: Any) -> Any:
    """Return a text, a JSON value or a serialised state with each of the quotes replaced."""
    match value:
        case str():
            for quote in quotes:
                value = value.replace(quote, ERASED)
        case bytes():
            # A serialised text is preceded by its length, so what replaces it is padded to that.
            for encoded in map(str.encode, quotes):
                value = value.replace(encoded, ERASED.encode().ljust(len(encoded)))
        case list():
            value = [_without(quotes, item) for item in value]
        case dict():
            value = {key: _without(quotes, item) for key, item in value.items()}
    return value
