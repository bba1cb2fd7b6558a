"""One Interlock delegates to another. The remote one is a server with a database of its own."""

import threading
from pathlib import Path

import pytest
from support.api import Org, data_of, ok
from support.cluster import kill
from support.database import database_of
from support.shop import Chat, pay, told
from support.waiting import eventually

from interlock.server.testing import Server

KIT = Path(__file__).parent / "kit" / "langgraph.json"


@pytest.fixture(params=["a2a", "tasks"])
def protocol(request):
    return request.param


@pytest.fixture(scope="module")
def remote_server(tmp_path_factory, model_env):
    env = model_env | {"INTERLOCK_TAKEOVER_SECONDS": "2"}
    with Server(tmp_path_factory.mktemp("remote"), ["--config", str(KIT)], env) as server:
        yield server


@pytest.fixture
def org(remote_server):
    """The shared fixtures build their agents on the remote server."""
    return Org(remote_server)


@pytest.fixture
def local(server):
    return Org(server)


def delegate(local, envoy, agent, protocol, **remote):
    path = envoy.tasks(agent) if protocol == "tasks" else f"/a2a/{envoy.org}/{agent}"
    headers = {"Authorization": envoy.headers["Authorization"]}
    local.admin.connect("remote", envoy.server.url + path, headers=headers)
    remote |= {"connection": "remote", "protocol": protocol}
    local.admin.save("partner", type="external", remote=remote)
    return local.user("requester")


def finished(user, task):
    def ended():
        now = user.task("partner", task)
        return now["status"] not in {"running", "input_required"} and now

    return eventually(ended)


def test_an_answer_streams_through_and_the_conversation_goes_on(
    local, org, helper, model, protocol
):
    model.say("One two three.", "Four.")
    user = delegate(local, org.user("envoy"), "helper", protocol)
    events = user.say_streamed("partner", "Count")
    assert [token["text"] for token in data_of(events, "token")] == ["One ", "two ", "three."]
    conversation = data_of(events, "done")[0]["conversation_id"]
    assert user.say("partner", "Go on", conversation_id=conversation)["content"] == "Four."
    assert "One two three." in [message["content"] for message in model.requests[1]["messages"]]


def test_a_remote_approval_is_decided_in_the_local_inbox(local, org, refunds, service, protocol):
    envoy = org.user("envoy", "finance")
    user = delegate(local, envoy, "refunds", protocol, approval={"roles": ["treasurer"]})
    task = user.say("partner", "Order 7")
    treasurer = local.user("treasurer", "treasurer")
    [mirror] = treasurer.inbox()
    assert (task["approvals"], mirror["action"]["args"]) == ([mirror["id"]], {"message": "Order 7"})
    assert user.decide(mirror["id"]).status_code == 403
    assert service.calls == []

    ok(treasurer.decide(mirror["id"], "edit", args={"message": "Order 8"}))
    assert finished(user, task)["content"] == "done"
    assert [call.json for call in service.calls] == [{"text": "Order 8"}]
    assert envoy.inbox("approved")[0]["decisions"][0]["decided_by"] == "envoy"


def test_a_yes_is_not_passed_on_once_the_connection_has_moved(local, org, refunds, service):
    envoy = org.user("envoy", "finance")
    user = delegate(local, envoy, "refunds", "tasks")
    task = user.say("partner", "Order 7")
    local.admin.connect("remote", envoy.server.url + envoy.tasks("another"))
    ok(local.admin.decide(task["approvals"][0]))
    assert "another address" in finished(user, task)["content"]
    assert service.calls == []


def test_a_vote_that_the_remote_policy_refuses_waits_for_the_remote_server(
    local, org, refunds, finance, service, protocol
):
    user = delegate(local, org.user("envoy"), "refunds", protocol)
    task = user.say("partner", "Order 7")
    ok(local.admin.decide(task["approvals"][0]))
    assert user.outcome("partner", task)["status"] == "input_required"
    assert "needs the role finance" in user.inbox()[0]["action"]["context"]["note"]
    assert service.calls == []

    ok(finance.decide(finance.inbox()[0]["id"]))
    assert finished(user, task)["content"] == "done"
    assert (len(service.calls), user.inbox()) == (1, [])


@pytest.mark.parametrize("roles", [["finance"], []], ids=["as a vote", "as a cancel"])
def test_a_no_here_closes_the_request_there(local, org, refunds, finance, service, protocol, roles):
    user = delegate(local, org.user("envoy", *roles), "refunds", protocol)
    task = user.say("partner", "Order 7")
    note = {"message": "Too late.", "share_message": True}
    ok(local.admin.decide(task["approvals"][0], "reject", **note))
    task = finished(user, task)
    assert (task["status"], finance.inbox(), service.calls) == ("rejected", [], [])
    assert "Too late." in task["content"]


def test_a_cancel_here_withdraws_the_request_there(local, org, refunds, finance, protocol):
    user = delegate(local, org.user("envoy"), "refunds", protocol)
    task = user.say("partner", "Order 7")
    ok(user.post(f"{user.tasks('partner')}/{task['task_id']}/cancel"))
    assert eventually(lambda: finance.inbox("withdrawn"))


def test_a_remote_confirmation_is_put_to_the_user_here(local, shop, model, protocol):
    shop.refunds()
    model.otherwise(pay())
    chat = Chat(delegate(local, shop.org.user("envoy"), "refunds", protocol), "partner")
    assert chat.say("Refund order 7")["content"] == "done"
    for message in ("thanks!", "What is your returns policy?"):
        task = chat.say(message)
        assert chat.approval(task)["kind"] == "confirm"
        assert task["content"].endswith("Shall I do it again? Reply yes or no.")
    assert local.admin.decide(task["approvals"][0]).status_code == 403
    assert chat.say("no")["status"] == "rejected"
    chat.say("Do it once more")
    assert shop.paid == [40]
    assert chat.say("yes")["content"] == "done"
    assert shop.paid == [40, 40]


