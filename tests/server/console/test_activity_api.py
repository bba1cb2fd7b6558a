"""Tasks, timelines and figures: a user's own, or for an admin the organisation's."""

import pytest
from support.api import Org, ok
from support.database import database_of
from support.spaces import Space
from support.studio import Studio, human, step


def items(user, path, **params):
    return ok(user.get(path, params=params))["items"]


@pytest.fixture
def day(org, admin, refunds, service, model):
    """A refund that was delegated and approved, and a colleague's that failed."""
    admin.save("desk", type="orchestrator", routing="model")
    admin.save("other", type="context", reports_to="desk")
    refunds(reports_to="desk", http={"retries": 0})
    ok(admin.put("/api/models/openai:scripted", json={"price": {"input": 1, "output": 1}}))
    model.otherwise({"agent": "refunds"})
    tasks = []
    for user, status in ((org.user("requester"), 200), (org.user("colleague"), 400)):
        service.handler = lambda _, status=status: (status, {"result": {"text": "done"}})
        task = user.say("desk", f"Refund for {user.name}")
        ok(admin.decide(task["approvals"][0]))
        tasks.append(user.outcome("desk", task))
    return tasks


def test_tasks_are_listed_filtered_and_paged(org, server, admin, day):
    requester = org.user("requester")
    [own] = items(requester, "/api/tasks")
    assert (own["agent"], own["message"]) == ("desk", "Refund for requester")
    assert day[0].items() <= own.items()
    first = ok(admin.get("/api/tasks?limit=1"))
    both = first["items"] + items(admin, "/api/tasks", after=first["next"])
    assert [each["status"] for each in both] == ["failed", "completed"]
    assert items(admin, "/api/tasks", status="failed", agent="refunds") == first["items"]
    assert items(admin, "/api/tasks", agent="other") == []
    assert items(requester, "/api/tasks", conversation_id=day[1]["conversation_id"]) == []
    assert items(Org(server).admin, "/api/tasks") == items(admin, "/api/conversations") == []
    assert [each["title"] for each in items(requester, "/api/conversations")] == [own["message"]]


def test_a_status_filter_finds_exactly_the_tasks_that_show_that_status(org, admin, service):
    studio = Studio(org, service)
    studio.agents("fetch", "broken")
    studio.agents("gated", approval={})
    studio.script["broken"].append(400)
    user, release = studio.requester, studio.hold("slow")
    studio.agents("slow")
    user.say("fetch", 'A "rejected" in the text')
    user.say("broken", "Go")
    refused, dropped, _ = (user.say("gated", "Go") for _ in range(3))
    ok(admin.decide(refused["approvals"][0], "reject"))
    user.outcome("gated", refused)
    ok(user.post(f"{user.tasks('gated')}/{dropped['task_id']}/cancel"))
    studio.run({"id": "nested", "steps": [human("check")]})
    user.say("slow", "Go", wait=False)
    shown = {each["task_id"]: each["status"] for each in items(admin, "/api/tasks")}
    assert len(set(shown.values())) == 6
    for status in set(shown.values()):
        found = {each["task_id"] for each in items(admin, "/api/tasks", status=status)}
        assert found == {task for task in shown if shown[task] == status}, status
    release.set()


def test_someone_who_has_left_a_workspace_no_longer_lists_its_tasks(org, admin, model):
    admin.save("scribe", type="context")
    member, space = org.user("member"), Space.create(admin, "scribe", members=["member"])
    model.say("Noted.")
    space.seen_by(member).send("@scribe Hello")
    space.settled()

    def listed():
        over_a2a = member.get(f"/a2a/{org.name}/scribe/tasks", headers={"A2A-Version": "1.0"})
        return len(items(member, "/api/tasks", agent="scribe")), len(ok(over_a2a).get("tasks", []))

    assert listed() == (1, 1)
    ok(admin.patch(space.url, json={"members": []}))
    assert listed() == (0, 0)


def test_a_timeline_has_routing_and_calls_in_order(admin, day):
    moments = items(admin, f"/api/tasks/{day[0]['task_id']}/timeline")
    assert [(each["kind"], each["name"]) for each in moments] == [
        ("route", "refunds"),
        ("model", "openai:scripted"),
        ("approval", "refunds"),
        ("tool", "refunds"),
    ]


def test_using_a_stored_agent_in_code_is_no_outward_call(org, admin, model, service):
    for slug in ("first", "second", "third"):
        admin.save(slug, type="context")
    model.otherwise("Fine.")
    studio = Studio(org, service)
    admin.save("panel", type="graph", graph="panel")
    task = studio.run(step("panel"))
    moments = items(admin, f"/api/tasks/{task['task_id']}/timeline")
    assert [each["kind"] for each in moments] == ["model"] * 3
    assert ok(studio.act(task, "rewind", step="panel", dry_run=True))["actions"] == []


def test_figures_add_up_to_what_the_caller_may_see(org, server, admin, day):
    everyone = ok(admin.get("/api/activity?days=7"))
    use = {each["agent"]: each for each in everyone["agents"]}
    assert everyone["tasks"] == {"count": 2, "completed": 1, "failed": 1}
    assert [use["refunds"][key] for key in ("tasks", "completed", "failed")] == [2, 1, 1]
    assert use["desk"]["usd"] == pytest.approx(sum(t["metadata"]["usage"]["usd"] for t in day))
    assert use["refunds"]["median_seconds"] > 0 and everyone["approvals"]["median_seconds"] > 0
    reuse = {"user": "root", "created": 3, "reused": 2, "reused_by": ["colleague", "requester"]}
    assert (everyone["builders"], len(everyone["days"])) == ([reuse], 7)

    own = ok(org.user("requester").get("/api/activity"))
    assert (own["tasks"]["count"], own["approvals"]["decided"], own["builders"]) == (1, 1, [])
    assert sum(each["messages"] for each in own["days"][-2:]) == 2
    assert ok(Org(server).admin.get("/api/activity"))["agents"] == []


def test_a_member_keeps_its_tasks_once_their_events_are_gone(server, admin, model):
    admin.save("desk", type="orchestrator")
    admin.save("member", type="context", reports_to="desk")
    model.say("Hello")
    task = admin.say("desk", "Hi")
    with database_of(server) as conn:
        conn.execute("DELETE FROM events WHERE run_id = %s", [task["task_id"]])
    use = {each["agent"]: each["completed"] for each in ok(admin.get("/api/activity"))["agents"]}
    assert use == {"desk": 1, "member": 1}


def test_projects_count_with_their_checkpoints(org, admin, service):
    studio = Studio(org, service)
    studio.agents("fetch")
    done = studio.decide(studio.run(step("fetch"), human("check", "fetch")))
    studio.run(step("fetch"), human("check", "fetch"), human("sign", "check"))
    projects = ok(admin.get("/api/activity"))["projects"]
    assert projects == {"count": 2, "completed": 1, "failed": 0, "checkpoints": 1.5}
    moments = items(admin, f"/api/tasks/{done['task_id']}/timeline")
    assert [each["name"] for each in moments] == ["fetch", "check"]
    assert len(items(studio.requester, "/api/conversations")) == 2
    assert len(items(admin, "/api/tasks", agent="boss")) == 2
