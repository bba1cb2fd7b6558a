"""The queue and the journal, on a database with no worker to race against."""

import asyncio
import uuid

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from interlock.state.caller import Caller
from interlock.state.db.checkpointer import RunCheckpointer
from interlock.state.db.journal import Journal
from interlock.state.db.migrate import migrate
from interlock.state.db.pool import Address, open_database
from interlock.state.db.signals import Signals
from interlock.state.runs import RunRequest, Target
from interlock.state.stores import checkpoints, queue, runs, threads

TARGET = Target(name="any", assistant_id=uuid.UUID(int=1))


@pytest.fixture
def on_a_database(postgres):
    async def run(test):
        url = postgres.new_database()
        await migrate(url)
        async with open_database(Address(url, url), 2) as db:
            await test(db, (await db.one(queue.REGISTER))["worker_id"])

    return lambda test: asyncio.run(run(test))


async def submit(db, org, thread_id=None):
    caller = Caller("requester", org, ())
    thread_id = thread_id or (await threads.create(db, caller, uuid.uuid4())).id
    return await runs.append(db, uuid.uuid4(), thread_id, caller, TARGET, RunRequest(input={}))


def test_one_bad_checkpoint_does_not_fail_its_batch(on_a_database):
    async def test(db, worker):
        for _ in range(9):
            await submit(db, "a")
        claimed = [claim.run for claim in await queue.claim(db, worker, [queue.DEFAULT], 9, "")]
        journal = Journal(db, Signals())
        saver = RunCheckpointer(db, journal, ())

        def put(run):
            namespace = "Postgres refuses \0" if run is claimed[4] else ""
            config = {"configurable": {"thread_id": run.thread_id, "checkpoint_ns": namespace}}
            return saver.fenced(run.fence, blank=True).aput(config, empty_checkpoint(), {}, {})

        puts = asyncio.gather(*map(put, claimed), return_exceptions=True)
        writing = asyncio.create_task(journal.run())  # starts last, so they are one batch
        failed = [isinstance(result, Exception) for result in await puts]
        writing.cancel()
        assert failed == [run is claimed[4] for run in claimed]
        assert failed == [await checkpoints.head(db, run.thread_id) is None for run in claimed]

    on_a_database(test)


def test_organisations_take_turns_and_a_threads_runs_keep_their_order(on_a_database):
    async def test(db, worker):
        backlog = [await submit(db, "busy") for _ in range(20)]
        await submit(db, "busy", backlog[0].thread_id)
        few = [await submit(db, "quiet") for _ in range(2)]
        order, last = [], ""
        while claims := await queue.claim(db, worker, [queue.DEFAULT], 3, last):
            order += [claim.run.id for claim in claims]
            last = claims[-1].run.caller.org
        assert order == [run.id for run in (backlog[0], few[0], backlog[1], few[1], *backlog[2:])]

    on_a_database(test)


def test_future_timers_and_a_backlog_do_not_add_to_the_cost_of_a_claim(on_a_database):
    """Counted in pages read, which the machine's load does not change."""

    async def test(db, worker):
        async def pages():
            await submit(db, "a")
            claim = f"SELECT claim_jobs('{{default}}', {worker}, 2, '')"
            [row] = await db.all(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {claim}")
            return row["QUERY PLAN"][0]["Plan"]["Shared Hit Blocks"]

        few = min([await pages() for _ in range(6)])
        for lock, at in (("NULL", "now() + interval '1 day'"), ("gen_random_uuid()", "NULL")):
            await db.all(
                f"""INSERT INTO procrastinate_jobs (queue_name, task_name, lock, scheduled_at, args)
                SELECT 'default', 'filler', {lock}, {at}, '{{"org": "b"}}'
                FROM generate_series(1, 10000)"""
            )
            assert min([await pages() for _ in range(3)]) < 3 * few

    on_a_database(test)


def test_a_cancel_that_arrives_with_a_connection_is_not_lost(on_a_database):
    """A worker that lost one would never stop."""

    async def test(db, _):
        held = [await db.pool.getconn() for _ in range(2)]
        for turns in range(6):
            query = asyncio.create_task(db.all("SELECT pg_sleep(0.01)"))
            await asyncio.sleep(0.01)
            await db.pool.putconn(held.pop())
            for _ in range(turns):
                await asyncio.sleep(0)
            query.cancel()
            await asyncio.wait([query])
            assert query.cancelled()
            held.append(await db.pool.getconn())
        for conn in held:
            await db.pool.putconn(conn)

    on_a_database(test)
