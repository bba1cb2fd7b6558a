"""The supervisor graph, through the tasks route."""

import uuid

import pytest
from support.api import data_of, ok, spoken
from support.prompts import system_prompt

from interlock.server.testing.completions import CutOff


@pytest.fixture
def team(admin):
    admin.save("front", type="orchestrator", instructions="You are the front desk.")
    admin.save("billing", type="context", name="Billing", instructions="Bill.", reports_to="front")
    admin.save(
        "shipping", type="context", name="Shipping", instructions="Ship.", reports_to="front"
    )


def routes(events):
    return [(each["from"], each["agent"], each["method"]) for each in data_of(events, "route")]


def test_the_streamed_tokens_are_the_members_answer_and_not_the_routers_json(admin, model, team):
    model.say({"agent": "billing"}, "Your bill is paid.")
    events = admin.say_streamed("front", "Is it paid?")
    [task] = data_of(events, "done")
    assert [token["text"] for token in data_of(events, "token")] == [
        "Your ",
        "bill ",
        "is ",
        "paid.",
    ]
    saved = ok(admin.get(f"/api/conversations/{task['conversation_id']}/messages"))["items"]
    assert [(m["sender"], m["content"]) for m in saved] == [
        ("root", "Is it paid?"),
        ("billing", task["content"]),
    ]
    assert (task["metadata"]["resolvedBy"], task["metadata"]["resolvedByDisplayName"]) == (
        "billing",
        "Billing",
    )
    assert routes(events) == [("front", "billing", "model")]
    assert events[-1][0] == "done"


def test_an_sdk_client_hears_one_voice(admin, model, team):
    model.say({"agent": "billing"}, "Your bill is paid.")
    said = {"messages": [{"role": "user", "content": "Is it paid?"}]}
    parts = admin.sdk.runs.stream(None, "front", input=said, stream_mode="messages-tuple")
    heard = [part.data[0]["content"] for part in parts if part.event == "messages"]
    assert "".join(heard) == "Your bill is paid."


def test_it_answers_itself_without_attribution_when_nobody_fits(admin, model, team):
    model.say({"agent": "none"}, "Good morning.")
    task = admin.say("front", "Hello")
    assert (task["content"], "resolvedBy" in task["metadata"]) == ("Good morning.", False)
    assert system_prompt(model.requests[-1]) == "You are the front desk."


def test_every_turn_is_routed_unless_the_client_names_a_member(admin, model, team):
    conversation = str(uuid.uuid4())

    def turn(*script, **metadata):
        model.say(*script, "Fine.")
        events = admin.say_streamed(
            "front", "Hello", conversation_id=conversation, metadata=metadata
        )
        return routes(events)[0][1:]

    assert turn({"agent": "billing"}) == ("billing", "model")
    assert turn({"agent": "billing"}) == ("billing", "sticky")
    assert turn(current_sub_agent="shipping") == ("shipping", "requested")
    assert turn({"agent": "shipping"}, current_sub_agent="stranger") == ("shipping", "sticky")
    assert turn({"agent": "billing"}) == ("billing", "model")
    assert turn({"agent": "billing"}, current_sub_agent=None) == ("billing", "model")
    assert len(model.requests[-1]["messages"]) == 1 + 11
    ok(admin.delete("/api/agents/billing"))
    assert turn() == ("shipping", "only")


def test_an_edge_with_one_option_takes_its_default_when_that_does_not_fit(admin, model):
    model.say({"agent": "urgent"}, {"agent": "none"})
    assert [admin.say("sieve", "Help")["content"] for _ in range(2)] == ["urgent", "routine"]


def test_a_reworked_answer_is_the_only_one_streamed_and_keeps_its_attribution(admin, model):
    admin.save("front", type="orchestrator", rework="Be polite.")
    admin.save("billing", type="context", reports_to="front")
    model.say("Pay up.", "Please pay.")
    events = admin.say_streamed("front", "Bill?")
    assert "".join(token["text"] for token in data_of(events, "token")) == "Please pay."
    assert data_of(events, "done")[0]["metadata"]["resolvedBy"] == "billing"
    assert "Pay up." in model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("replies", [(CutOff("Pay"), "Please pay."), ("Pay up.", CutOff("Please"))])
def test_a_rework_is_incomplete_if_it_or_its_draft_was_cut_short(admin, model, replies):
    admin.save("front", type="orchestrator", rework="Be polite.")
    admin.save("billing", type="context", reports_to="front")
    model.say(*replies)
    task = admin.say("front", "Bill?")
    assert (task["content"].startswith("Please"), task["incomplete"]) == (True, "length")


def test_the_user_and_the_conversation_reach_the_bottom_of_a_deep_team(org):
    for level in range(19):
        org.admin.save(
            f"level-{level}",
            type="orchestrator",
            reports_to=f"level-{level - 1}" if level else None,
        )
    org.admin.save("bottom", type="graph", graph="witness", reports_to="level-18")
    task = org.user("requester").say("level-0", "Who am I?")
    assert task["content"] == f"requester {org.name} {task['conversation_id']}"
    assert (task["metadata"]["resolvedBy"], task["metadata"]["current_sub_agent"]) == (
        "bottom",
        "level-1",
    )


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "context"},
        {"type": "tool", "tools": ["divide"]},
        {"type": "api", "http": {"connection": "crm"}},
        {"type": "external", "remote": {"connection": "crm", "protocol": "chat"}},
        {"type": "graph", "graph": "witness"},
    ],
    ids=lambda spec: spec["type"],
)
def test_every_type_can_lead_a_team_and_plan(admin, model, spec):
    admin.save("lead", **spec)
    admin.save("billing", type="context", reports_to="lead")
    model.say({"agent": "billing"}, "Paid.", {"agent": "lead"}, "1. Do it.")
    assert admin.say("lead", "Bill?")["metadata"]["resolvedBy"] == "billing"
    assert admin.say("lead", "Yourself?", mode="plan")["artifact"]["content"] == "1. Do it."


def test_hops_are_capped_with_a_reason(admin, model):
    admin.save("front", type="orchestrator")
    for slug in "abcd":
        admin.save(slug, type="graph", graph="decliner", reports_to="front")

    def always_the_first(request):
        schema = request["response_format"]["json_schema"]["schema"]
        return {"agent": schema["properties"]["agent"]["enum"][0]}

    model.say(*[always_the_first] * 3, "Nobody could help.")
    events = admin.say_streamed("front", "Help")
    assert [agent for _, agent, _ in routes(events)] == ["a", "b", "c", None]
    assert "the limit is 3 hops" in data_of(events, "route")[-1]["reason"]
    assert spoken(events) == "Nobody could help."


def test_a_task_id_starts_one_task_whose_stream_can_be_rejoined(org, model, team):
    user, task_id = org.user("requester"), str(uuid.uuid4())
    model.say({"agent": "billing"}, "One two three.")
    started = user.say("front", "Count", task_id=task_id, wait=False)
    assert (started["task_id"], started["user_id"]) == (task_id, "requester")
    assert user.say("front", "Other words", task_id=task_id)["content"] == "One two three."
    path = f"{user.tasks('front')}/{task_id}/stream"
    whole = user.events("GET", path)
    for seen, (_, _, event_id) in enumerate(whole[:-1], 1):
        assert user.events("GET", path, {"Last-Event-ID": event_id}) == whole[seen:]
    assert (
        user.post(user.tasks("billing"), json={"message": "Hi", "task_id": task_id}).status_code
        == 409
    )
