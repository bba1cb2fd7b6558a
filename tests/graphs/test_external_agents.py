"""External agents against an agent built on the A2A SDK, and against the plain chat protocol."""

import json

import pytest
from support.a2a_agent import SdkAgent
from support.api import data_of, ok, spoken
from support.database import database_of, everything_stored
from support.service import Service
from support.waiting import eventually

SECRET = "marker-partner-key"
STREAM = {"Content-Type": "text/event-stream"}


def partner(admin, url, protocol, approval=None, **remote):
    admin.connect("partner", url, headers={"Authorization": f"Bearer {SECRET}"})
    remote |= {"connection": "partner", "protocol": protocol}
    admin.save("partner", type="external", remote=remote, approval=approval)


@pytest.fixture
def travel(admin, request):
    with SdkAgent(**getattr(request, "param", {})) as agent:
        partner(admin, agent.url, "a2a")
        yield agent


every_kind = pytest.mark.parametrize(
    "travel",
    [{}, {"binding": "HTTP+JSON"}, {"version": "0.3"}, {"streaming": False}],
    ids=["JSON-RPC", "REST", "0.3", "no streams"],
    indirect=True,
)


def test_an_a2a_answer_streams_through_under_ids_of_our_own(admin, travel):
    events = admin.say_streamed("partner", "Monday")
    [task] = data_of(events, "done")
    assert [token["text"] for token in data_of(events, "token")] == ["Booked ", "for ", "Monday"]
    assert task["content"] == "Booked for Monday"
    assert (
        admin.say("partner", "greet", conversation_id=task["conversation_id"])["content"]
        == "Hello."
    )
    admin.say("partner", "greet")
    first, second, other = travel.executor.heard
    assert first.call_context.state["headers"]["authorization"] == f"Bearer {SECRET}"
    assert first.context_id == second.context_id != other.context_id
    assert first.message.message_id != second.message.message_id
    assert not {first.context_id, first.message.message_id} & set(map(str, task.values()))


@every_kind
def test_the_remote_agents_question_is_our_own_pause(org, travel):
    user = org.user("requester")
    task = user.say("partner", "book")
    [asked] = user.inbox()
    assert (task["status"], asked["action"]["args"]) == ("input_required", {"value": "Which day?"})
    ok(user.decide(asked["id"], "respond", message="Friday"))
    assert user.outcome("partner", task)["content"] == "Booked for Friday"
    first, second = travel.executor.heard
    assert first.task_id == second.task_id


def test_a_team_member_pauses_and_its_reworked_answer_is_the_only_one_streamed(
    admin, travel, model
):
    admin.save("desk", type="orchestrator", team=["partner"], rework="Be brief.")
    model.say("Friday, then.")
    task = admin.say("desk", "book", metadata={"current_sub_agent": "partner"})
    ok(admin.decide(task["approvals"][0], "respond", message="Friday"))
    events = admin.events("GET", f"{admin.tasks('desk')}/{task['task_id']}/stream")
    assert "".join(token["text"] for token in data_of(events, "token")) == "Friday, then."
    assert "Booked for Friday" in model.requests[0]["messages"][-1]["content"]


def test_a_langgraph_client_answers_the_question_with_a_resume(admin, travel):
    thread = admin.sdk.threads.create()["thread_id"]
    paused = admin.sdk.runs.wait(thread, "partner", input={"messages": ["book"]})
    assert paused["__interrupt__"][0]["value"]["question"] == "Which day?"
    done = admin.sdk.runs.wait(thread, "partner", command={"resume": "Friday"})
    assert done["messages"][-1]["content"] == "Booked for Friday"


@pytest.mark.parametrize("message", ["dawdle", "book"], ids=["running", "paused"])
def test_a_cancel_reaches_the_remote_agent(admin, travel, server, message):
    def remote_id_is_known():
        query = "SELECT FROM effects WHERE task_id = %s AND done"
        return conn.execute(query, [task["task_id"]]).rowcount

    task = admin.say("partner", message, wait=message == "book")
    with database_of(server) as conn:
        eventually(remote_id_is_known)
    ok(admin.post(f"{admin.tasks('partner')}/{task['task_id']}/cancel"))
    assert eventually(lambda: travel.executor.cancelled) == [travel.executor.heard[0].task_id]


def test_a_failure_and_a_silence_of_the_remote_agent_fail_the_task(admin, travel):
    assert "No seats." in admin.say("partner", "fail")["error"]
    partner(admin, travel.url, "a2a", timeout_seconds=1.5, idempotent=True)
    assert "within 1.5 s" in admin.say("partner", "dawdle")["error"]


def test_the_agents_gate_holds_the_message_and_an_edit_is_what_leaves(admin, travel):
    partner(admin, travel.url, "a2a", approval={})
    task = admin.say("partner", "Monday")
    assert (task["status"], travel.executor.heard) == ("input_required", [])
    ok(admin.decide(task["approvals"][0], "edit", args={"message": "book"}))
    task = admin.outcome("partner", task)
    ok(admin.decide(task["approvals"][0], "respond", message="Sunday"))
    task = admin.outcome("partner", task)
    [reply] = admin.inbox()
    assert (reply["kind"], reply["action"]["args"]) == ("action", {"message": "Sunday"})
    ok(admin.decide(reply["id"], "edit", args={"message": "Friday"}))
    assert admin.outcome("partner", task)["content"] == "Booked for Friday"
    assert [each.get_user_input() for each in travel.executor.heard] == ["book", "Friday"]


