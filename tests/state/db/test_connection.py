"""Our own way of running statements gives psycopg's results, and keeps its prepared ones sound."""

import asyncio
import random
from datetime import UTC, datetime
from uuid import uuid4

import psutil
import psycopg
import pytest
import uvloop
from psycopg.types.json import Jsonb
from support.pauses import pauses_in
from support.waiting import eventually

from interlock.state.db.pool import Address, connect, open_database

PREPARED = "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE %(start)s || '%%'"


@pytest.fixture
def on_a_connection(postgres):
    async def run(test):
        url = postgres.new_database()
        async with open_database(Address(url, url), 2) as db, db.pool.connection() as conn:
            await test(conn)

    return lambda test: asyncio.run(run(test))


def test_values_of_changing_types_come_back_as_from_a_cursor(on_a_connection):
    values = [1, 2**40, 1.5, True, "100% 'a' $1 %(b)s", "", b"\x00", uuid4(), ["é", None], [7]]
    values += [datetime.now(UTC), Jsonb({"a": [1]}), None]
    query = "SELECT %(a)s AS a, '%%(b)s' AS text, %(b)s AS b, %(a)s AS again"
    rng = random.Random(1)

    async def test(conn):
        for _ in range(300):
            params = {"a": rng.choice(values), "b": rng.choice(values), "unused": object()}
            cursor = await conn.execute(query, params, binary=True)
            assert await conn.rows(query, params) == await cursor.fetchall()

    on_a_connection(test)


def test_others_get_a_turn_between_slow_rows(on_a_connection):
    query = "SELECT n FROM generate_series(1, 5) n"

    async def test(conn):
        cursor = await conn.execute(query)
        for read in (conn.rows(query, {}), cursor.fetchall()):
            assert await pauses_in(read) == ([{"n": n} for n in range(1, 6)], 5)

    on_a_connection(test)


def test_prepared_statements_outlast_a_rollback_and_are_bounded(on_a_connection):
    async def test(conn):
        async with conn.transaction(force_rollback=True):
            for _ in range(2):
                await conn.rows("SELECT 'kept'", {})
        assert await conn.rows(PREPARED, {"start": "SELECT 'kept'"}) == [{"count": 1}]

        for number in [*range(250), *range(250), *range(250)]:
            assert await conn.rows(f"SELECT {number} AS n", {}) == [{"n": number}]
        assert (await conn.rows(PREPARED, {"start": ""}))[0]["count"] <= 200

    on_a_connection(test)


def test_a_statement_that_a_migration_has_outdated_fails_only_once(on_a_connection):
    async def test(conn):
        await conn.execute("CREATE TABLE things AS SELECT 1 AS a")
        for _ in range(2):
            await conn.rows("TABLE things", {})
        await conn.execute("ALTER TABLE things ADD b int")
        with pytest.raises(psycopg.errors.FeatureNotSupported):
            await conn.rows("TABLE things", {})
        for _ in range(3):
            assert await conn.rows("TABLE things", {}) == [{"a": 1, "b": None}]

    on_a_connection(test)


def test_a_cancel_ends_the_statement_in_postgres_and_leaves_the_connection_usable(on_a_connection):
    async def test(conn):
        await conn.rows("SELECT 1", {})
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await conn.rows("SELECT pg_sleep(600)", {})
        assert asyncio.current_task().cancelling() == 0
        assert await conn.rows("SELECT 2 AS n", {}) == [{"n": 2}]

    on_a_connection(test)


def test_a_statement_and_an_answer_longer_than_the_sockets_buffers_arrive_whole(on_a_connection):
    data = random.Random(1).randbytes(5_000_000)

    async def test(conn):
        for sent in (b"", data, b"", data):
            assert await conn.rows("SELECT %(data)b AS data", {"data": sent}) == [{"data": sent}]

    on_a_connection(test)


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_socket_that_postgres_has_closed_is_no_longer_watched(postgres, is_busy):
    async def test():
        url = postgres.new_database()
        async with await connect(url) as conn, await connect(url) as other:
            socket = conn.pgconn.socket
            [own] = await conn.rows("SELECT pg_backend_pid() AS pid", {})
            ending = other.rows("SELECT pg_terminate_backend(%(pid)s::int, 30000)", own)
            if not is_busy:
                await ending
            sleeping = asyncio.create_task(conn.rows("SELECT pg_sleep(600)", {}))
            if is_busy:
                await ending
            with pytest.raises(psycopg.OperationalError):
                await sleeping
            assert not asyncio.get_running_loop().remove_reader(socket)

    asyncio.run(test())


def test_a_statement_fails_if_its_session_ends_without_reading_it(postgres):
    """That resets the socket, and uvloop reports a reset only once."""

    async def test():
        async with await connect(postgres.url) as conn:
            [own] = await conn.rows("SELECT pg_backend_pid() AS pid", {})
            session = psutil.Process(own["pid"])
            eventually(lambda: session.status() == psutil.STATUS_SLEEPING)
            session.suspend()
            eventually(lambda: session.status() == psutil.STATUS_STOPPED)
            asking = asyncio.create_task(conn.rows("SELECT 1", {}))
            await asyncio.sleep(0)
            session.terminate()
            session.resume()
            session.wait(30)  # so the loop finds its last words and the reset together
            await asyncio.wait([asking], timeout=20)
            assert isinstance(asking.exception(), psycopg.OperationalError)

    uvloop.run(test())


def test_a_statement_is_answered_though_the_loop_has_ceased_to_watch_its_socket(on_a_connection):
    async def test(conn):
        await conn.rows("SELECT 1", {})
        asyncio.get_running_loop().remove_reader(conn.pgconn.socket)  # as uvloop does at a reset
        async with asyncio.timeout(20):
            assert await conn.rows("SELECT 2 AS n", {}) == [{"n": 2}]

    on_a_connection(test)
