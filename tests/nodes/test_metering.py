"""The models and tools that a graph in code calls by itself are counted, and held to budgets."""

import json
import threading

import pytest
from support.api import ok
from support.capped_replies import within_cap
from support.model_apis import Anthropic, Compatible, Reply
from support.model_apis.script import Usage
from support.model_apis.stand_in import RefusedError
from support.waiting import eventually

from interlock.server.testing.completions import CutOff


@pytest.fixture
def chat(own_chat):
    return own_chat


def timeline(chat):
    [first, *_] = reversed(ok(chat.customer.get(f"{chat.path}/runs")))
    return ok(chat.customer.get(f"/api/tasks/{first['run_id']}/timeline"))["items"]


def trace(chat):
    [run] = ok(chat.customer.get(f"{chat.path}/runs"))
    return ok(chat.admin.get(f"/api/tasks/{run['run_id']}/trace"))["items"]


def names(moments):
    return [(moment["kind"], moment["name"]) for moment in moments]


def test_each_model_and_tool_call_is_in_the_timeline_and_the_trace_once(chat, model):
    calls = [
        ("look_up", {"order": "A"}),
        ("look_up", {"order": "lost"}),
        ("receipt", {"order": "A"}),
    ]
    model.say(*([call] for call in calls), "It is done.")
    chat.say("agent")
    moments = timeline(chat)
    asked = [moment for moment in moments if moment["kind"] == "model"]
    assert names(asked) == [("model", "openai:gpt-4o-mini")] * 4
    assert asked[-1]["detail"]["output_tokens"] == 3
    assert asked[-1]["detail"]["usd"] > 0
    tools = [moment for moment in moments if moment["kind"] == "tool"]
    assert [(tool["name"], tool["detail"]["status"]) for tool in tools] == [
        ("look_up", "done"),
        ("look_up", "failed"),
        ("receipt", "done"),
    ]
    entries = trace(chat)
    assert [entry["kind"] for entry in entries] == [
        *("model", "tool", "model", "tool", "model", "action", "model")
    ]
    assert [(entry["args"], entry["result"]) for entry in entries[1:4:2]] == [
        ({"order": "A"}, "It came late."),
        ({"order": "lost"}, "It is lost."),
    ]
    last, sent = entries[-1], model.requests[-1]
    assert len(last["request"]["messages"]) == len(sent["messages"])
    assert last["request"]["tools"] == [tool["function"] for tool in sent["tools"]]
    assert (last["reply"]["message"]["content"], last["output_tokens"]) == ("It is done.", 3)


def test_a_sub_agents_calls_count_for_the_task_at_an_admins_price(chat, model):
    price = {"input": 0, "output": 1_000_000}
    ok(chat.admin.put("/api/models/openai:gpt-4o-mini", json={"price": price}))
    chat.admin.save("desk", type="graph", graph="manager")
    model.say([("delegate", {"task": "Look"})], "All is well.", "Done.")
    usage = chat.customer.say("desk", "Help")["metadata"]["usage"]
    assert (usage["calls"], usage["output_tokens"], usage["usd"]) == (3, 4, 4)


def test_the_gateways_calls_are_not_counted_twice(chat, model):
    model.say("Hello.")
    chat.say("gateway")
    assert names(timeline(chat)) == [("model", "openai:scripted")]


def test_a_budget_holds_the_first_call_until_more_is_granted(chat, model):
    chat.admin.save("desk", type="graph", graph="agent", budget={"tokens": 250})
    task = chat.customer.say("desk", "word " * 100)
    assert (task["status"], chat.waiting()["kind"]) == ("input_required", "budget")
    assert model.requests == []
    model.say("Hello.")
    ok(chat.admin.decide(chat.waiting()["id"]))
    assert chat.customer.outcome("desk", task)["content"] == "Hello."


def test_a_budget_asks_although_the_node_catches_every_error(chat, model):
    chat.admin.save("desk", type="graph", graph="catching_model", budget={"tokens": 100})
    task = chat.customer.say("desk", "Help")
    assert (task["status"], chat.waiting()["kind"]) == ("input_required", "budget")
    model.say("Hello.")
    ok(chat.admin.decide(chat.waiting()["id"]))
    assert chat.customer.outcome("desk", task)["content"] == "Hello."


