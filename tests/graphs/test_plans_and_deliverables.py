"""Plans and deliverables."""

import uuid

import pytest
from support.api import data_of, ok, spoken
from support.prompts import system_prompt


class Conversation:
    def __init__(self, user, agent):
        self.user, self.agent, self.id = user, agent, str(uuid.uuid4())

    def send(self, mode, action=None, message=None, task_id=None, **payload):
        body = {"mode": mode, "action": action, "message": message, "payload": payload}
        body |= {"conversation_id": self.id, "task_id": task_id}
        return self.user.post(self.user.tasks(self.agent), json=body)

    def __call__(self, *args, **kwargs):
        return ok(self.send(*args, **kwargs))


def shown(task):
    return task["artifact"] and (task["artifact"]["version"], task["artifact"]["content"])


@pytest.fixture
def team(admin):
    admin.save("front", type="orchestrator")
    admin.save("writer", type="context", name="Writer", reports_to="front")


@pytest.mark.parametrize("agent", ["writer", "front"])
@pytest.mark.parametrize(("mode", "kind"), [("plan", "plan"), ("deliverable", "deliverable")])
def test_every_action_on_an_artifact(admin, model, team, agent, mode, kind):
    talk = Conversation(admin, agent)
    model.say("One.", "Three.", "Four.")
    made = talk(mode, "create", "A launch post")
    assert (made["artifact"]["kind"], made["artifact"]["format"]) == (kind, "markdown")
    assert shown(made) == shown(talk(mode, "read")) == (1, "One.")
    edited = talk(mode, "edit", content="Two.")
    assert shown(edited) == (2, "Two.")
    assert edited["metadata"].get("resolvedByDisplayName") == (
        "Writer" if agent == "front" else None
    )

    assert shown(talk(mode, None, "Shorter")) == (3, "Three.")
    assert "Two." in system_prompt(model.requests[-1])
    assert shown(talk(mode, "rerun", version=1)) == (4, "Four.")
    assert model.requests[-1]["messages"][-1]["content"] == "A launch post"

    assert shown(talk(mode, "set_current", version=2)) == shown(talk(mode, "read")) == (2, "Two.")
    listed = talk(mode, "list")["artifacts"]
    assert [(each["version"], each["current"]) for each in listed] == [
        (4, False),
        (3, False),
        (2, True),
        (1, False),
    ]
    assert {each["id"] for each in listed} == {made["artifact"]["id"]}
    assert shown(talk(mode, "delete", version=2)) == (4, "Four.")
    assert shown(admin.task(agent, made)) == (1, "One.")
    assert shown(talk(mode, "delete")) is None
    assert talk.send(mode, "read").status_code == 404
    assert talk(mode, "list")["artifacts"] == []


def test_build_follows_the_current_plan(admin, model, team):
    talk = Conversation(admin, "front")
    model.say("1. Be brief.", "The post.")
    talk("plan", message="A launch post")
    talk("plan", "edit", content="1. Rhyme.")
    talk("plan", "edit", content="1. Shout.")
    talk("plan", "set_current", version=2)
    events = admin.say_streamed("front", None, mode="build", conversation_id=talk.id)
    assert "1. Rhyme." in system_prompt(model.requests[-1])
    assert "1. Shout." not in system_prompt(model.requests[-1])
    assert model.requests[-1]["messages"][-1]["content"] == "A launch post"
    assert shown(data_of(events, "done")[0]) == (1, spoken(events)) == (1, "The post.")


@pytest.mark.parametrize("agent", ["sender", "front"])
def test_an_agent_that_acts_only_describes_it_in_a_plan(admin, model, service, agent):
    admin.connect("crm", service.url)
    admin.save("front", type="orchestrator")
    http = {"connection": "crm", "method": "POST", "path": "/send"}
    admin.save("sender", type="api", http=http, approval={}, reports_to="front")
    talk = Conversation(admin, agent)
    model.say("1. Send it.")
    assert shown(talk("plan", message="Send the offer")) == (1, "1. Send it.")
    assert "POST /send" in system_prompt(model.requests[0])
    assert (service.calls, admin.inbox()) == ([], [])

    refused = talk("build")
    ok(admin.decide(refused["approvals"][0], "reject"))
    assert shown(admin.outcome(agent, refused)) is None
    built = talk("build")
    ok(admin.decide(built["approvals"][0]))
    artifact = admin.outcome(agent, built)["artifact"]
    assert (artifact["version"], artifact["format"], len(service.calls)) == (1, "json", 1)


