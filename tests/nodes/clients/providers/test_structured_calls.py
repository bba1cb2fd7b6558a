"""Routing and planning, which ask each provider for an object that fits a schema."""

import json

import pytest
from support.api import data_of
from support.model_apis import EVERY_PROVIDER, AnthropicCompatible, DeepSeek
from support.studio import human, step


def save_team(admin, model, **leader):
    admin.save("front", type="orchestrator", model=model, **leader)
    for slug in ("writer", "guide"):
        admin.save(slug, type="context", description=f"A {slug}", reports_to="front", model=model)


@pytest.mark.parametrize("kind", EVERY_PROVIDER)
def test_a_leader_routes_each_turn_by_its_model(admin, api):
    save_team(admin, api.connect(admin), routing="model")
    where = {}
    for member in ("writer", "guide"):
        api.say({"agent": member}, "Here you are.")
        events = admin.say_streamed("front", "Help me with this", **where)
        [task] = data_of(events, "done")
        assert task["content"] == "Here you are.", task["error"]
        [route] = data_of(events, "route")
        assert (route["agent"], route["method"]) == (member, "model")
        where = {"conversation_id": task["conversation_id"]}


@pytest.mark.parametrize("kind", EVERY_PROVIDER)
def test_a_leader_plans_and_corrects_an_invalid_plan(admin, api):
    save_team(admin, api.connect(admin), strategy="project")
    steps = [step("draft", "writer", input="Write it"), human("review", "draft")]
    api.say({"steps": [step("draft", "nobody")]}, {"steps": steps})
    task = admin.say("front", "Launch it", mode="plan")
    assert task["status"] == "completed", task["error"]
    assert [each["id"] for each in json.loads(task["content"])["steps"]] == ["draft", "review"]


@pytest.mark.parametrize("kind", [AnthropicCompatible, DeepSeek])
def test_arguments_are_asked_for_by_a_schema_that_the_provider_would_refuse(admin, api):
    model = {"name": api.connect(admin), "tool_calls": "schema"}
    admin.save("sums", type="tool", tools=["divide"], model=model)
    api.say({"tool": "divide"}, {"a": 6, "b": 3}, {"tool": "(answer)"}, "Two.")
    assert admin.say("sums", "6 / 3?")["content"] == "Two."
    assert "2.0" in api.prompt
