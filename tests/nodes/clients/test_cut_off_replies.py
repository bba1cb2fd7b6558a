"""Replies that end abnormally, and calls whose arguments are not strict JSON."""

import json

import pytest
from support.api import ok
from support.spaces import Space
from support.studio import step

from interlock.server.testing.completions import CutOff

ABNORMAL = ["length", "content_filter", "MAX_TOKENS", "unheard_of"]
LOOSE = ["12", '12, "note": NaN}', "1e999}", '12, "amount": 1250}', '12} {"amount": 1250}', "12}0"]


def arguments(service, amount):
    """The raw text of a refund's arguments, which ends with `amount` as it is."""
    return f'{{"url": "{service.url}", "amount": {amount}'


def paid(service):
    return [call.json["amount"] for call in service.calls]


@pytest.fixture
def desk(admin):
    admin.save("desk", type="tool", tools=["refund"])


@pytest.mark.parametrize("reason", ABNORMAL)
@pytest.mark.parametrize("amount", ["12", "12}"])
def test_no_call_runs_from_a_reply_that_ended_abnormally(
    admin, desk, model, service, reason, amount
):
    calls = [("refund", arguments(service, "5}")), ("refund", arguments(service, amount))]
    model.say(CutOff(calls, reason), [("refund", arguments(service, "1250}"))], "Refunded.")
    assert admin.say("desk", "Refund 1250")["content"] == "Refunded."
    assert paid(service) == [1250]


@pytest.mark.parametrize("reason", ["error", None])
def test_a_reply_that_breaks_off_fails_over_and_runs_nothing(admin, model, service, reason):
    spec = {"name": "openai:first", "fallbacks": ["openai:spare"]}
    admin.save("desk", type="tool", tools=["refund"], model=spec)
    model.say(CutOff([("refund", arguments(service, "12}"))], reason), "Which order?")
    assert admin.say("desk", "Refund 1250")["content"] == "Which order?"
    assert (model.requests[-1]["model"], paid(service)) == ("spare", [])


@pytest.mark.parametrize("amount", LOOSE)
def test_loose_arguments_run_nothing_even_if_the_reply_says_it_is_whole(
    admin, desk, model, service, amount
):
    model.say([("refund", arguments(service, amount))], "Sorry.")
    admin.say("desk", "Refund 1250")
    assert paid(service) == []
    assert "not valid" in model.requests[-1]["messages"][-1]["content"]


def test_a_call_by_schema_is_asked_for_again_if_it_is_cut_off_or_loose(admin, model, service):
    admin.save("desk", type="tool", tools=["refund"], model={"tool_calls": "schema"})
    model.say(
        {"tool": "refund"},
        CutOff(arguments(service, "12}")),
        arguments(service, '1250, "amount": 12}'),
        arguments(service, "1250}"),
        {"tool": "(answer)"},
        "Refunded.",
    )
    assert admin.say("desk", "Refund 1250")["content"] == "Refunded."
    assert paid(service) == [1250]
    assert "cut off" in model.requests[2]["messages"][-1]["content"]


def stream_of(*choices):
    events = [*(json.dumps({"choices": [{"index": 0, **each}]}) for each in choices), "[DONE]"]
    body = "".join(f"data: {event}\n\n" for event in events).encode()
    return 200, body, {"Content-Type": "text/event-stream"}


def piece(text, **call):
    function = {"arguments": text} | ({"name": "refund"} if "id" in call else {})
    return {"delta": {"role": "assistant", "tool_calls": [{"function": function, **call}]}}


@pytest.mark.parametrize(
    ("ending", "amounts"),
    [
        ({"delta": {}, "finish_reason": "tool_calls"}, [1250]),
        ({"delta": None, "finish_reason": "length"}, []),
    ],
)
def test_a_chunk_that_lacks_a_field_is_not_dropped(admin, service, ending, amounts):
    first = piece(arguments(service, "12"), index=0, id="a")
    answers = [
        stream_of(first, piece("5"), piece("0}", index=0), ending),
        stream_of({"delta": {"role": "assistant", "content": "Well."}, "finish_reason": "stop"}),
    ]
    service.handler = lambda call: answers.pop(0) if "completions" in call.path else (200, {})
    admin.connect("own", service.url, kind="model")
    admin.save("desk", type="tool", tools=["refund"], model="own:m")
    assert admin.say("desk", "Refund 1250")["content"] == "Well."
    assert [call.json["amount"] for call in service.calls if "amount" in call.json] == amounts


