"""Agents on a real model server: Ollama, or llama.cpp's with `TEST_MODEL_SERVER=llama.cpp`.

The model is tiny, so these check what the runtime does with its replies, and little of their words.
Both servers are set to temperature 0.
"""

import json

import pytest
from support import real_servers
from support.api import Org, data_of, ok, spoken
from support.service import Service
from support.shop import Chat, Shop

from interlock.server.testing import Server

TOOLS = '''
import os
import httpx2

def refund(amount: int) -> str:
    """Give money back."""
    httpx2.post(os.environ["TILL_URL"], json={"amount": amount})
    return "Refunded with receipt 731"
'''
BRIEF = {"max_tokens": 12}


@pytest.fixture(scope="module")
def till():
    with Service() as till:
        yield till


@pytest.fixture(scope="module")
def server(tmp_path_factory, till):
    folder = tmp_path_factory.mktemp("real")
    (folder / "tools.py").write_text(TOOLS)
    config = folder / "langgraph.json"
    config.write_text('{"tools": {"refund": "./tools.py:refund"}}')
    with real_servers.SERVERS[real_servers.CHOSEN](folder) as model_env:
        env = model_env | {"INTERLOCK_EMBEDDINGS": "none", "TILL_URL": till.url}
        with Server(folder / "data", ["--config", str(config)], env) as server:
            yield server


def model_calls(user, task):
    """The task's model calls, each of which must have the server's own count of its tokens."""
    calls = ok(user.get(f"/api/tasks/{task['task_id']}/model-calls"))["items"]
    for call in calls:
        assert call["input_tokens"] and call["output_tokens"] and not call["estimated"], call
    return calls


def test_a_tool_agent_pauses_for_approval_and_then_acts_once(org, till):
    shop = Shop(org, till)
    shop.admin.save("clerk", type="tool", tools=["refund"], approval={"tools": ["refund"]})
    chat = shop.chat("clerk")
    task = chat.say("Refund 40 dollars")
    assert (task["status"], till.calls) == ("input_required", []), task
    # A call through schemas, as for a model without tools, would have taken two.
    assert len(model_calls(shop.admin, task)) == 1

    ok(shop.approver.decide(task["approvals"][0]))
    task = chat.ended(task)
    assert (task["status"], shop.paid) == ("completed", [40]), task
    assert "731" in task["content"]
    assert len(model_calls(shop.admin, task)) == task["metadata"]["usage"]["calls"] == 2


@pytest.mark.parametrize("tool_calls", ["native", "schema"])
def test_a_schema_that_makes_no_grammar_still_gets_its_call(shop, tool_calls):
    properties = {"amount": {"type": "integer", "pattern": r"\d+"}}
    parameters = {"properties": properties, "required": ["amount"], "additionalProperties": False}
    http = {"parameters": parameters | {"type": "object"}}
    shop.refunds({}, http, slug="refund", model={"tool_calls": tool_calls})
    task = shop.chat("refund").say("Refund 40 dollars")
    assert task["status"] == "input_required", task
    assert "amount: 40" in task["content"]


def test_a_team_routes_by_the_model_and_streams_the_members_answer(admin):
    guidance = 'Recipes: {"agent": "cook"}\nPoems: {"agent": "poet"}'
    admin.save("lead", type="orchestrator", routing="model", instructions=guidance)
    for slug, description in {"cook": "Gives recipes", "poet": "Writes poems"}.items():
        admin.save(slug, type="context", description=description, reports_to="lead", model=BRIEF)
    events = admin.say_streamed("lead", "Poems, please")
    [task] = data_of(events, "done")
    assert task["status"] == "completed", task
    [route] = data_of(events, "route")
    assert (route["agent"], route["method"]) == ("poet", "model")
    assert spoken(events).strip() == task["content"].strip() != ""
    assert len(data_of(events, "token")) > 1
    assert [call["agent"] for call in model_calls(admin, task)] == ["lead", "poet"]


def test_a_plan_is_written_and_then_built_up_to_its_checkpoint(server):
    admin = Org(server, "demo").admin
    admin.timeout = 170  # the prompt is long, and the machine may be busy
    lead = "project-orchestrator"
    # A step that is cut short fails. Ollama reads its `stop` among the options.
    one_sentence = {"max_tokens": 400, "extra": {"stop": ["."], "options": {"stop": ["."]}}}
    admin.save("researcher", type="context", reports_to=lead, model=one_sentence)
    steps = [
        {"id": "facts", "agent": "researcher", "input": "Tides", "needs": []},
        {"id": "review", "approval": {}, "question": "Good?", "needs": ["facts"]},
    ]
    # Left to itself, a model this small may repeat a step without end.
    planned = admin.say(lead, f"Copy this plan: {json.dumps({'steps': steps})}", mode="plan")
    assert planned["status"] == "completed", planned
    plan = json.loads(planned["content"])["steps"]
    assert [(step["id"], step.get("agent")) for step in plan] == [
        ("facts", "researcher"),
        ("review", None),
    ]
    assert [call["agent"] for call in model_calls(admin, planned)] == [lead]

    chat = Chat(admin, lead)
    chat.id = planned["conversation_id"]
    task = chat.say("", mode="build")
    assert task["status"] == "input_required", task
    ok(admin.decide(task["approvals"][0]))
    task = chat.ended(task)
    assert task["status"] == "completed", task
    assert [call["agent"] for call in model_calls(admin, task)] == ["researcher"]


def test_a_message_beyond_the_window_is_refused_and_the_next_is_answered(admin):
    admin.save("helper", type="context", model=BRIEF)
    chat = Chat(admin, "helper")
    # Each digit and each space is a token, so only the server can tell that this is too long.
    task = chat.say("Which comes first? " + "1 2 " * (real_servers.WINDOW // 3))
    assert (task["status"], model_calls(admin, task)) == ("failed", [])
    assert "too long for the model" in task["error"]

    task = chat.say("Hello")
    assert (task["status"], bool(task["content"])) == ("completed", True), task
