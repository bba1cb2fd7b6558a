"""An agent's `output`: its answer fits a JSON Schema, and is the task's `data`."""

import json

import pytest
from google.protobuf.json_format import MessageToDict
from support.a2a_clients import WIRES, a2a_client, send
from support.api import data_of, ok, spoken
from support.chats import mcp_host, openai_client
from support.coordinating import ask, reports
from support.shop import told

from interlock.server.testing.completions import CutOff

SCHEMA = {
    "type": "object",
    "properties": {"late": {"type": "boolean"}, "days": {"type": "integer"}},
    "required": ["late", "days"],
}
LATE = {"late": True, "days": 3}


@pytest.fixture(autouse=True)
def checker(admin):
    admin.save("checker", type="tool", tools=["divide"], output=SCHEMA)


def test_an_answer_that_fits_costs_no_further_call(admin, model):
    model.say([("divide", {"a": 6, "b": 2})], f"Here:\n```json\n{json.dumps(LATE)}\n```")
    events = admin.say_streamed("checker", "Is it late?")
    [task] = data_of(events, "done")
    assert task["data"] == json.loads(task["content"]) == json.loads(spoken(events)) == LATE
    assert len(data_of(events, "token")) == 1
    assert '"required":["late","days"]' in told(model.requests[0])


@pytest.mark.parametrize("bad", ["Three days late.", {"late": "yes"}, CutOff(json.dumps(LATE))])
def test_one_that_does_not_is_asked_for_again_with_the_results_in_hand(admin, model, bad):
    model.say([("divide", {"a": 6, "b": 2})], bad, LATE)
    assert admin.say("checker", "Is it late?")["data"] == LATE
    assert "returned:\n3.0" in told(model.requests[-1])
    assert "response_format" in model.requests[-1]


def test_a_model_that_never_fits_fails_the_task(admin, model):
    model.otherwise({"late": "yes"})
    task = admin.say("checker", "Is it late?")
    assert (task["status"], task["content"], task["data"]) == ("failed", None, None)


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "context", "output": SCHEMA},
        {"type": "orchestrator", "strategy": "coordinate", "team": ["checker"], "output": SCHEMA},
        {"type": "orchestrator", "team": ["checker"], "rework": "Be kind."},
    ],
)
def test_other_agents_give_data_too_and_their_plans_stay_text(admin, model, spec):
    admin.save("other", **spec)
    model.say(LATE)
    assert admin.say("other", "Is it late?")["data"] == LATE
    model.otherwise("1. Check.")
    plan = admin.say("other", "Is it late?", mode="plan")
    assert (plan["content"], plan["data"]) == ("1. Check.", None)


def test_json_that_no_schema_held_is_no_data(admin, model):
    admin.save("boss", type="tool", agents=["checker"])
    model.say([ask("checker", "Late?")], LATE, reports)
    task = admin.say("boss", "Is it late?")
    assert (json.loads(task["content"]), task["data"]) == (LATE, None)


def test_a_later_step_reads_it(admin, model):
    admin.save("boss", type="orchestrator")
    admin.save("writer", type="context")
    steps = [
        {"id": "check", "agent": "checker", "input": "Is it late?"},
        {"id": "tell", "agent": "writer", "input": "{{ steps.check.data.days }} days"},
    ]
    steps[1]["needs"] = ["check"]
    ok(admin.put("/api/workflows/checking", json={"steps": steps}))
    model.say("Three days.", LATE, lambda request: request["messages"][-1]["content"])
    task = admin.say("boss", "Go", mode="build", payload={"workflow": "checking"})
    assert task["content"] == "3 days"


@pytest.mark.anyio
async def test_every_door_gives_it(admin, model):
    model.otherwise(LATE)
    async with a2a_client(admin, "checker", WIRES[0]) as client:
        text, data = (await send(client, "Late?")).artifacts[0].parts
    assert json.loads(text.text) == MessageToDict(data.data) == LATE
    async with mcp_host(admin) as host:
        result = await host.call_tool("checker", {"message": "Late?"})
    assert result.structured_content["data"] == LATE
    said = [{"role": "user", "content": "Late?"}]
    completion = openai_client(admin).chat.completions.create(model="checker", messages=said)
    assert json.loads(completion.choices[0].message.content) == LATE
    state = admin.sdk.runs.wait(None, "checker", input={"messages": said})
    assert json.loads(state["messages"][-1]["content"]) == LATE


def test_an_external_agent_passes_it_on_once(admin, model, server):
    url = f"{server.url}/a2a/{admin.org}/checker"
    admin.connect("far", url, headers={"Authorization": admin.headers["Authorization"]})
    admin.save("partner", type="external", remote={"connection": "far"})
    model.say(LATE)
    assert json.loads(admin.say("partner", "Late?")["content"]) == LATE


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "context", "output": {"type": "array"}},
        {"type": "context", "output": SCHEMA, "approval": {}},
        {"type": "orchestrator", "output": SCHEMA},
    ],
)
def test_an_output_that_cannot_hold_is_refused(admin, spec):
    [error] = admin.put("/api/agents/odd", json=spec).json()["errors"]
    assert error["field"] == "output"
