"""The agents of `global`."""

import uuid

import pytest
from support.api import Org, ok
from support.prompts import system_prompt


@pytest.fixture
def curator(server):
    return Org(server, "global").admin


@pytest.fixture
def publish(curator):
    """Saves a global agent under a new slug, for the length of the test."""
    published = []

    def save(**spec):
        published.append(f"global-{uuid.uuid4().hex[:8]}")
        return curator.save(published[-1], **{"type": "context"} | spec)["slug"]

    yield save
    for slug in published:
        ok(curator.delete(f"/api/agents/{slug}"))


def test_everyone_uses_a_global_agent_until_their_own_shadows_it(admin, publish, model):
    slug = publish(instructions="Global.")
    model.say(*[system_prompt] * 4)
    assert admin.say(slug, "Hi")["content"] == "Global."
    admin.save(slug, type="context", instructions="Ours.")
    assert admin.say(slug, "Hi")["content"] == "Ours."
    [listed] = ok(admin.get("/api/agents", params={"q": slug}))["items"]
    [entry] = ok(admin.get("/api/catalogue", params={"q": slug}))["items"]
    assert (listed["org"], entry["org"]) == (admin.org, "global")
    by_name = admin.post(f"/agent-to-agent/global/{slug}/tasks", json={"message": "Hi"})
    assert ok(by_name)["content"] == "Global."
    ok(admin.delete(f"/api/agents/{slug}"))
    assert admin.say(slug, "Hi")["content"] == "Global."


def test_only_admins_of_global_curate(server, admin, curator, publish):
    slug = publish()
    builder = Org(server, "global").user("maker", "builder")
    for user in (admin, builder):
        assert user.delete(f"/api/agents/{slug}").status_code == 403
        assert user.post(f"/api/agents/{slug}/disable").status_code == 403
    assert builder.put(f"/api/agents/{slug}", json={"type": "context"}).status_code == 403
    ok(curator.post(f"/api/agents/{slug}/disable"))
    assert ok(admin.get("/api/catalogue", params={"q": slug}))["items"] == []
    assert admin.post(f"/api/catalogue/{slug}/copy").status_code == 404
    assert admin.post(admin.tasks(slug), json={"message": "Hi"}).status_code == 409


def test_a_global_agent_joins_only_the_team_that_lists_it(admin, publish):
    def chosen(leader):
        return ok(admin.post(f"/api/agents/{leader}/route", json={"message": "Hi"}))["agent"]

    slug, leader = publish(reports_to="boss"), publish(type="orchestrator")
    admin.save("boss", type="orchestrator")
    admin.save("intern", type="context", reports_to=leader)
    assert (chosen("boss"), chosen(leader)) == (None, None)
    admin.save("boss", type="orchestrator", team=[slug])
    assert chosen("boss") == slug
    admin.save(slug, type="context")
    ok(admin.post(f"/api/agents/{slug}/disable"))
    assert chosen("boss") is None


def test_a_global_agents_connection_is_the_callers(admin, publish, service):
    slug = publish(type="api", http={"connection": "billing", "response": "result.text"})
    assert "billing" in admin.say(slug, "Hi")["error"]
    admin.connect("billing", service.url)
    assert admin.say(slug, "Hi")["content"] == "done"


def test_a_copy_is_the_organisations_own_and_keeps_its_team(org, admin, curator, publish, model):
    leader = publish(type="orchestrator", description="Original", reports_to="elsewhere")
    member = publish(reports_to=leader)
    path = f"/api/catalogue/{leader}/copy"
    assert org.user("requester").post(path).status_code == 403
    copy = ok(admin.post(path, json={"slug": "ours"}))
    assert (copy["org"], copy["team"], "reports_to" in copy) == (admin.org, [member], False)
    assert admin.post(path, json={"slug": "ours"}).status_code == 409
    assert ok(admin.post(path))["slug"] == leader
    curator.save(leader, type="orchestrator", description="Changed")
    assert ok(admin.get(f"/api/catalogue/{leader}"))["description"] == "Changed"
    assert ok(admin.get("/api/agents/ours"))["description"] == "Original"
    model.say("Hello")
    assert admin.say("ours", "Hi")["metadata"]["resolvedBy"] == member
