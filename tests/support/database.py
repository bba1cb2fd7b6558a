from contextlib import contextmanager
from pathlib import Path

import psycopg

from interlock.state.db.embedded import embedded_postgres
from support.waiting import eventually


@contextmanager
def database_of(server):
    """A connection to a server's embedded Postgres, to see what it has stored."""
    with (
        embedded_postgres(Path(server.env["INTERLOCK_DATA_DIR"])) as url,
        psycopg.connect(url, autocommit=True) as conn,
    ):
        yield conn


@contextmanager
def statements_during(server):
    """A list that, after the block, holds what the server's Postgres ran in it."""
    [log] = Path(server.env["INTERLOCK_DATA_DIR"]).rglob("server.log")
    statements = []
    with database_of(server) as conn:
        conn.execute("ALTER SYSTEM SET log_statement = 'all'")
        conn.execute("SELECT pg_reload_conf()")
        eventually(lambda: conn.execute("SHOW log_statement").fetchone() == ("all",))
        start = log.stat().st_size
        try:
            yield statements
        finally:
            conn.execute("ALTER SYSTEM RESET log_statement")
            conn.execute("SELECT pg_reload_conf()")
    statements += log.read_bytes()[start:].decode(errors="replace").split("LOG:")


def everything_stored(conn):
    """Every row of every table as text, with bytea values readable."""
    conn.execute("SET bytea_output = escape")
    tables = conn.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    return {
        table: "\n".join(row for (row,) in conn.execute(f'SELECT t::text FROM "{table}" t'))
        for (table,) in tables
    }


def bytes_of(conn, thread):
    """What a thread's checkpoints, messages and runs hold, before compression."""
    columns = {
        "checkpoints": "checkpoint::text || metadata::text",
        "checkpoint_blobs": "blob",
        "checkpoint_writes": "blob",
        "messages": "content",
        "earlier_messages": "blob",
        "summaries": "text",
        "runs": "request::text || output::text",
    }
    sizes = (
        f"(SELECT coalesce(sum(octet_length({column})), 0) FROM {table}"
        " WHERE thread_id::text = %(id)s)"
        for table, column in columns.items()
    )
    return conn.execute(f"SELECT {' + '.join(sizes)}", {"id": thread}).fetchone()[0]