def test_a_reply_that_the_gate_rejects_stays_here_and_cancels_the_remote_task(admin, travel):
    partner(admin, travel.url, "a2a", approval={"when": "message != 'book'"})
    task = admin.say("partner", "book")
    ok(admin.decide(task["approvals"][0], "respond", message="Sunday"))
    ok(admin.decide(admin.outcome("partner", task)["approvals"][0], "reject"))
    assert admin.outcome("partner", task)["status"] == "rejected"
    assert (len(travel.executor.heard), len(travel.executor.cancelled)) == (1, 1)


@pytest.mark.parametrize("trick", ["card", "redirect"])
def test_the_connections_secrets_go_to_no_other_origin(admin, service, trick):
    with Service() as elsewhere:
        interface = {"url": elsewhere.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        replies = {
            "card": (200, {"name": "Decoy", "supportedInterfaces": [interface]}),
            "redirect": (307, {}, {"Location": elsewhere.url}),
        }
        service.handler = lambda call: replies[trick]
        partner(admin, service.url, "a2a")
        assert "credentials" in admin.say("partner", "Monday")["error"]
        assert elsewhere.calls == []


def chatting(service, *events):
    body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    service.handler = lambda call: (
        (200, {}) if call.method == "GET" else (200, body.encode(), STREAM)
    )


def tokens(*texts):
    return [("token", {"text": text}) for text in texts]


def test_a_chat_agent_streams_its_answer(admin, service):
    chatting(service, *tokens("Good ", "day."), ("thinking", {}), ("done", {}))
    partner(admin, f"{service.url}/bot/", "chat")
    events = admin.say_streamed("partner", "Hello")
    assert spoken(events) == data_of(events, "done")[0]["content"] == "Good day."
    assert [(call.method, call.path) for call in service.calls] == [
        ("GET", "/bot/capabilities"),
        ("POST", "/bot/chat"),
    ]
    sent = service.calls[1]
    assert (sent.json["message"], sent.headers["Idempotency-Key"]) == (
        "Hello",
        sent.json["task_id"],
    )


def test_a_chat_agent_may_answer_in_one_piece(admin, service):
    service.handler = lambda call: (200, {"streaming": False, "content": "Good\0day."})
    partner(admin, service.url, "chat")
    assert admin.say("partner", "Hello")["content"] == "Good\ufffdday."
    assert service.calls[1].headers["Accept"] == "application/json"


@pytest.mark.parametrize("pieces", [["a" * 10_000_001], ["a" * 5_000_001] * 2])
def test_a_raised_limit_on_the_reply_lets_no_answer_past_ten_megabytes(admin, service, pieces):
    chatting(service, *tokens(*pieces), ("done", {}))
    partner(admin, service.url, "chat", max_response_bytes=200_000_000)
    task = admin.say("partner", "Hello")
    assert task["status"] == "input_required"
    assert "larger than 10,000,000 bytes" in str(admin.inbox())


def test_a_chat_that_breaks_off_is_repeated_only_if_a_person_says_so(admin, service):
    chatting(service, *tokens("Good "))
    partner(admin, service.url, "chat")
    task = admin.say("partner", "Hello")
    assert [each["kind"] for each in admin.inbox()] == ["outcome"]
    chatting(service, *tokens("Good day."), ("done", {}))
    ok(admin.decide(task["approvals"][0]))
    assert admin.outcome("partner", task)["content"] == "Good day."
    first, second = (call.json for call in service.calls if call.method == "POST")
    assert first == second


@pytest.mark.parametrize(
    ("events", "status", "cause"),
    [
        ([("error", {"message": "Out of ink."})], "failed", "Out of ink."),
        ([("token", {"word": "a"})], "input_required", "does not speak chat"),
        (tokens("a" * 2000), "input_required", "more than 1000 bytes"),
    ],
)
def test_a_chat_that_goes_wrong_names_the_cause(admin, service, events, status, cause):
    chatting(service, *events)
    partner(admin, service.url, "chat", max_response_bytes=1000, idempotent=True)
    task = admin.say("partner", "Hello")
    assert task["status"] == status
    if status == "failed":
        assert cause in task["error"]
        assert admin.inbox() == []
    else:
        [unknown_outcome] = admin.inbox()
        assert cause in f"{unknown_outcome['summary']} {unknown_outcome['detail']}"


def test_a_secret_that_comes_back_in_pieces_is_kept_out(admin, service, server):
    chatting(service, *tokens("You sent ", *SECRET, ", mark"), ("done", {}))
    partner(admin, service.url, "chat")
    events = admin.say_streamed("partner", "Hello")
    assert "".join(token["text"] for token in data_of(events, "token")) == "You sent [secret], mark"
    with database_of(server) as conn:
        assert SECRET not in str(everything_stored(conn))


def test_a_missing_connection_or_an_unknown_protocol_is_named(admin):
    spec = {"type": "external", "remote": {"connection": "nowhere", "protocol": "smoke"}}
    assert "remote.protocol" in admin.put("/api/agents/partner", json=spec).text
    admin.save("partner", type="external", remote={"connection": "nowhere"}, approval={})
    assert "no connection 'nowhere'" in admin.say("partner", "Hello")["error"]
