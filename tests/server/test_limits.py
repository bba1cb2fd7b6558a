"""Limits and retention."""

import time

import pytest
from support.api import Org, ok
from support.database import database_of
from support.project import CONFIG
from support.spaces import socket_of
from support.waiting import eventually

from interlock.server.testing import Server
from interlock.server.testing.server import Worker


@pytest.fixture(scope="module")
def strict(tmp_path_factory, model_env):
    a_second = str(1 / 86_400)
    env = model_env | {
        "INTERLOCK_REQUESTS_PER_SECOND": "4",
        "INTERLOCK_KEEP_EVENTS_DAYS": a_second,
        "INTERLOCK_KEEP_CHECKPOINTS_DAYS": a_second,
    }
    with Server(tmp_path_factory.mktemp("strict"), ["--config", str(CONFIG)], env) as server:
        yield server


def test_a_user_who_asks_too_fast_is_slowed_and_no_other(strict):
    org = Org(strict)
    hasty = org.user("hasty")
    replies = (hasty.get("/api/me") for _ in range(200))
    refusal = next(reply for reply in replies if reply.status_code == 429)
    assert ("4 requests a second" in refusal.text, refusal.headers["Retry-After"]) == (True, "1")
    assert org.admin.get("/api/me").status_code == 200
    time.sleep(1)
    assert hasty.get("/api/me").status_code == 200


def test_frames_on_a_socket_count_as_requests_and_it_stays_open(strict):
    hasty = Org(strict).user("hasty")
    with socket_of(hasty) as socket:

        def flood():
            replies = [socket.ask("ping") for _ in range(30)]
            return replies[-1].get("status") == hasty.get("/api/me").status_code == 429 and replies

        assert "4 requests a second" in eventually(flood)[-1]["detail"]
        eventually(lambda: socket.ask("ping")["type"] == "ok")


def test_joining_a_run_whose_events_have_expired_says_so(strict):
    admin = Org(strict).admin
    thread = admin.sdk.threads.create()["thread_id"]
    body = {"assistant_id": "steps", "input": {}}
    run = ok(admin.post(f"/threads/{thread}/runs", json=body))["run_id"]
    path = f"/threads/{thread}/runs/{run}"
    outcome = admin.get(f"{path}/join").json()
    with database_of(strict) as conn:
        eventually(lambda: not conn.execute("SELECT FROM events WHERE run_id = %s", [run]).rowcount)
    for headers in ({}, {"Last-Event-ID": "1"}):
        refusal = admin.get(f"{path}/stream", headers=headers)
        assert refusal.status_code == 410
        assert (
            f"expired, so its stream cannot be replayed. Its outcome is at {path}" in refusal.text
        )
    assert admin.get(f"{path}/join").json() == outcome


def test_a_rehearsals_report_expires_with_events(strict):
    admin = Org(strict).admin
    # It may expire before its own answer is read, so the audit trail shows that there was one.
    admin.post("/api/agents/new/rehearse", json={"spec": {"type": "context"}})
    assert [entry["action"] for entry in ok(admin.get("/api/audit"))["items"]] == [
        "agent.rehearsed"
    ]
    with database_of(strict) as conn:
        eventually(lambda: not conn.execute("SELECT FROM rehearsals").rowcount)


def test_a_run_that_never_started_has_no_events_to_expire(strict):
    client = Org(strict).admin.sdk
    thread = client.threads.create()["thread_id"]
    run = client.runs.create(thread, "steps", input={}, after_seconds=600)["run_id"]
    client.runs.cancel(thread, run, wait=True)
    assert list(client.runs.join_stream(thread, run)) == []


def test_old_events_and_checkpoints_go_and_a_paused_threads_stay(strict, service):
    admin = Org(strict).admin
    admin.connect("crm", service.url)
    admin.save(
        "sender", type="api", http={"connection": "crm"}, approval={"when": "message == 'hold'"}
    )
    paused, ended = admin.say("sender", "hold"), admin.say("sender", "go")

    with database_of(strict) as conn:

        def kept(task):
            return conn.execute(
                """SELECT (SELECT count(*) FROM events WHERE run_id = %(task_id)s::uuid),
                    (SELECT count(*) FROM checkpoints WHERE thread_id = %(conversation_id)s)""",
                {name: task[name] for name in ("task_id", "conversation_id")},
            ).fetchone()

        eventually(lambda: kept(ended) == (0, 1))
        assert min(kept(paused)) > 1
    assert admin.task("sender", ended)["content"] == ended["content"]
    admin.say("sender", "again", conversation_id=ended["conversation_id"])
    assert len(admin.sdk.threads.get(ended["conversation_id"])["values"]["messages"]) == 4
    ok(admin.decide(paused["approvals"][0]))
    assert admin.outcome("sender", paused)["status"] == "completed"


