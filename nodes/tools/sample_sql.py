"""Two built-in tools on a small sample database, for the starter SQL agent.

A model's SQL never goes to Postgres. It runs in SQLite, in memory, on the organisation's copy.
"""

import asyncio
import itertools
import sqlite3
from contextlib import closing
from functools import partial
from typing import Any
from uuid import UUID

from interlock.nodes.run_context import current_run_context
from interlock.nodes.tools.results import ToolResult
from interlock.nodes.tools.tool import Tool
from interlock.state.base.errors import DeclinedError
from interlock.state.base.json_data import as_text
from interlock.state.specs.policy import Action
from interlock.state.stores.agents import samples

_SEED = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, email TEXT, tier TEXT);
CREATE TABLE sales (id INTEGER PRIMARY KEY, customer_id INTEGER, quarter TEXT, amount INTEGER);
CREATE TABLE deals (id INTEGER PRIMARY KEY, customer_id INTEGER, stage TEXT, value INTEGER);
INSERT INTO customers (name, email, tier) VALUES
    ('Example Bakery', 'bakery@example.com', 'basic'),
    ('Example Freight', 'freight@example.com', 'plus'),
    ('Example Clinic', 'clinic@example.com', 'plus');
INSERT INTO sales (customer_id, quarter, amount) VALUES
    (1, 'Q1', 900), (2, 'Q1', 4100), (2, 'Q2', 4300), (3, 'Q2', 2600), (1, 'Q3', 1100),
    (2, 'Q3', 3900), (3, 'Q3', 2800), (1, 'Q4', 1500), (2, 'Q4', 5200), (3, 'Q4', 3300);
INSERT INTO deals (customer_id, stage, value) VALUES
    (1, 'lead', 2000), (2, 'proposal', 12000), (3, 'negotiation', 7000);
"""
_TABLES = (
    "Tables: customers(id, name, email, tier), sales(id, customer_id, quarter, amount), "
    "deals(id, customer_id, stage, value)."
)
_READS = frozenset({sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION})
_WRITES = frozenset({sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE})
_MAX_ROWS = 200
_MAX_PAGES = 256
_MAX_VALUE_BYTES = 2000
_MAX_THOUSANDS_OF_OPERATIONS = 200


def _run_statement(
    image: bytes | None, sql: str, allowed: frozenset[int]
) -> tuple[Any, bytes | None]:
    """Run SQL on a serialised database, or on a new one, with only the `allowed` operations.

    Returns the outcome, and the serialised database if the statement changed it.
    """
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        if image is None:
            db.executescript(_SEED)
        else:
            db.deserialize(image)
        db.executescript(f"PRAGMA max_page_count = {_MAX_PAGES}; PRAGMA temp_store = MEMORY")
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        db.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, 50)
        ticks = itertools.count()
        changes_before = db.total_changes
        db.set_progress_handler(lambda: next(ticks) > _MAX_THOUSANDS_OF_OPERATIONS, 1000)
        db.set_authorizer(
            lambda operation, *_: sqlite3.SQLITE_OK if operation in allowed else sqlite3.SQLITE_DENY
        )
        cursor = db.execute(sql)
        names = [column[0] for column in cursor.description or ()]
        rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchmany(_MAX_ROWS)]
        cursor.close()
        db.set_authorizer(None)
        changed = db.total_changes - changes_before
        outcome = rows if names else {"rows_changed": changed}
        new_image = db.serialize() if changed else None
        return outcome, new_image


async def _run_on_stored_copy(allowed: frozenset[int], action: Action, _: UUID) -> ToolResult:
    """Run a call's SQL on the organisation's copy, and start again if another call changed it."""
    context = current_run_context()
    org = context.run.caller.org
    while True:
        version, image = await samples.read(context.db, org)
        try:
            outcome, new_image = await asyncio.to_thread(
                _run_statement, image, action["args"]["sql"], allowed
            )
        except (sqlite3.Error, MemoryError) as error:
            raise DeclinedError(f"The statement failed: {error}") from None
        if new_image is None or await samples.replace(context.db, org, version, new_image):
            return {"tool_output": as_text(outcome)}


def sample_tools() -> dict[str, Tool]:
    """Return the tools `sample_query` and `sample_execute`, by name."""
    schema = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}
    reads = f"Run one SQLite SELECT on the sample database, for up to {_MAX_ROWS} rows. {_TABLES}"
    writes = f"Run one SQLite INSERT, UPDATE or DELETE on the sample database. {_TABLES}"
    read = partial(_run_on_stored_copy, _READS)
    write = partial(_run_on_stored_copy, _READS | _WRITES)
    tools = [
        Tool("sample_query", reads, schema, read, idempotent=True, read_only=True),
        Tool("sample_execute", writes, schema, write),
    ]
    return {tool.name: tool for tool in tools}
