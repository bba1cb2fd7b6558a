"""Trouble with the database, its disk or the secret key is survived, or said."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest
from support.api import Org, cli
from support.caps import CappedServer
from support.cluster import kill
from support.database import database_of
from support.project import CONFIG
from support.waiting import eventually

from interlock.server.testing.server import Server, Worker
from interlock.state.base.errors import SetupError
from interlock.state.db.embedded import embedded_postgres

FULL = "could not extend file: No space left on device"


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_env):
    folder = tmp_path_factory.mktemp("troubled")
    with CappedServer(folder, ["--config", str(CONFIG)], model_env) as server:
        yield server


@pytest.fixture
def data(server):
    return Path(server.env["INTERLOCK_DATA_DIR"])


def refusal(user):
    """Return why /ok is not 200, or "" if it is."""
    response = user.get("/ok")
    return "" if response.status_code == 200 else f"{response.status_code} {response.text}"


def postgres_pid(data):
    return int((data / "postgres" / "postmaster.pid").read_text().split()[0])


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_the_embedded_postgres_is_started_again(server, admin, data, ending):
    chat = admin.say("echo", "before")["conversation_id"]
    said = len(server.output)
    os.kill(postgres_pid(data), ending)
    eventually(lambda: "was started again" in server.output[said:])
    eventually(lambda: not refusal(admin))
    admin.say("echo", "after", conversation_id=chat)
    assert len(admin.sdk.threads.get_state(chat)["values"]["messages"]) == 4


def test_another_command_starts_it_where_the_server_will_find_it(server, admin, data):
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.kill(postgres_pid(data), signal.SIGQUIT)
        eventually(lambda: not (data / "postgres" / "postmaster.pid").exists())
        with embedded_postgres(data):
            pass
    finally:
        server.process.send_signal(signal.SIGCONT)
    eventually(lambda: not refusal(admin))


def test_it_outlasts_a_killed_process_only_while_another_uses_it(tmp_path, model_env):
    with Server(tmp_path, env=model_env) as first, Worker(tmp_path, env=model_env) as second:
        postgres = postgres_pid(tmp_path)
        with database_of(first) as db:
            sockets = Path(db.info.host)
        [stand_in] = psutil.Process(first.process.pid).children()
        kill(first)
        eventually(lambda: has_ended(stand_in))
        assert postgres_pid(tmp_path) == postgres
        kill(second)
        eventually(lambda: not sockets.parent.exists())
        assert not (tmp_path / "postgres" / "postmaster.pid").exists()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_killed_reloader_leaves_neither_its_server_nor_postgres(tmp_path, model_env):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "helper.yaml").write_text("type: context")
    arguments = ["--reload", "--agents", str(tmp_path / "agents")]
    with Server(tmp_path / "data", arguments, model_env) as server:
        kill(server)
        eventually(lambda: not list(tmp_path.glob("data/postgres/postmaster.pid")))


@contextmanager
def full_disk(db):
    """Have Postgres refuse new checkpoints and new tables, as it does when it has no room."""
    refuse = f"LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full USING MESSAGE = '{FULL}'; END $$"
    db.execute(
        f"""CREATE FUNCTION no_row() RETURNS trigger {refuse};
        CREATE FUNCTION no_file() RETURNS event_trigger {refuse};
        CREATE TRIGGER no_row BEFORE INSERT ON checkpoints EXECUTE FUNCTION no_row();
        CREATE EVENT TRIGGER no_file ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS')
            EXECUTE FUNCTION no_file()"""
    )
    try:
        yield
    finally:
        db.execute("DROP FUNCTION no_row, no_file CASCADE")


def test_a_full_disk_is_said_and_runs_go_on_when_there_is_room(server, admin):
    earlier = admin.say("echo", "before")["conversation_id"]
    with ThreadPoolExecutor() as pool, database_of(server) as db:
        with full_disk(db):
            task = pool.submit(Org(server).admin.say, "echo", "meanwhile")
            eventually(lambda: refusal(admin))
            assert refusal(admin).startswith("503")
            assert "disk is full" in refusal(admin)
            assert len(admin.sdk.threads.get_state(earlier)["values"]["messages"]) == 2
        assert task.result()["status"] == "completed"
    eventually(lambda: not refusal(admin))
    assert server.output.count(f"disk is full. Runs go on when you have made room. ({FULL})") == 1


def test_connections_that_a_failover_left_read_only_are_replaced(server, admin, data):
    with ThreadPoolExecutor() as pool, embedded_postgres(data) as url:
        with psycopg.connect(url, autocommit=True) as db:
            # A connection keeps the setting with which it began.
            db.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
            try:
                db.execute(
                    """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
                )
                eventually(lambda: "The database is read-only" in refusal(admin))
                task = pool.submit(Org(server).admin.say, "echo", "meanwhile")
            finally:
                db.execute("ALTER DATABASE postgres RESET default_transaction_read_only")
        assert task.result()["status"] == "completed"
    assert not refusal(admin)
    assert "The database is read-only" in server.output


def test_a_lost_or_damaged_secret_key_is_refused_and_not_made_anew(server, data):
    path = data / "secret_key"
    key = path.read_text()
    path.unlink()
    try:
        refused = cli(server.env, "serve", "--port", "0")
        assert (refused.returncode, path.exists()) == (1, False)
        assert f"{path} is missing" in refused.stderr
        path.write_text("")
        assert f"{path} is damaged" in cli(server.env, "token", "--user", "ana").stderr
    finally:
        path.write_text(key)


def test_a_lost_password_of_the_embedded_postgres_is_not_made_anew(tmp_path):
    (tmp_path / "postgres").mkdir()
    with pytest.raises(SetupError, match="password is missing"), embedded_postgres(tmp_path):
        pass
