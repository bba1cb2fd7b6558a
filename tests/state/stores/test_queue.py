"""The queue and the journal, on a database with no worker to race against."""

import asyncio
import uuid

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from interlock.state.base.caller import Caller
from interlock.state.base.errors import UnavailableError
from interlock.state.db.fair_pool import IS_URGENT
from interlock.state.db.journal import Journal, Table
from interlock.state.db.langgraph.run_checkpointer import RunCheckpointer
from interlock.state.db.migrate import migrate
from interlock.state.db.pool import Address, open_database
from interlock.state.db.signals import Signals
from interlock.state.records.runs import Event, RunRequest, Target
from interlock.state.stores.runs import checkpoints, events, queue, threads
from interlock.state.stores.runs.new_runs import (
    start_run_if_simple,
)

TARGET = Target(name="any", assistant_id=uuid.UUID(int=1))


@pytest.fixture
def on_a_database(postgres):
    async def run(test):
        url = postgres.new_database()
        await migrate(url)
        async with open_database(Address(url, url), 2) as db:
            await test(db, (await db.one(queue.REGISTER))["worker_id"])

    return lambda test: asyncio.run(run(test))


async def submit(db, org, thread_id=None, slot=None):
    caller = Caller("requester", org, ())
    thread_id = thread_id or (await threads.create(db, caller, uuid.uuid4())).id
    run_id = slot.run_id if slot else uuid.uuid4()
    return await start_run_if_simple(
        db,
        run_id=run_id,
        thread_id=thread_id,
        caller=caller,
        target=TARGET,
        request=RunRequest(input={}),
        slot=slot,
        most_state=0,
    )


def slot_for(worker, *, idle=True, queues=(queue.DEFAULT,)):
    return queue.WorkerSlot(uuid.uuid4(), worker, idle, queues)


def test_of_simultaneous_runs_on_a_thread_only_the_first_takes_a_slot(on_a_database):
    async def test(db, worker):
        for _ in range(20):
            thread = await threads.create(db, Caller("requester", "a", ()), uuid.uuid4())
            slots = [slot_for(worker) for _ in range(3)]
            made = await asyncio.gather(*(submit(db, "a", thread.id, slot) for slot in slots))
            [taken] = [slot.claim.run for slot in slots if slot.claim]
            assert (taken.job_id, taken.attempt) == (min(run.job_id for run in made), 1)
            assert {run.status for run in made} == {"pending"}
        assert await queue.claim(db, worker, [queue.DEFAULT], 9, "") == []

    on_a_database(test)


def test_a_run_waits_in_the_queue_unless_this_worker_is_the_one_for_it(on_a_database):
    async def test(db, worker):
        async def takes(slot):
            await submit(db, "a", slot=slot)
            return slot.claim is not None

        assert await takes(slot_for(worker, idle=False))
        assert not await takes(slot_for(worker, queues=["graph:another"]))
        assert not await takes(slot_for(worker + 1))  # taken for dead
        other = (await db.one(queue.REGISTER))["worker_id"]
        assert await takes(slot_for(worker))
        assert not await takes(slot_for(worker, idle=False))
        assert len(await queue.claim(db, other, [queue.DEFAULT], 9, "")) == 3

    on_a_database(test)


def test_a_run_in_a_slot_goes_back_on_the_queue_only_once_its_slot_is_given_up(on_a_database):
    async def test(db, worker):
        run = await submit(db, "a", slot=(slot := slot_for(worker)))
        await queue.requeue_orphans(db, worker, [], [slot])
        assert await queue.claim(db, worker, [queue.DEFAULT], 1, "") == []
        await queue.requeue_orphans(db, worker, [], [])
        [claim] = await queue.claim(db, worker, [queue.DEFAULT], 1, "")
        assert (claim.run.id, claim.run.attempt) == (run.id, 2)

    on_a_database(test)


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
            return saver.fenced(run, set(), 10**6, blank=True).aput(
                config, empty_checkpoint(), {}, {}
            )

        puts = asyncio.gather(*map(put, claimed), return_exceptions=True)
        writing = asyncio.create_task(journal.run())  # starts last, so they are one batch
        failed = [isinstance(result, Exception) for result in await puts]
        writing.cancel()
        assert failed == [run is claimed[4] for run in claimed]
        assert failed == [await checkpoints.latest_id(db, run.thread_id) is None for run in claimed]

    on_a_database(test)


