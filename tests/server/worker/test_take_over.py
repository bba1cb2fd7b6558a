"""Workers that die, freeze, take their time, or are asked to stop."""

import time
from contextlib import suppress

import httpx2
from support.api import data_of, ok
from support.cluster import freeze, kill, thaw
from support.database import everything_stored
from support.ledger import asked
from support.waiting import eventually


def test_a_killed_workers_run_goes_on_and_its_client_misses_nothing(cluster, new_ledger, elsewhere):
    ledger, seen = new_ledger().start(steps=5, hold_at=2), []
    with (
        suppress(httpx2.TransportError),
        ledger.user.stream("GET", f"{ledger.run}/stream") as response,
    ):
        for event in httpx2.EventSource(response):
            seen += [event.id] if event.data else []
            if (event.event, event.data) == ("custom", "2"):
                kill(cluster.worker(ledger.worker_at(2)))
                kill(cluster.servers[0])
                killed_at = time.monotonic()
    ledger.worker_at(2, time=2)
    assert time.monotonic() - killed_at < 10
    ledger.release()
    rest = elsewhere.events("GET", f"{ledger.run}/stream", {"Last-Event-ID": seen[-1]})
    whole = elsewhere.events("GET", f"{ledger.run}/stream")
    assert seen + [id for *_, id in rest] == [id for *_, id in whole]
    assert data_of(whole, "updates") == [{"count": {"done": [step]}} for step in range(5)]
    assert [each["attempt"] for each in data_of(whole, "metadata")] == [1, 2]
    assert ledger.starts == [0, 1, 2, 2, 3, 4]


def test_an_answer_is_used_once_though_its_worker_dies(cluster, new_ledger):
    ledgers = [new_ledger("gates"), new_ledger("nested_gates")]
    for ledger in ledgers:
        assert asked(ledger.start(hold_at="first=yes").result()) == ["first"]
        ledger.resume("yes")
    for pid in {ledger.worker_at("first=yes") for ledger in ledgers}:
        kill(cluster.worker(pid))
    for ledger in ledgers:
        ledger.release()
    cluster.heal()
    for ledger in ledgers:
        assert asked(ledger.result()) == ["second"]
        assert asked(ledger.submit().result()) == ["second"]  # nor does going on answer it
        assert ledger.resume("no").result()["done"] == ["first=yes", "second=no"]
        assert ledger.starts == ["first=yes", "first=yes", "second=no"]


def test_a_step_that_outlasts_three_heartbeat_timeouts_runs_once(new_ledger):
    awaiting = new_ledger().start(steps=1, seconds=16)
    awaiting.worker_at(0)
    blocking = new_ledger().start(steps=1, seconds=16, blocking=True)
    for ledger in (awaiting, blocking):
        assert ledger.result()["done"] == ledger.starts == [0]


def test_many_slow_nodes_that_are_not_async_hold_up_no_other_run(new_ledger):
    slow = [new_ledger("threaded").start() for _ in range(70)]  # Python's own limit is 32 at most
    try:
        assert all(ledger.worker_at(0) for ledger in slow)
        assert asked(new_ledger("gates").start().result()) == ["first"]
    finally:
        for ledger in slow:
            ledger.release()
    assert [ledger.result()["done"] for ledger in slow] == [[0]] * 70


def test_a_frozen_worker_writes_nothing_when_it_wakes(cluster, new_ledger):
    ledger = new_ledger().start(steps=3, hold_at=1)
    frozen = cluster.worker(ledger.worker_at(1))
    freeze(frozen)
    ledger.release()
    assert ledger.result()["done"] == [0, 1, 2]

    def stored():
        with cluster.connect() as conn:
            tables = everything_stored(conn)
        ids = ledger.id, ledger.run.rpartition("/")[2]
        rows = "\n".join(tables.values()).splitlines()
        return sorted(row for row in rows if any(each in row for each in ids))

    before = stored()
    thaw(frozen)
    # By the time it has taken new work, it has tried to save the step that it woke up in.
    eventually(lambda: new_ledger().start(steps=1).worker_at(0) == frozen.process.pid)
    assert stored() == before
    assert ledger.starts == [0, 1, 1, 2]


def test_a_stopping_worker_finishes_its_step_and_hands_the_run_on(cluster, new_ledger):
    ledger = new_ledger().start(steps=3, hold_at=1)
    worker = cluster.worker(ledger.worker_at(1))
    said = len(worker.output)
    worker.process.terminate()
    eventually(lambda: "Stopping" in worker.output[said:])
    ledger.release()
    assert ledger.result()["done"] == ledger.starts == [0, 1, 2]
    assert ledger.worker_at(2) != worker.process.pid
    assert worker.process.wait() == 0
    assert "Traceback" not in worker.output[said:]


def test_a_step_that_outlasts_the_drain_starts_again_elsewhere(cluster, new_ledger):
    """It is cut off between two gates, and the first one's answer must not open the second."""
    ledger = new_ledger("gates_in_one_node")
    assert asked(ledger.start(hold_at="first=yes").result()) == ["first"]
    worker = cluster.worker(ledger.resume("yes").worker_at("first=yes"))
    worker.stop()
    assert worker.process.returncode == 0
    ledger.worker_at("first=yes", time=2)
    ledger.release()
    assert asked(ledger.result()) == ["second"]
    assert ledger.resume("no").result()["done"] == ["first=yes", "second=no"]


def test_a_stopping_server_cuts_its_streams_short_and_the_run_goes_on(
    cluster, new_ledger, elsewhere
):
    ledger, cut = new_ledger().start(steps=2, hold_at=1), None
    with ledger.user.stream("GET", f"{ledger.run}/stream") as response:
        cluster.servers[0].stop()
        try:
            response.read()
        except httpx2.RemoteProtocolError as error:
            cut = error
    assert cut, "a stream that ended cleanly would look like the end of the run"
    assert cluster.servers[0].process.returncode == 0
    ledger.release()
    assert ok(elsewhere.get(f"{ledger.run}/join"))["done"] == ledger.starts == [0, 1]


def test_an_answer_is_used_once_though_its_step_fails_and_the_run_is_taken_over(
    cluster, new_ledger
):
    ledger = new_ledger("gates_in_one_node")
    assert asked(ledger.start(fail_at="first=yes").result()) == ["first"]
    with cluster.connect() as conn, cluster.connect() as locker, locker.transaction():
        for worker in cluster.workers:
            freeze(worker)
        ledger.resume("yes")
        # The lock holds the run between saving its step's error and ending.
        locker.execute("SELECT FROM threads WHERE id = %s FOR NO KEY UPDATE", [ledger.id])
        cluster.heal()
        saved = "SELECT FROM checkpoint_writes WHERE thread_id = %s AND channel = '__error__'"
        eventually(lambda: conn.execute(saved, [ledger.id]).rowcount)
        ledger.release()
        conn.execute("UPDATE procrastinate_jobs SET worker_id = NULL WHERE lock = %s", [ledger.id])
        ledger.worker_at("first=yes", time=2)
    assert asked(ledger.result()) == ["second"]
