from contextlib import contextmanager
from pathlib import Path

import psycopg

from interlock.state.db.embedded import embedded_postgres


@contextmanager
def database_of(server):
    """A connection to a server's embedded Postgres, to see what it has stored."""
    with (
        embedded_postgres(Path(server.env["INTERLOCK_DATA_DIR"])) as url,
        psycopg.connect(url, autocommit=True) as conn,
    ):
        yield conn


def everything_stored(conn):
    """Every row of every table as text, with bytea values readable."""
    conn.execute("SET bytea_output = escape")
    tables = conn.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    return {
        table: "\n".join(row for (row,) in conn.execute(f'SELECT t::text FROM "{table}" t'))
        for (table,) in tables
    }


def bytes_of(conn, thread):
    """What a thread's checkpoints, transcript and runs hold, before compression."""
    columns = {
        "checkpoints": "checkpoint::text || metadata::text",
        "checkpoint_blobs": "blob",
        "checkpoint_writes": "blob",
        "messages": "content",
        "runs": "request::text || output::text",
    }
    sizes = (
        f"(SELECT sum(octet_length({column})) FROM {table} WHERE thread_id::text = %(id)s)"
        for table, column in columns.items()
    )
    return conn.execute(f"SELECT {' + '.join(sizes)}", {"id": thread}).fetchone()[0]