def test_a_batch_of_many_megabytes_is_committed_in_parts(on_a_database):
    statement = "INSERT INTO sent SELECT length(data) FROM {rows}"
    table = Table("long", {"data": "bytea"}, statement)

    async def test(db, worker):
        await db.all("CREATE TABLE sent (size int)")
        await submit(db, "a")
        [claim] = await queue.claim(db, worker, [queue.DEFAULT], 1, "")
        journal = Journal(db, Signals())
        sizes = [1, 5_000_000, 2, 9_000_000]
        writes = [journal.write(claim.run.fence, [(table, [(bytes(size),)])]) for size in sizes]
        writing = asyncio.create_task(journal.run())
        await asyncio.gather(*writes)
        writing.cancel()
        commits = await db.all("SELECT sum(size) FROM sent GROUP BY xmin::text::int ORDER BY 1")
        assert [commit["sum"] for commit in commits] == [2, 5_000_001, 9_000_000]

    on_a_database(test)


def test_a_runs_commit_takes_its_own_events_along_and_leaves_others_to_linger(
    on_a_database, monkeypatch
):
    monkeypatch.setattr("interlock.state.db.journal._EVENT_LINGER_SECONDS", 3600)

    async def test(db, worker):
        for _ in range(2):
            await submit(db, "a")
        one, other = (claim.run for claim in await queue.claim(db, worker, [queue.DEFAULT], 2, ""))
        journal = Journal(db, Signals())
        writing = asyncio.create_task(journal.run())
        event = Event(1, "custom", b"1")
        for run in (one, other):
            journal.log(run.fence, events.TABLE, event, event, urgent=False)
        await journal.write(one.fence, [])
        assert await db.all("SELECT run_id FROM events") == [{"run_id": one.id}]
        await journal.write(other.fence, [])
        assert len(await db.all("SELECT run_id FROM events")) == 2
        writing.cancel()

    on_a_database(test)


def test_a_cancelled_save_is_still_flushed_and_cancels_no_other_graphs(on_a_database):
    async def test(db, worker):
        await submit(db, "a")
        [claim] = await queue.claim(db, worker, [queue.DEFAULT], 1, "")
        journal = Journal(db, Signals())
        saver = RunCheckpointer(db, journal, ()).fenced(claim.run, set(), 10**6, blank=True)

        def save(namespace):
            place = {"thread_id": claim.run.thread_id, "checkpoint_ns": namespace}
            return saver.queue_checkpoint({"configurable": place}, empty_checkpoint(), {}, {})

        parent, child = save(""), save("child")
        child.cancel()
        writing = asyncio.create_task(journal.run())
        await saver.flush()
        writing.cancel()
        assert parent.result() is None
        assert await db.all("SELECT count(*) FROM checkpoints") == [{"count": 2}]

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


def test_waiters_for_the_pool_keep_their_order_and_urgent_ones_get_every_second_turn(on_a_database):
    async def test(db, _):
        held = [await db.pool.getconn() for _ in range(2)]
        served = []

        async def ask(name):
            IS_URGENT.set(name.isupper())
            await db.all("SELECT")
            served.append(name)

        asking = [asyncio.create_task(ask(name)) for name in "abxcdEF"]
        await asyncio.sleep(0)
        asking.pop(2).cancel()
        await db.pool.putconn(held.pop())
        await asyncio.gather(*asking)
        assert "".join(served) == "EaFbcd"

        held.append(await db.pool.getconn())
        db.pool.timeout = 0.01  # no connection comes back, as when the database hangs
        with pytest.raises(UnavailableError):
            await db.ping()
        for conn in held:
            await db.pool.putconn(conn)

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