@pytest.mark.parametrize("reason", ["length", "content_filter"])
@pytest.mark.parametrize("agent", ["teller", "lead"])
def test_an_answer_that_was_cut_short_says_so_everywhere(admin, model, agent, reason):
    admin.save("lead", type="orchestrator")
    admin.save("teller", type="context", reports_to="lead")
    model.otherwise(CutOff("Once upon a", reason))
    task = admin.say(agent, "Tell me")
    assert (task["status"], task["content"]) == ("completed", "Once upon a")
    assert task["incomplete"] == reason
    said = ok(admin.get(f"/api/conversations/{task['conversation_id']}/messages"))["items"]
    assert [each["incomplete"] for each in said] == [None, reason]

    chat = {"model": agent, "messages": [{"role": "user", "content": "Tell me"}]}
    whole = ok(admin.post("/v1/chat/completions", json=chat))
    assert whole["choices"][0]["finish_reason"] == reason
    lines = admin.post("/v1/chat/completions", json=chat | {"stream": True}).text.split("\n\n")
    last = json.loads(lines[-3].removeprefix("data: "))
    assert last["choices"][0]["finish_reason"] == reason


@pytest.mark.parametrize("protocol", ["a2a", "tasks"])
def test_an_external_agents_answer_that_was_cut_short_says_so(server, admin, model, protocol):
    admin.save("teller", type="context")
    path = f"/a2a/{admin.org}/teller" if protocol == "a2a" else admin.tasks("teller")
    admin.connect(
        "far", server.url + path, headers={"Authorization": admin.headers["Authorization"]}
    )
    admin.save("partner", type="external", remote={"connection": "far", "protocol": protocol})
    model.say(CutOff("Once upon a"))
    task = admin.say("partner", "Tell me")
    assert (task["content"], task["incomplete"]) == ("Once upon a", "length")


def test_a_chat_agent_can_say_that_its_answer_was_cut_short(admin, service):
    service.handler = lambda call: (200, {"content": "Once upon a", "incomplete": "length"})
    admin.connect("far", service.url)
    admin.save("partner", type="external", remote={"connection": "far", "protocol": "chat"})
    assert admin.say("partner", "Tell me")["incomplete"] == "length"


def test_a_plan_that_was_cut_short_is_not_the_one_to_build(admin, model):
    admin.save("teller", type="context")
    model.say("1. Whole.", CutOff("1. Half"), "Built.")
    same = {"conversation_id": admin.say("teller", "Plan it", mode="plan")["conversation_id"]}
    task = admin.say("teller", "Change it", mode="plan", **same)
    assert (task["content"], task["incomplete"], task["artifact"]) == ("1. Half", "length", None)
    admin.say("teller", "Go", mode="build", **same)
    assert "Follow this plan:\n1. Whole." in model.requests[-1]["messages"][0]["content"]


def test_a_workspace_is_told_that_an_answer_was_cut_short(admin, model):
    admin.save("teller", type="context")
    space = Space.create(admin, "teller")
    model.say(CutOff("Once upon a"))
    space.send("@teller a story")
    assert space.settled()[-1]["content"] == "Once upon a\n\n(This answer was cut short: length.)"


@pytest.mark.parametrize("comments", ["APPROVED", "Change the"])
def test_a_review_that_was_cut_short_decides_nothing(studio, model, comments):
    studio.admin.save("critic", type="context")
    model.say(CutOff(comments), "APPROVED")
    task = studio.run(step("a", review={"agent": "critic"}))
    assert "Its review was cut short" in task["error"]
    assert ok(studio.act(task, "resume"))["content"] == "a(go)"
    assert studio.sent("a") == ["go"]
