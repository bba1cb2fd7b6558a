"""Budgets, for a whole task across its sub-agents."""

import pytest
from support.api import Org, ok
from support.cluster import kill
from support.project import CONFIG

from interlock.server.testing import Server

CALL = [("divide", {"a": 6, "b": 3})]


def words(count):
    """The scripted model counts a token per word. The date and the user take eleven."""
    return "a " * count


@pytest.fixture
def team(admin):
    def make(budget, **member):
        admin.save("front", type="orchestrator", rework="Polish it.", budget=budget)
        admin.save("writer", type="context", reports_to="front", **member)

    return make


def test_a_members_calls_count_against_its_leaders_budget(admin, model, team):
    team({"tokens": 100, "on_exceeded": "stop"})
    model.say(words(120))
    task = admin.say("front", "Write")
    assert task["status"] == "failed"
    assert "The budget of front does not cover the next model call" in task["error"]
    assert "132 of 100 tokens, and the prompt has about" in task["error"]
    model.say("Short.", "Polished.")
    assert admin.say("front", "Write less")["content"] == "Polished."


def test_a_members_own_budget_covers_only_its_own_calls(admin, model):
    admin.save("front", type="orchestrator", rework="Polish it.")
    admin.save(
        "writer", type="context", reports_to="front", budget={"tokens": 50, "on_exceeded": "stop"}
    )
    model.say(words(120), "Polished.")
    assert admin.say("front", "Write")["content"] == "Polished."
    assert "budget of writer" in admin.say("front", words(200))["error"]


def test_only_an_approver_grants_more(org, model, team):
    team({"tokens": 200})
    requester = org.user("requester")
    model.say(words(190))
    task = requester.say("front", "Write")
    [approval] = org.admin.inbox()
    assert (approval["kind"], approval["action"]["args"]) == ("budget", {"tokens": 200})
    assert requester.decide(approval["id"]).status_code == 403
    assert org.admin.decide(approval["id"], "respond", message="Fine").status_code == 422
    model.say("Polished.")
    ok(org.admin.decide(approval["id"]))
    assert requester.outcome("front", task)["content"] == "Polished."


def test_a_refused_request_for_more_stops_the_task(admin, model, team):
    team({"tokens": 100})
    model.say(words(120))
    task = admin.say("front", "Write")
    ok(admin.decide(task["approvals"][0], "reject"))
    assert admin.outcome("front", task)["error"].endswith("The request for more was rejected.")


def test_a_budget_in_money_needs_a_price(admin, model, team):
    team({"usd": 0.01, "on_exceeded": "stop"})
    assert "openai:scripted has no price" in admin.say("front", "Write")["error"]
    ok(admin.put("/api/models/openai:scripted", json={"price": {"input": 0, "output": 100}}))
    model.say(words(120))
    assert "$0.012 of $0.01" in admin.say("front", "Write")["error"]


def test_parallel_sub_agents_share_one_budget_across_a_restart(tmp_path, model_env, model):
    with Server(tmp_path, ["--config", str(CONFIG)], model_env) as server:
        admin = Org(server).admin
        for slug in ("first", "second", "third"):
            admin.save(slug, type="context", instructions="words " * 100)
        # Each prompt is counted as 180 tokens beforehand, and as 112 by the provider.
        admin.save("panel", type="graph", graph="panel", budget={"tokens": 390})
        model.say(words(10), words(10))
        task = admin.say("panel", "Views?")
        assert (len(task["approvals"]), len(model.requests)) == (1, 2)

        kill(server)
        server.start()
        assert admin.task("panel", task)["metadata"]["usage"]["total_tokens"] == 244
        model.say(words(10))
        ok(admin.decide(task["approvals"][0]))
        done = admin.outcome("panel", task)
        assert (done["status"], done["metadata"]["usage"]["total_tokens"]) == ("completed", 366)


def test_a_member_that_pauses_for_more_goes_on(admin, model):
    admin.save("front", type="orchestrator", budget={"tokens": 100})
    admin.save("writer", type="context", reports_to="front")
    task = admin.say("front", words(250))
    model.say("Done.")
    ok(admin.decide(task["approvals"][0]))
    assert admin.outcome("front", task)["content"] == "Done."
