"""A Postgres that drops connections, restarts, crashes, or sits behind a pooler."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from support.api import Org, cli, data_of
from support.chaos import FAULTS, run_chaos
from support.cluster import Cluster, free_port
from support.ledger import CONFIG, Ledger, asked
from support.waiting import eventually

from interlock.state.db.migrate import migrate


@pytest.mark.parametrize("outage", ["dropped connections", "restart", "crash"])
def test_a_run_and_its_stream_ride_out_an_outage(cluster, new_ledger, outage):
    ledger = new_ledger().start(steps=4, hold_at=1)
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(ledger.user.events, "GET", f"{ledger.run}/stream")
        ledger.worker_at(1)
        if outage == "dropped connections":
            cluster.postgres.drop_connections()
            ledger.release()
        else:
            with cluster.postgres.down(crash=outage == "crash"):
                ledger.release()
                assert ledger.user.get("/ok").status_code == 503
        assert data_of(stream.result(), "custom") == [0, 1, 2, 3]
    assert ledger.result()["done"] == ledger.starts == [0, 1, 2, 3]


def test_a_nodes_own_thread_waits_out_an_outage_that_requests_give_up_on(cluster, new_ledger):
    ledger = new_ledger("storing").start()
    ledger.worker_at(0)
    with cluster.postgres.down():
        ledger.release()
        ledger.worker_at(1)
        for path in (ledger.thread, "/ok"):
            assert ledger.user.get(path).status_code == 503
    assert ledger.result().get("done") == [{"kept": True}]


def test_every_run_ends_rightly_under_seeded_faults(cluster, tmp_path):
    report = run_chaos(cluster, tmp_path, seed=7, threads=10 * len(FAULTS), per_fault=10)
    assert report.wrong == []
    assert len(report.faults) == len(FAULTS)
    assert report.retries > 0


@contextmanager
def pgbouncer(postgres, mode):
    """With so few connections that, in transaction mode, a client's statements move about."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program and not os.environ.get("CI"):
        pytest.skip("PgBouncer is not installed")
    at, port = conninfo_to_dict(postgres.url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{at["user"]}" "{at["password"]}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host={at['host']} port={at['port']}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            f"pool_mode = {mode}\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "server_login_retry = 1\n"
        )
        account = postgres.account and postgres.account.pw_uid
        if account:
            os.chown(folder, account, -1)

        def pooled(url):
            return make_conninfo(url, host="127.0.0.1", port=port)

        with subprocess.Popen([program, f"{folder}/ini"], user=account) as process:
            try:
                eventually(lambda: psycopg.pq.PGconn.ping(pooled(postgres.url).encode()) == 0)
                yield pooled
            finally:
                process.kill()


def test_a_session_pooler_needs_no_direct_address(postgres):
    with pgbouncer(postgres, "session") as pooled:
        assert "0001_initial.sql" in asyncio.run(migrate(pooled(postgres.new_database())))


def test_runs_complete_behind_a_transaction_pooler(postgres, tmp_path):
    with pgbouncer(postgres, "transaction") as pooled:
        cluster = Cluster(postgres, CONFIG, servers=1, workers=1, api_only=False)
        for member in cluster.members:
            member.env["INTERLOCK_DATABASE_URL"] = pooled(cluster.database_url)
        refused = cli(cluster.workers[0].env, "migrate")
        assert refused.returncode == 1
        assert "INTERLOCK_DATABASE_DIRECT_URL" in refused.stderr
        for member in cluster.members:
            member.env["INTERLOCK_DATABASE_DIRECT_URL"] = cluster.database_url
        with cluster:
            user = Org(cluster.servers[0]).admin
            ledgers = [Ledger(user, tmp_path).start(steps=5, hold_at=3) for _ in range(10)]
            ledgers[-1].worker_at(3)
            postgres.drop_connections()
            for ledger in ledgers:
                ledger.release()
                assert ledger.result()["done"] == ledger.starts == [0, 1, 2, 3, 4]
            gates = Ledger(user, tmp_path, "gates")
            assert asked(gates.start().result()) == ["first"]
            assert asked(gates.resume("yes").result()) == ["second"]
            for fact in range(10):
                given = {"user": "a", "fact": str(fact)}
                recalled = user.sdk.runs.wait(None, "remember", input=given)["recalled"]
                assert recalled == (str(fact - 1) if fact else None)
            assert "Traceback" not in cluster.output