def test_a_tool_agent_plans_without_tools_and_builds_with_them(admin, model):
    admin.save("sums", type="tool", tools=["divide"])
    talk = Conversation(admin, "sums")
    model.say("1. Divide.", [("divide", {"a": 6, "b": 3})], "2")
    talk("plan", message="6 / 3")
    assert "tools" not in model.requests[0]
    assert shown(talk("build")) == (1, "2")
    assert "1. Divide." in system_prompt(model.requests[1])


def test_the_router_is_not_told_to_plan_and_a_retry_still_is(admin, model, team):
    admin.save("editor", type="context", reports_to="front")
    admin.save("writer", type="context", reports_to="front", model="own:m")
    talk = Conversation(admin, "front")
    model.say({"agent": "writer"}, "1. Write.")
    assert talk("plan", message="A post")["status"] == "failed"
    admin.connect("own", model.url, kind="model")
    admin.sdk.runs.wait(talk.id, "front")
    assert ["only a plan" in system_prompt(request) for request in model.requests] == [False, True]


def test_a_graph_in_code_plans_only_on_a_team(admin, model):
    admin.save("front", type="orchestrator")
    admin.save("parrot", type="graph", graph="echo", reports_to="front")
    assert "ask a team" in Conversation(admin, "parrot").send("plan", message="Hi").json()["detail"]
    model.say("1. Echo.")
    assert shown(Conversation(admin, "front")("plan", message="Hi")) == (1, "1. Echo.")


def test_an_edit_is_made_once_and_never_over_a_newer_version(admin, model, team):
    talk, task_id = Conversation(admin, "writer"), str(uuid.uuid4())
    model.say("One.")
    talk("plan", message="A post")
    for _ in range(2):
        assert shown(talk("plan", "edit", task_id=task_id, content="Two.", version=1)) == (
            2,
            "Two.",
        )
    assert talk.send("plan", "edit", content="Stale.", version=1).status_code == 409
    assert shown(talk("plan", "read")) == (2, "Two.")


def test_a_copy_of_the_thread_has_its_artifacts_and_a_stranger_has_none(org, model, team):
    talk = Conversation(org.user("author"), "writer")
    model.say("One.")
    talk("plan", message="A post")
    for action in ("read", "list", "delete", "rerun"):
        prying = Conversation(org.user("stranger"), "writer")
        prying.id = talk.id
        assert prying.send("plan", action).status_code == 404
    talk.id = talk.user.sdk.threads.copy(talk.id)["thread_id"]
    assert shown(talk("plan", "read")) == (1, "One.")


def test_a_task_without_a_message_does_not_act_on_the_last_one_again(admin, service):
    admin.connect("crm", service.url)
    http = {"connection": "crm", "method": "POST", "body": {"text": "{{ message }}"}}
    admin.save("sender", type="api", http=http, duplicates="allow")
    first = admin.post(admin.tasks("sender"), json={}).json()
    assert first["status"] == "completed"
    for message in ("Go", None):
        admin.say("sender", message, conversation_id=first["conversation_id"])
    assert [call.json["text"] for call in service.calls] == ["", "Go", ""]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"action": "read"}, "action"),
        ({"mode": "plan"}, "message"),
        ({"mode": "plan", "action": "read"}, "conversation_id"),
        ({"mode": "plan", "action": "edit"}, "payload.content"),
        ({"mode": "plan", "action": "set_current"}, "payload.version"),
        ({"mode": "build", "message": "Go", "payload": {"colour": "red"}}, "payload.colour"),
        ({"mode": "dream"}, "mode"),
        ({"action": "dream"}, "action"),
        ({"mode": None, "wait": None, "message": " "}, "message"),
        (None, ""),
    ],
)
def test_a_bad_task_is_refused_by_field(admin, team, body, field):
    response = admin.post(admin.tasks("writer"), json=body)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)
