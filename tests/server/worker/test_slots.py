"""A server whose own worker takes a run in the commit that submits it, and has room for one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from support.api import Org, data_of, ok
from support.cluster import Cluster, Postgres, kill
from support.ledger import CONFIG, Ledger, asked
from support.waiting import eventually

# Such a commit is on disk, and its reply waits for a standby that does not exist.
HOLD_REPLIES = """
    CREATE FUNCTION hold_reply() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN SET LOCAL synchronous_commit = on; RETURN NULL; END $$;
    CREATE TRIGGER hold_reply AFTER INSERT ON runs FOR EACH ROW
    WHEN (new.status = 'running' AND new.request::jsonb @> '{"metadata": {"held": true}}')
    EXECUTE FUNCTION hold_reply()"""
HELD = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("slots")) as postgres:
        with postgres.connect() as conn:
            for setting in ("synchronous_commit = local", "synchronous_standby_names = absent"):
                conn.execute(f"ALTER SYSTEM SET {setting}")
            conn.execute("SELECT pg_reload_conf()")
        env = {"INTERLOCK_CONCURRENCY": "1", "INTERLOCK_TAKEOVER_SECONDS": "3"}
        with Cluster(postgres, CONFIG, servers=2, workers=0, env=env, api_only=False) as cluster:
            with cluster.connect() as conn:
                conn.execute(HOLD_REPLIES)
            yield cluster


@contextmanager
def run_in_slot(cluster, prepare):
    """Yield the ledger of a run that is committed in its slot, and its unanswered request.

    A worker offers no slot while it looks at the queue, so this may take another try.
    """
    with cluster.connect() as conn, ThreadPoolExecutor() as pool:
        for _ in range(20):
            ledger, body = prepare()
            reply = pool.submit(ledger.submit, **body, metadata={"held": True})
            eventually(lambda reply=reply: reply.done() or conn.execute(f"SELECT {HELD}").rowcount)
            if not reply.done():
                break
            reply.result().result()
        else:
            pytest.fail("No run took a slot.")
        try:
            yield ledger, reply
        finally:
            let_go(cluster, "terminate")


def let_go(cluster, how):
    """With `cancel` the reply is sent, and with `terminate` it is lost."""
    with cluster.connect() as conn:
        conn.execute(f"SELECT pg_{how}_backend(pid) {HELD}")


@pytest.fixture
def counting(new_ledger):
    def prepare():
        ledger = new_ledger()
        ledger.user.sdk.threads.create(thread_id=ledger.id)
        return ledger, ledger.body(steps=2) | {"if_not_exists": "reject"}

    return prepare


def test_a_run_whose_commit_goes_unanswered_runs_once(cluster, counting):
    with run_in_slot(cluster, counting) as (ledger, reply):
        let_go(cluster, "terminate")
        assert reply.result().result()["done"] == ledger.starts == [0, 1]
    assert len(ok(ledger.user.get(f"{ledger.thread}/runs"))) == 1


def test_an_answer_whose_commit_goes_unanswered_is_used_once(cluster, new_ledger):
    def answering():
        ledger = new_ledger("gates")
        assert asked(ledger.start().result()) == ["first"]
        return ledger, {"command": {"resume": "yes"}}

    with run_in_slot(cluster, answering) as (ledger, reply):
        let_go(cluster, "terminate")
        assert asked(reply.result().result()) == ["second"]
    assert ledger.starts == ["first=yes"]


@pytest.mark.parametrize("end", ["stops", "dies"])
def test_a_run_in_a_slot_starts_elsewhere_if_its_server_ends_first(
    cluster, counting, elsewhere, end
):
    server, other = cluster.servers
    with run_in_slot(cluster, counting) as (ledger, _):
        if end == "dies":
            kill(server)
        else:
            said = len(server.output)
            server.process.terminate()
            eventually(lambda: "Stopping" in server.output[said:])
        let_go(cluster, "cancel")
        server.process.wait()
    [run] = eventually(lambda: ok(elsewhere.get(f"{ledger.thread}/runs")))
    events = elsewhere.events("GET", f"{ledger.thread}/runs/{run['run_id']}/stream")
    assert data_of(events, "custom") == ledger.starts == [0, 1]
    assert ledger.worker_at(0) == other.process.pid


def test_a_refused_submit_gives_its_slot_back(cluster, user, new_ledger, counting):
    for _ in range(5):
        unknown = new_ledger()
        refused = user.post(f"{unknown.thread}/runs", json={"assistant_id": "ledger", "input": {}})
        assert refused.status_code == 404
    with run_in_slot(cluster, counting) as (ledger, reply):
        let_go(cluster, "cancel")
        assert reply.result().result()["done"] == [0, 1]
    assert ledger.worker_at(0) == cluster.servers[0].process.pid


def test_slots_keep_to_the_limit_and_let_a_waiting_organisation_in(cluster, new_ledger, tmp_path):
    cluster.servers[1].stop()
    with ThreadPoolExecutor(6) as pool:
        crowd = list(pool.map(lambda _: new_ledger().start(steps=1, hold_at=0), range(6)))
    quiet = Ledger(Org(cluster.servers[0]).admin, tmp_path).start(steps=1, hold_at=0)

    def started():
        return [each for each in (*crowd, quiet) if each.starts]

    for turn in range(2):  # a run that took a slot has not used its organisation's turn
        assert len(eventually(lambda turn=turn: started()[turn:])) == 1
        if quiet.starts:
            break
        for each in started():
            each.release()
        crowd.append(new_ledger().start(steps=1, hold_at=0))
    quiet.worker_at(0)
    for each in (*crowd, quiet):
        each.release()
    assert all(each.result()["done"] == each.starts == [0] for each in (*crowd, quiet))
