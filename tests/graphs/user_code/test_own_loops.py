"""A sync node can run our nodes, the store and a subgraph under `asyncio.run`."""

import pytest
from support.api import ok
from support.sdk import parts_of, say, texts
from support.waiting import eventually


@pytest.fixture
def chat(own_chat):
    return own_chat


def test_a_subgraph_streams_pauses_and_acts_once(chat, model):
    model.say("Nice dog.", {"agent": "prepare"})
    chat.graph = "errand"
    stream = list(
        chat.customer.sdk.runs.stream(
            chat.thread,
            **chat.body(input=say("My dog is called Rex.")),
            stream_mode=["custom", "messages-tuple"],
            stream_subgraphs=True,
        )
    )
    stream = [part._replace(event=part.event.partition("|")[0]) for part in stream]
    assert parts_of(stream, "custom") == [40]
    assert "".join(chunk["content"] for chunk, _ in parts_of(stream, "messages")) == "Nice dog."
    assert "Rex" in model.requests[0]["messages"][0]["content"]
    assert chat.sent == []
    chat.decide(chat.fran)
    assert texts(ok(chat.resume(chat.customer, "No.")))[1:] == ["Nice dog.", "Paid.", "No."]
    assert chat.sent == [{"on": "own loop", "amount": 5}]


def test_an_agents_gated_tool_runs_once_on_its_own_loop_and_its_model_is_counted(chat, model):
    model.say([("ship", {"boxes": 2})], "Done.")
    chat.say("shipping")
    chat.decide(chat.fran)
    assert chat.sent == [{"on": "own loop", "boxes": 2}]
    assert chat.messages[-1]["content"] == "Done."
    first = ok(chat.customer.get(f"{chat.path}/runs"))[-1]
    moments = ok(chat.customer.get(f"/api/tasks/{first['run_id']}/timeline"))["items"]
    assert [moment["kind"] for moment in moments].count("model") == 2


@pytest.mark.parametrize(
    ("graph", "choice"),
    [("delegating", {"agent": "letters"}), ("coordinating", [("letters", {"message": "Write"})])],
)
def test_a_supervisors_member_stays_on_its_own_loop(chat, model, graph, choice):
    chat.admin.save("writer", type="context")
    model.say(choice, "Dear team,", "Written.")
    assert texts(chat.say(graph))[-1] == "Written."
    assert chat.sent == [{"on": "own loop"}]


def test_a_cancel_reaches_a_gated_function(chat):
    run = chat.start("waiting")
    eventually(lambda: chat.sent)
    chat.customer.sdk.runs.cancel(chat.thread, run["run_id"], wait=True)
    eventually(lambda: chat.sent == [{"has": "begun"}, {"has": "been cancelled"}])
    assert [action["status"] for action in chat.actions] == ["unknown"]


def test_a_cancel_reaches_a_plain_node_and_no_other_starts(chat):
    run = chat.start("waiting_plainly")
    eventually(lambda: chat.sent)
    chat.customer.sdk.runs.cancel(chat.thread, run["run_id"], wait=True)
    eventually(lambda: {"has": "ended"} in chat.sent)
    assert [call["has"] for call in chat.sent] == ["begun", "been cancelled", "ended"]


def test_a_call_without_await_fails_if_it_would_block_an_awaited_one(chat):
    error = chat.say("mixing")["__error__"]
    assert "without `await`, which blocks the event loop on which an earlier" in error["message"]
    assert [(action["name"], action["status"]) for action in chat.actions] == [("pack", "done")]


def test_a_task_that_was_set_aside_resumes_its_subgraphs(chat, model):
    chat.admin.save("front", type="orchestrator")
    chat.admin.save("desk", type="graph", graph="paying", reports_to="front")
    chat.admin.save("other", type="context", reports_to="front")
    task = chat.customer.say("front", "Pay", metadata={"current_sub_agent": "desk"})
    model.say({"agent": "other"}, "Hello.")
    chat.customer.say("front", "Are you there?", conversation_id=task["conversation_id"])
    ok(chat.fran.decide(chat.waiting()["id"]))
    assert chat.customer.outcome("front", task)["content"] == "Filed."
    assert [action["status"] for action in chat.actions] == ["done"]
