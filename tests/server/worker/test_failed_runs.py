"""Steps that fail, data that cannot be stored as it is, and code that has changed."""

import json

import pytest
from support.api import Org, data_of, ok
from support.cluster import Cluster

from interlock.server.testing import Server

AWKWARD = {"nul": "a\0b", "surrogate": "a\ud800b", "nan": float("nan")}
CLEANED = {"nul": "a\ufffdb", "surrogate": "a\ufffdb", "nan": None}
ORDERS = """
from dataclasses import dataclass
from typing import TypedDict
from langgraph.graph import StateGraph
from langgraph.types import interrupt

@dataclass
class {name}:
    amount: int

class State(TypedDict, total=False):
    order: {name}
    paid: int

def draft(state):
    return dict(order={name}(7))

def pay(state):
    interrupt("Pay?")
    return dict(paid=state["order"].amount)

graph = StateGraph(State).add_sequence([draft, pay]).set_entry_point("draft")
"""


def test_a_retry_goes_on_from_the_step_that_failed(new_ledger):
    ledger = new_ledger().start(steps=10, fail_at=8)
    assert ledger.result()["__error__"] == {"error": "ValueError", "message": "step 8 failed"}
    assert ledger.status() == ok(ledger.user.get(ledger.thread))["status"] == "error"
    ledger.release()
    assert ledger.submit().result()["done"] == list(range(10))
    assert ledger.starts == [*range(9), 8, 9]


def test_a_run_that_has_outlived_too_many_workers_fails(cluster, new_ledger):
    ledger = new_ledger().start(steps=1, hold_at=0)
    ledger.worker_at(0)
    with cluster.connect() as conn, conn.transaction():  # as if the eleventh had just died
        conn.execute("UPDATE runs SET takeovers = 10 WHERE thread_id = %s", [ledger.id])
        conn.execute("UPDATE procrastinate_jobs SET worker_id = NULL WHERE lock = %s", [ledger.id])
    assert "11 workers died" in ledger.result()["__error__"]["message"]


def post(user, path, body):
    """Python's encoder writes NaN and lone surrogates, which a stricter client would refuse."""
    return user.post(path, content=json.dumps(body), headers={"Content-Type": "application/json"})


def stays_usable(user, thread):
    given = {"kind": "fine", "fail": False}
    assert user.sdk.runs.wait(thread, "awkward", input=given)["value"] == "ok"
    assert user.sdk.threads.get(thread)["status"] == "idle"


@pytest.mark.parametrize("kind", AWKWARD)
def test_what_cannot_be_stored_is_refused_at_the_edge(user, new_ledger, kind):
    bad, thread = {"note": AWKWARD[kind]}, user.sdk.threads.create()["thread_id"]
    new_ledger("gates").start().result()
    [approval] = user.inbox()
    attempts = [
        ("/threads", {"metadata": bad}),
        (f"/threads/{thread}/runs", {"assistant_id": "awkward", "input": bad}),
        (f"/threads/{thread}/runs", {"assistant_id": "awkward", "input": {}, "metadata": bad}),
        (f"/api/approvals/{approval['id']}/decisions", {"type": "reject", "message": bad["note"]}),
    ]
    assert [post(user, path, body).status_code for path, body in attempts] == [422] * 4
    assert len(user.inbox()) == 1
    stays_usable(user, thread)


@pytest.mark.parametrize("kind", AWKWARD)
def test_what_a_step_makes_or_raises_is_cleaned(user, kind):
    thread = user.sdk.threads.create()["thread_id"]
    body = {"assistant_id": "awkward", "input": {"kind": kind}, "stream_mode": ["custom", "values"]}
    events = user.events("POST", f"/threads/{thread}/runs/stream", json=body)
    assert data_of(events, "values")[-1]["value"] == CLEANED[kind]
    # LangGraph's serialiser puts a question mark for a lone surrogate.
    stored = "a?b" if kind == "surrogate" else CLEANED[kind]
    assert user.sdk.threads.get_state(thread)["values"]["value"] == stored
    body["input"]["fail"] = True
    failed = ok(user.post(f"/threads/{thread}/runs/wait", json=body))["__error__"]
    assert failed == {"error": "ValueError", "message": CLEANED[kind] or "nan"}
    assert len(user.sdk.threads.get_history(thread)) == 5
    stays_usable(user, thread)


def test_a_result_that_cannot_be_stored_fails_its_run(user):
    thread = user.sdk.threads.create()["thread_id"]
    body = {"assistant_id": "awkward", "input": {"kind": "unprintable"}}
    failed = ok(user.post(f"/threads/{thread}/runs/wait", json=body))
    assert "cannot be stored" in str(failed.get("__error__")), failed
    stays_usable(user, thread)


def test_a_renamed_class_is_named_and_the_checkpoint_is_kept(postgres, tmp_path):
    config = tmp_path / "langgraph.json"
    config.write_text('{"dependencies": ["."], "graphs": {"orders": "./orders.py:graph"}}')
    env = Cluster(postgres, servers=0, workers=0).env

    def run_with(name, **body):
        (tmp_path / "orders.py").write_text(ORDERS.format(name=name))
        with Server(tmp_path, ["--config", str(config)], env) as server:
            path = "/threads/00000000-0000-4000-8000-000000000001/runs/wait"
            body |= {"assistant_id": "orders", "if_not_exists": "create"}
            return Org(server, "shop").admin.post(path, json=body)

    assert "__interrupt__" in ok(run_with("Order", input={"paid": 0}))
    assert "orders.Order" in run_with("Purchase", command={"resume": True}).text
    assert ok(run_with("Order", command={"resume": True}))["paid"] == 7