@pytest.mark.parametrize(("answer", "left"), [("yes", [25]), ("no", [25, 40]), ("stop", [40])])
def test_a_remote_question_about_replacing_is_answered_here(
    local, shop, model, protocol, answer, left
):
    def amounts(user):
        return sorted(each["action"]["args"]["amount"] for each in user.inbox())

    shop.refunds({})
    model.say(pay(40), pay(25))
    model.otherwise("All right.")
    chat = Chat(delegate(local, shop.org.user("envoy"), "refunds", protocol), "partner")
    chat.say("Refund 40")
    assert chat.say("no, 25")["content"].endswith("or no to keep both.")
    chat.say(answer)
    assert amounts(shop.approver) == left
    eventually(lambda: amounts(local.admin) == left)
    assert shop.paid == []


def test_a_remote_task_steps_aside_and_is_joined_as_one_of_ours_would(local, shop, model, protocol):
    shop.refunds({})
    model.say(pay(), "Not yet.", pay())
    chat = Chat(delegate(local, shop.org.user("envoy"), "refunds", protocol), "partner")
    first = chat.say("Refund order 7")
    assert chat.say("any news?")["content"] == "Not yet."
    assert "waits for approval" in told(model.requests[-1])
    again = chat.say("Please refund it")
    assert again["metadata"]["joined"] == first["task_id"]
    assert [each["id"] for each in local.admin.inbox()] == first["approvals"]

    ok(shop.approver.decide(shop.approver.inbox()[0]["id"]))
    assert [finished(chat.user, task)["content"] for task in (first, again)] == ["done", "done"]
    assert (chat.transcript[-1], shop.paid) == ("done", [40])


def test_a_remote_cancel_during_a_call_says_what_is_unknown(local, shop, stall, protocol):
    shop.agent(None)
    envoy = shop.org.user("envoy")
    user = delegate(local, envoy, "refunds", protocol)
    task = user.say("partner", "Order 7", wait=False)
    eventually(lambda: shop.service.calls)
    [thread] = envoy.sdk.threads.search()
    [run] = envoy.sdk.runs.list(thread["thread_id"])
    ok(envoy.post(f"{envoy.tasks('refunds')}/{run['run_id']}/cancel"))
    said = finished(user, task)["content"]
    assert "may or may not have happened" in said
    assert "{" not in said


def test_a_remote_draft_is_shown_only_to_those_who_decide_here(local, org, admin, model, protocol):
    admin.save("writer", type="context", approval={})
    model.say("A held draft.")
    user = delegate(local, org.user("envoy", "approver"), "writer", protocol)
    events = user.say_streamed("partner", "Write")
    [task] = data_of(events, "done")
    state = user.sdk.threads.get_state(task["conversation_id"], subgraphs=True)
    assert "held draft" not in str([events, user.inbox(), state])
    [mirror] = local.admin.inbox()
    assert mirror["action"]["args"] == {"text": "A held draft."}
    ok(local.admin.decide(mirror["id"]))
    assert finished(user, task)["content"] == "A held draft."


def test_a_remote_graphs_question_is_answered_here(local, org, protocol):
    user = delegate(local, org.user("envoy"), "asks", protocol)
    task = user.say("partner", "Go")
    [asked] = user.inbox()
    assert (asked["kind"], asked["action"]["args"]) == ("input", {"value": "Which day?"})
    ok(user.decide(asked["id"], "respond", message="Friday"))
    assert finished(user, task)["content"] == "Friday it is."


def test_a_graphs_file_is_a_part_of_its_a2a_artifact(admin):
    message = {"messageId": "artifact-file", "role": "ROLE_USER", "parts": [{"text": "Go"}]}
    path, version = f"/a2a/{admin.org}/kit/message:send", {"A2A-Version": "1.0"}
    [artifact] = ok(admin.post(path, json={"message": message}, headers=version))["task"][
        "artifacts"
    ]
    assert artifact["parts"] == [
        {"raw": "QSBmaWxl", "filename": "output.txt", "mediaType": "text/plain"}
    ]


def test_an_agent_that_delegates_to_itself_is_stopped(local, protocol):
    user = delegate(local, local.user("envoy"), "partner", protocol)
    assert user.say("partner", "Hello")["error"] == (
        "The external agent partner failed. "
        "The message has passed 8 external agents, likely in a loop. "
        "This may or may not have happened: partner."
    )


def test_after_a_crash_the_remote_task_is_followed_and_not_sent_again(
    server, remote_server, service
):
    """Here the module's own server is the local one, because it is the one that can be killed."""
    release = threading.Event()
    service.handler = lambda call: (release.wait(120), (200, "at last"))[1]
    there = Org(server).admin
    there.connect("billing", service.url)
    there.save("slow", type="api", http={"connection": "billing", "method": "POST"})
    user = delegate(Org(remote_server), there, "slow", "a2a")
    task = user.say("partner", "Go", wait=False)
    with database_of(remote_server) as conn:
        recorded = "SELECT FROM effects WHERE task_id = %s AND done"
        eventually(lambda: conn.execute(recorded, [task["task_id"]]).rowcount)
        kill(remote_server)
        release.set()
        remote_server.start()
    assert (finished(user, task)["content"], len(service.calls)) == ('"at last"', 1)
