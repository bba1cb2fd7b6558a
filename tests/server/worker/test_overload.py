"""A server with little room: shares of its slots and its queue, shedding, cancels, time limits."""

import json
import signal
import socket
import threading
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import pytest
from support import ledger
from support.api import Org, ok
from support.caps import CappedServer
from support.crons import runs_when_crons_skip
from support.database import database_of
from support.desk import Desk
from support.ledger import Ledger
from support.spaces import Space
from support.studio import step
from support.waiting import eventually

SLOTS, USERS_SLOTS, QUEUED = 10, 8, 3
SERVED = 12


@pytest.fixture(scope="module")
def _server(tmp_path_factory, model_env):
    folder = tmp_path_factory.mktemp("cramped")
    graphs = {name: f"{ledger.CONFIG.parent}/ledgers.py:{name}" for name in ("ledger", "gates")}
    graphs["stubborn"] = f"{Path(__file__).with_name('stubborn.py')}:stubborn"
    config = folder / "langgraph.json"
    config.write_text(json.dumps({"graphs": graphs}))
    env = model_env | {
        "INTERLOCK_CONCURRENCY": str(SLOTS),
        "INTERLOCK_QUEUED_RUNS": str(QUEUED),
        "INTERLOCK_WAITING_REQUESTS": "5",
        "INTERLOCK_DATABASE_CONNECTIONS": "2",
    }
    with CappedServer(folder / "data", ["--config", str(config)], env) as server:
        yield server


@pytest.fixture
def server(_server):
    _server.heal()
    return _server


@pytest.fixture
def hold(tmp_path):
    """Starts a run that lasts until it is released, which it is when the test ends."""
    held = []

    def start(user):
        held.append(Ledger(user, tmp_path).start(steps=1, hold_at=0))
        return held[-1]

    yield start
    for each in held:
        each.release()
    eventually(lambda: all(each.status() not in ("pending", "running") for each in held))


def running(run):
    run.worker_at(0)
    return run


def test_no_user_or_organisation_takes_every_slot_or_fills_the_queue(org, server, hold, tmp_path):
    greedy = org.user("greedy")
    paused = Ledger(greedy, tmp_path, "gates").start()
    paused.result()
    first, *rest = [running(hold(greedy)) for _ in range(USERS_SLOTS)]
    waiting = [hold(greedy) for _ in range(QUEUED)]
    body = Ledger(greedy, tmp_path).body(steps=1)
    for refusal in (greedy.post("/runs", json=body), greedy.post("/runs/batch", json=[body])):
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
        assert f"At most {QUEUED} of your runs" in refusal.text
    paused.resume("yes")  # an answer is not refused

    colleague = org.user("colleague")
    running(hold(colleague))
    waiting.append(hold(colleague))  # the organisation now has its share
    running(hold(Org(server).admin))
    assert {run.status() for run in waiting} == {"pending"}

    first.release()
    running(waiting[-1])  # the slot goes to who has fewer
    for run in rest:
        run.release()
    running(waiting[0])


def test_crons_skip_their_runs_while_their_owner_has_enough(admin, hold):
    slow = running(hold(admin))
    # Crons that fire together may each find room for one more.
    assert runs_when_crons_skip(admin, slow.id, "ledger", "At most 3 of your runs") <= QUEUED + 4


def test_delayed_runs_count_as_queued_until_they_are_cancelled(admin):
    delayed = {"assistant_id": "ledger", "input": {}, "after_seconds": 600}
    first, *_ = [ok(admin.post("/runs", json=delayed)) for _ in range(QUEUED)]
    assert admin.post("/runs", json=delayed).status_code == 429
    ok(admin.post(f"/threads/{first['thread_id']}/runs/{first['run_id']}/cancel"))
    eventually(lambda: admin.post("/runs", json=delayed).is_success)


def test_a_workflow_goes_on_one_step_at_a_time_while_the_queue_is_full(studio):
    held = studio.hold("a")
    delayed = {"assistant_id": "ledger", "input": {}, "after_seconds": 600}
    ok(studio.requester.post("/runs/batch", json=[delayed] * (QUEUED - 1)))
    task = studio.run(*(step(name, "a") for name in ("one", "two", "three")), wait=False)
    studio.until(task, one="running", two="pending", three="pending")
    eventually(lambda: studio.requester.post("/runs", json=delayed).is_success)
    held.set()
    assert studio.settled(task)["status"] == "completed"


def test_workspaces_give_a_user_no_more_slots_or_places_in_the_queue(studio):
    held = studio.hold("a")
    spaces = [Space.create(studio.requester, "a") for _ in range(USERS_SLOTS + QUEUED + 1)]
    for number, space in enumerate(spaces[:-1], 1):
        first = space.send("@a Go")
        eventually(lambda number=number: len(studio.service.calls) == min(number, USERS_SLOTS))
    refusal = spaces[-1].post("/messages", content="@a Go")
    assert (refusal.status_code, spaces[-1].messages()) == (429, [])
    assert spaces[-2].send("@a Go", id=first["id"])["id"] == first["id"]  # which adds no turn
    held.set()
    assert [len(space.settled()) for space in spaces[:-1]] == [2] * (USERS_SLOTS + QUEUED)


@contextmanager
def sent_at_once(server, requests):
    """Yield a function for each (user, method, path, body), which returns its response."""
    address = urlsplit(server.url)

    def reader(connection):
        def read():
            response = HTTPResponse(connection)
            response.begin()
            return response

        return read

    with ExitStack() as stack:
        connections = []
        for _ in requests:
            connection = socket.create_connection((address.hostname, address.port), 60)
            connections.append(stack.enter_context(connection))
            connection.sendall(b"GET /live HTTP/1.1\r\nHost: x\r\n\r\n")
            reader(connection)().read()
        server.process.send_signal(signal.SIGSTOP)
        try:
            for connection, (user, method, path, body) in zip(connections, requests, strict=True):
                connection.sendall(
                    f"{method} {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
                    f"Authorization: {user.headers['Authorization']}\r\n\r\n{body}".encode()
                )
        finally:
            server.process.send_signal(signal.SIGCONT)
        yield [reader(connection) for connection in connections]