def test_an_old_trace_goes_and_leaves_what_a_later_one_repeats(strict, model):
    admin = Org(strict).admin
    admin.save("writer", type="context", instructions="Be brief.")
    model.otherwise("Yes.")
    thread = admin.sdk.threads.create()["thread_id"]
    with database_of(strict) as conn:

        def stored():
            query = "SELECT body FROM trace_pieces WHERE thread_id = %s"
            return b"".join(body for (body,) in conn.execute(query, [thread]))

        def move(table, column, row_id, days):
            query = f"UPDATE {table} SET {column} = now() + %s * interval '1 day' WHERE id = %s"
            conn.execute(query, [days, row_id])

        move("threads", "created_at", thread, 1)  # which holds retention off
        past = [{"role": "user", "content": f"Remark {n}"} for n in range(35)]
        admin.sdk.runs.wait(thread, "writer", input={"messages": past})
        admin.save("writer", type="context", instructions="Be thorough.")
        task = admin.say("writer", "And now?", conversation_id=thread)["task_id"]
        before = ok(admin.get(f"/api/tasks/{task}/trace"))
        assert b"Be brief." in stored()
        move("runs", "updated_at", task, 1)
        move("threads", "created_at", thread, -1)
        eventually(lambda: b"Be brief." not in stored())
        assert ok(admin.get(f"/api/tasks/{task}/trace")) == before
        move("runs", "updated_at", task, -1)
        eventually(lambda: not stored())


def test_a_worker_with_one_slot_serves_organisations_in_turn(tmp_path, model_env):
    graphs, env = ["--config", str(CONFIG)], model_env | {"INTERLOCK_CONCURRENCY": "1"}
    with Server(tmp_path, [*graphs, "--no-worker"], env) as server, database_of(server) as conn:
        for org in "aaaabb":
            server.client(org=org).runs.create(None, "steps", input={"count": 0})
        gauges = Org(server, "global").admin.get("/metrics").text
        assert "interlock_queue_depth 6.0\n" in gauges
        assert "interlock_queue_age_seconds 0.0\n" not in gauges
        ended = "SELECT caller ->> 'org' FROM runs WHERE status = 'success' ORDER BY updated_at"
        with Worker(tmp_path, graphs, env):
            eventually(lambda: conn.execute(ended).rowcount == 6)
        assert "".join(org for (org,) in conn.execute(ended)) == "ababaa"


def test_a_threads_queue_is_bounded(admin):
    thread = admin.sdk.threads.create()["thread_id"]
    body = {"assistant_id": "echo", "input": {}, "after_seconds": 600}
    statuses = [admin.post(f"/threads/{thread}/runs", json=body).status_code for _ in range(101)]
    assert statuses == [200] * 100 + [429]
    at_once = admin.post(f"/threads/{thread}/runs", json=body | {"after_seconds": None})
    assert "100 runs in its queue" in at_once.json()["detail"]
    assert admin.post("/runs/batch", json=[body | {"thread_id": thread}]).status_code == 429
    admin.sdk.threads.delete(thread)


def test_a_stateless_run_that_is_cancelled_before_it_starts_lets_its_thread_expire(admin, server):
    run = admin.sdk.runs.create(None, "echo", input={}, after_seconds=600)
    admin.sdk.runs.cancel(run["thread_id"], run["run_id"])
    query = "SELECT expires_at < now() + interval '6 minutes' FROM threads WHERE id = %s"
    with database_of(server) as conn:
        assert conn.execute(query, [run["thread_id"]]).fetchone() == (True,)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ('"input": {"text": "' + "x" * 10_000_000 + '"}', 413),
        ('"input": ' + '{"a":' * 200 + "1" + "}" * 200, 422),
        ('"input": ' + "[" * 100_000, 422),
        ('"config": {"recursion_limit": 100001}', 422),
    ],
    ids=["size", "nesting", "endless nesting", "steps"],
)
def test_a_body_past_a_limit_is_refused(admin, body, status):
    body = '{"assistant_id": "echo", ' + body + "}"
    response = admin.post("/runs/wait", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert ("10,000,000 bytes" in response.text) == (status == 413)