@pytest.mark.parametrize("graph", ["two_model_calls", "blocking_model"])
def test_a_budget_stops_calls_that_block_or_bring_their_own_callbacks(chat, model, graph):
    chat.admin.save("desk", type="graph", graph=graph, budget={"tokens": 30, "on_exceeded": "stop"})
    model.say("a reply of five words")
    task = chat.customer.say("desk", "Help")
    assert task["status"] == "failed"
    assert "budget of desk" in task["error"]
    assert task["metadata"]["usage"]["total_tokens"] == 9


def test_a_members_budget_covers_its_graph(chat, model):
    chat.admin.save("front", type="orchestrator")
    budget = {"tokens": 10, "on_exceeded": "stop"}
    chat.admin.save("desk", type="graph", graph="agent", reports_to="front", budget=budget)
    task = chat.customer.say("front", "Help", metadata={"current_sub_agent": "desk"})
    assert "budget of desk" in task["error"]
    assert model.requests == []


OPENAI = {"model": "openai:gpt-4o-mini", "stream_usage": True}


def asking(chat, how, model=OPENAI, **order):
    return chat.customer.say("desk", json.dumps({"how": how, "model": model, **order}))


def allow(chat, tokens, by="budget"):
    budget = {"tokens": tokens, "on_exceeded": "stop"} if by == "budget" else None
    chat.admin.save("desk", type="graph", graph="asking", budget=budget)
    if by == "limit":
        ok(chat.admin.put("/api/spending-limits/daily", json={"tokens": tokens, "per": "day"}))


@pytest.mark.parametrize(
    ("how", "by", "streams"),
    [
        ("at_once", "budget", False),
        ("at_once", "limit", True),
        ("batch", "budget", True),
        ("in_threads", "limit", False),
    ],
)
def test_calls_at_once_spend_no_more_than_there_is(chat, model, how, by, streams):
    allow(chat, 1000, by)
    model.otherwise(within_cap(600))
    task = asking(chat, how, OPENAI | {"disable_streaming": not streams})
    assert 900 < task["metadata"]["usage"]["total_tokens"] <= 1000
    assert len(model.requests) == 2
    if how == "at_once":
        assert sorted(json.loads(task["content"])) == ["BudgetError", "BudgetError", "a " * 600]
    else:
        assert task["status"] == "failed"


def test_with_plenty_left_calls_run_side_by_side_and_as_they_were_written(chat, model):
    allow(chat, 1_000_000)
    together = threading.Barrier(3, timeout=30)
    model.otherwise(lambda _: str(together.wait()))
    assert sorted(json.loads(asking(chat, "at_once")["content"])) == ["0", "1", "2"]
    assert not any("max" in field for request in model.requests for field in request)


@pytest.mark.parametrize(
    ("how", "order"),
    [
        ("stream", {}),
        ("stream_in_thread", {"bind": {"max_tokens": 5000}}),
        ("structured", {}),
        ("retried", {}),
    ],
)
def test_a_reply_that_the_cap_has_cut_is_paid_once_and_not_handed_over(chat, model, how, order):
    allow(chat, 8400, "limit")
    model.say(lambda request: CutOff('{"text":"' + "a " * request["max_completion_tokens"]))
    task = asking(chat, how, **order)
    assert "spending limit is nearly used up" in task["error"]
    assert 4096 < task["metadata"]["usage"]["output_tokens"] < 4200


@pytest.mark.parametrize("streams", [True, False])
def test_a_whole_reply_that_is_invalid_is_not_taken_for_one_that_was_cut(chat, model, streams):
    allow(chat, 1000)
    model.say('{"text": 7}')
    task = asking(chat, "invalid", OPENAI | {"disable_streaming": not streams})
    assert json.loads(task["content"]) == ["Invalid."]
    assert 0 < task["metadata"]["usage"]["output_tokens"] < 20


