"""Steps that share a budget or a spending limit, also while they run side by side."""

import threading

import pytest
from support.api import ok
from support.capped_replies import calls_in_line, within_cap
from support.studio import statuses, step
from support.waiting import eventually

FIVE = [step(f"part{number}", "writer") for number in range(5)]
A_DOLLAR_A_TOKEN = {"price": {"input": 1_000_000, "output": 1_000_000}}


@pytest.fixture(params=["budget", "limit"])
def allow(request, studio):
    """Gives the workflow an amount to spend, and returns how its refusal begins."""
    studio.admin.save("writer", type="context")

    def allow(**amount):
        if request.param == "budget":
            studio.admin.save("boss", type="orchestrator", budget=amount | {"on_exceeded": "stop"})
            return "The budget of boss does not cover"
        ok(studio.admin.put("/api/spending-limits/daily", json=amount | {"per": "day"}))
        return "spending limit for today"

    return allow


def overlapping(server, model, reply):
    """Have the first reply come only once another call wants to begin, or has."""

    def first(request):
        eventually(lambda: len(model.requests) > 1 or calls_in_line(server) > 1)
        return reply(request)

    model.say(first)
    model.otherwise(reply)


@pytest.mark.parametrize("unit", ["tokens", "usd"])
def test_parallel_steps_together_spend_no_more_than_there_is(studio, server, model, allow, unit):
    ok(studio.admin.put("/api/models/openai:scripted", json=A_DOLLAR_A_TOKEN))
    refusal = allow(**{unit: 1000})
    overlapping(server, model, within_cap(600))
    task = studio.run(*FIVE)
    assert refusal in task["error"]
    assert 900 < task["metadata"]["usage"]["total_tokens"] <= 1000
    assert list(statuses(task).values()).count("completed") == 1


def test_what_others_have_only_reserved_cuts_and_refuses_no_step(studio, server, model, allow):
    allow(tokens=1000)
    overlapping(server, model, within_cap(150))
    task = studio.run(*FIVE)
    assert (task["status"], len(model.requests)) == ("completed", 5)


@pytest.mark.parametrize(("tokens", "max_tokens"), [(1000, 100), (400_000, None)])
def test_steps_run_side_by_side_while_all_their_replies_fit(
    studio, model, allow, tokens, max_tokens
):
    allow(tokens=tokens)
    studio.admin.save("writer", type="context", model={"max_tokens": max_tokens})
    together = threading.Barrier(5, timeout=30)
    model.otherwise(lambda _: f"Reply {together.wait()}")
    assert studio.run(*FIVE)["status"] == "completed"


def test_an_answer_that_is_cut_by_the_last_of_the_money_reaches_no_later_step(studio, model, allow):
    refusal = allow(tokens=200)
    model.say(within_cap(600))
    task = studio.run(step("one", "writer"), step("b", "b", "one"))
    assert (task["status"], statuses(task)["one"], studio.sent("b")) == ("failed", "failed", [])
    assert refusal in task["error"]