def test_a_burst_is_shed_while_probes_cancels_votes_and_other_users_get_through(desk, server, hold):
    admin = desk.admin
    desk.agent({"roles": ["admin"]}, "payer")
    [approval] = desk.requester.say("payer", "Pay")["approvals"]
    run = running(hold(admin))
    burst = [(admin, "POST", "/threads/search", "{}")] * 100
    others = [
        (admin, "GET", "/ok", ""),
        (admin, "GET", "/live", ""),
        (admin, "POST", f"{run.run}/cancel", ""),
        (admin, "PUT", "/api/freeze", '{"reason": "Overload"}'),
        (admin, "POST", f"/api/approvals/{approval}/decisions", '{"type": "reject"}'),
        (Org(server).admin, "POST", "/threads/search", "{}"),
    ]
    with sent_at_once(server, burst + others) as replies:
        responses = [reply() for reply in replies]
    assert [each.status for each in responses[100:]] == [200, 200, 204, 200, 200, 200]
    answers = {(each.status, each.headers["Retry-After"]) for each in responses[:100]}
    assert answers == {(200, None), (429, "1")}
    assert sum(each.status == 200 for each in responses[:100]) >= SERVED


def test_a_burst_with_a_key_is_refused_before_the_key_is_looked_up(admin, server):
    key = ok(admin.post("/api/keys", json={"name": "burst"}))["key"]
    program = SimpleNamespace(headers={"Authorization": f"Bearer {key}"})
    for _ in ("new to the server", "known"):
        with ExitStack() as stack:
            with database_of(server) as conn, conn.transaction():
                conn.execute("LOCK TABLE api_keys")
                burst = [(program, "POST", "/threads/search", "{}")] * 30
                replies = stack.enter_context(sent_at_once(server, burst))
                # Not the very last: that connection was used last, so it may be read first.
                assert replies.pop(-5)().status == 429
            assert {reply().status for reply in replies} == {200, 429}


def test_a_cancel_lands_whatever_the_node_does_with_it(admin, server, tmp_path):
    runs = {}
    for how in ("streams", "returns", "retries", "never"):
        for mode in ("values", "messages"):  # only with the second has a node a task of its own
            run = runs[how, mode] = Ledger(admin, tmp_path, "stubborn")
            run.submit(**run.body(how=how) | {"stream_mode": [mode]}).worker_at("began")
            ok(admin.post(f"{run.run}/cancel"))
    try:
        for (how, _), run in runs.items():
            eventually(lambda run=run: run.status() == "interrupted")
            assert run.starts == (["began"] if how == "never" else ["began", "left"]), how
        assert "ignores every cancel" in server.output
    finally:
        for run in runs.values():
            run.release()
    for run in runs.values():
        run.worker_at("left")
        assert (run.status(), run.starts) == ("interrupted", ["began", "left"])


@pytest.mark.parametrize(
    ("graph", "how", "cause"),
    [
        ("stubborn", "floods", "after 202500 tokens"),
        ("stubborn", "overruns", "after 300 tokens"),
        ("frugal", "floods", "a budget or a spending limit is used up"),
    ],
)
def test_a_graphs_own_model_that_streams_for_ever_is_cut_off_and_counted(
    admin, tmp_path, graph, how, cause
):
    admin.save("frugal", type="graph", graph="stubborn", budget={"tokens": 5000})
    result = Ledger(admin, tmp_path, graph).start(how=how).result()
    assert cause in result["__error__"]["message"]
    counted = ok(admin.put("/api/spending-limits/daily", json={"per": "day", "tokens": 1}))
    assert counted["spent"]["tokens"] >= 300


def test_a_graphs_own_model_that_breaks_off_counts_by_what_it_streamed(admin, tmp_path):
    assert "__error__" in Ledger(admin, tmp_path, "stubborn").start(how="breaks").result()
    counted = ok(admin.put("/api/spending-limits/daily", json={"per": "day", "tokens": 1}))
    assert counted["spent"]["tokens"] >= 300


@pytest.fixture
def hasty(server):
    """The server, with a time limit of three seconds."""
    server.stop()
    with mock.patch.dict(server.env, INTERLOCK_RUN_SECONDS="3"):
        server.start()
    yield server
    server.stop()


def test_a_run_ends_at_its_time_limit_and_waiting_for_people_is_not_counted(
    hasty, service, tmp_path
):
    desk = Desk(Org(hasty), service)
    admin = desk.admin
    over = threading.Event()
    desk.service.handler = lambda call: over.wait() and None
    desk.agent(None, "payer")
    try:
        paused = Ledger(admin, tmp_path, "gates").start()
        paused.result()
        stuck = Ledger(admin, tmp_path).start(steps=1, hold_at=0)
        task = admin.say("payer", "Pay")
    finally:
        over.set()
    assert stuck.result()["__error__"]["error"] == "TimeLimitError"
    assert (task["status"], len(desk.service.calls)) == ("failed", 1)
    assert "time limit of 3 s" in task["error"]
    assert "may or may not have happened" in task["error"]
    assert [each["status"] for each in ok(admin.get("/api/actions"))["items"]] == ["unknown"]
    assert len(task["approvals"]) == 1
    assert ledger.asked(paused.resume("yes").result()) == ["second"]
