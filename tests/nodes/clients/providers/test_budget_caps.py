"""A provider is told where the budget ends, in a way that costs no request its answer."""

import pytest
from support.api import ok
from support.model_apis import Anthropic, AzureChat, Compatible, Gemini, Ollama, OpenAI, Reply
from support.model_apis.script import Usage
from support.model_apis.stand_in import RefusedError


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        (OpenAI, "max_output_tokens"),
        (AzureChat, "max_completion_tokens"),
        (Anthropic, "max_tokens"),
        (Gemini, "maxOutputTokens"),
        (Ollama, "num_predict"),
    ],
)
def test_a_request_is_capped_at_what_is_left_also_if_it_is_not_streamed(admin, api, field):
    output = {"properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    model = api.connect(admin)
    admin.save(
        "sums", type="tool", tools=["divide"], model=model, output=output, budget={"tokens": 2000}
    )
    api.say(Reply("Two.", usage=Usage(100, 900)), {"sum": 2})
    assert admin.say("sums", "6 / 3?")["data"] == {"sum": 2}
    settings = (
        body.get("generationConfig") or body.get("options") or body for body in api.requests
    )
    streamed, whole = (each[field] for each in settings)
    assert 500 < whole < 1000 < streamed < 2000


@pytest.mark.parametrize("kind", [Compatible])
def test_a_cap_that_is_refused_is_left_out_and_changes_nothing_else(admin, api):
    def check(body):
        if body.get("max_tokens", 0) > 8192:
            raise RefusedError("This model's maximum context length is 9000 tokens.")
        if "temperature" in body:
            raise RefusedError("Unsupported parameter: temperature")

    api.check = check
    model = {"name": api.connect(admin), "temperature": 0}
    api.say("One.", "Two.", "Three.")
    admin.save("teller", type="context", model=model, budget={"tokens": 12_000})
    assert admin.say("teller", "Hello")["content"] == "One."
    refusals = len(api.refusals)
    assert (admin.say("teller", "Hello")["content"], len(api.refusals)) == ("Two.", refusals)
    admin.save("teller", type="context", model=model, budget={"tokens": 400})
    assert admin.say("teller", "Hello")["content"] == "Three."
    assert [0 < body.get("max_tokens", 0) < 400 for body in api.requests] == [False, False, True]


@pytest.mark.parametrize("kind", [OpenAI])
def test_a_task_whose_budget_went_on_reasoning_asks_for_more(admin, api):
    admin.save("thinker", type="context", model=api.connect(admin), budget={"tokens": 1000})
    api.say(Reply(ending="length", usage=Usage(20, 980, reasoning=980)), "Two.")
    task = admin.say("thinker", "6 / 3?")
    assert (task["status"], len(api.requests)) == ("input_required", 1)
    ok(admin.decide(task["approvals"][0]))
    assert admin.outcome("thinker", task)["content"] == "Two."


@pytest.mark.parametrize("kind", [OpenAI])
def test_a_reply_that_needs_more_than_a_whole_budget_asks_for_twice_as_much(admin, api):
    admin.save("thinker", type="context", model=api.connect(admin), budget={"tokens": 1000})
    cut = [Reply(ending="length", usage=Usage(20, used - 20)) for used in (1000, 1000, 2000)]
    api.say(*cut, "Two.")
    task = admin.say("thinker", "6 / 3?")
    asked = []
    while task["status"] == "input_required":
        [approval] = task["approvals"]
        asked.append(ok(admin.get(f"/api/approvals/{approval}"))["action"]["args"]["tokens"])
        ok(admin.decide(approval))
        task = admin.outcome("thinker", task)
    assert (asked, task["content"]) == ([1000, 2000, 4000], "Two.")
    assert 3000 < api.requests[-1]["max_output_tokens"] < 4000