@pytest.mark.parametrize("how", ["blocking_batch", "blocking_branches"])
def test_an_async_node_can_block_on_calls_in_langchains_threads(chat, model, how):
    allow(chat, 1000)
    model.say("Hello.", "Hello.")
    assert json.loads(asking(chat, how)["content"]) == ["Hello."] * 2


def test_a_reply_from_langchains_cache_costs_nothing(chat, model):
    allow(chat, 1000)
    model.say("Hello there.")
    task = asking(chat, "cached")
    assert json.loads(task["content"]) == ["Hello there."] * 2
    assert task["metadata"]["usage"]["output_tokens"] == 2


def test_a_call_that_a_cancel_leaves_behind_counts_for_its_task(chat, model):
    allow(chat, 1000, "limit")
    may_answer = threading.Event()
    model.otherwise(lambda _: str(may_answer.wait(30)))
    task = chat.customer.say("desk", json.dumps({"how": "in_threads", "model": OPENAI}), wait=False)
    eventually(lambda: model.requests)
    ok(chat.customer.post(f"{chat.customer.tasks('desk')}/{task['task_id']}/cancel"))
    usage = chat.customer.outcome("desk", task)["metadata"]["usage"]
    may_answer.set()
    assert (usage["calls"], usage["estimated"]) == (1, True)


def test_a_tool_call_that_breaks_off_counts_by_its_length(chat):
    allow(chat, 100_000)
    with Anthropic() as api:
        api.say(Reply(calls=[("save", {"text": "word " * 400})], ending="error"))
        claude = {"model": f"anthropic:{api.model}", "base_url": api.base_url, "api_key": api.key}
        task = asking(chat, "stream", claude)
    assert task["metadata"]["usage"]["output_tokens"] > 450


def test_a_budget_that_has_cut_a_reply_asks_for_more(chat):
    chat.admin.save("desk", type="graph", graph="asking", budget={"tokens": 100})
    with Anthropic() as api:
        api.say(Reply("Once", ending="length", usage=Usage(5, 95)), "Brief.")
        claude = {"model": f"anthropic:{api.model}", "base_url": api.base_url, "api_key": api.key}
        task = asking(chat, "plainly", claude)
        assert (task["status"], api.requests[0]["max_tokens"] < 100) == ("input_required", True)
        ok(chat.admin.decide(chat.waiting()["id"]))
        assert chat.customer.outcome("desk", task)["content"] == "Brief."


@pytest.mark.parametrize("how", ["within_stream", "within_chain"])
def test_a_call_does_not_wait_for_the_stream_that_its_own_code_reads(chat, model, how):
    allow(chat, 1000)
    model.say("Outer.", "Inner.")
    assert json.loads(asking(chat, how)["content"]) == ["Inner."]


def test_a_batch_of_a_text_model_does_not_wait_for_itself(chat):
    allow(chat, 1000)
    assert json.loads(asking(chat, "text_batch")["content"]) == ["Inner."] * 2


def test_a_cap_that_is_refused_is_left_out(chat):
    def check(body):
        if "max_completion_tokens" in body:
            raise RefusedError("That is more than the window holds.")

    allow(chat, 10_000)
    with Compatible() as api:
        api.check = check
        api.say("Hello.")
        task = asking(chat, "plainly", OPENAI | {"base_url": api.base_url, "api_key": api.key})
    assert (task["content"], len(api.refusals)) == ("Hello.", 1)


def test_a_model_that_is_one_of_our_agents_does_not_wait_for_its_caller(chat, model):
    allow(chat, 1000, "limit")
    chat.admin.save("writer", type="context")
    model.say("Hello.")
    key = chat.admin.headers["Authorization"].removeprefix("Bearer ")
    ours = {"model": "openai:writer", "base_url": f"{chat.admin.server.url}/v1", "api_key": key}
    assert asking(chat, "plainly", ours)["content"] == "Hello."


def test_an_answer_that_ends_at_the_models_own_cap_is_incomplete(chat, model):
    chat.admin.save("desk", type="graph", graph="asking")
    model.say(within_cap(200))
    task = asking(chat, "plainly", bind={"max_tokens": 2})
    assert (task["content"], task["incomplete"]) == ("a a ", "length")
