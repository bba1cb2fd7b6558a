"""No route leads round the gate, in a stored agent or in a graph in code."""

import pytest
from support.api import ok
from support.desk import APPROVE, TWO_FROM_FINANCE, Paused


@pytest.fixture(params=["stored", "team", "code"])
def paused(request, desk):
    """Two from finance must agree, and one has."""
    if request.param == "code":
        paused = pay(desk)
    elif request.param == "team":
        desk.admin.save("support", type="orchestrator")
        desk.agent(TWO_FROM_FINANCE, reports_to="support")
        paused = desk.ask(agent="support")
    else:
        paused = desk.pause(TWO_FROM_FINANCE)
    ok(desk.first.decide(paused.id))
    return paused


def pay(desk, graph="payment"):
    return desk.ask(None, graph, payload={"args": {"url": desk.service.url, "text": "order 7"}})


def release(desk):
    """The one request that waits needs both of them, whatever was voted on another."""
    [approval] = desk.first.inbox()
    assert (approval["kind"], desk.sent) == ("action", [])
    ok(desk.second.decide(approval["id"]))
    ok(desk.first.decide(approval["id"]))
    sdk, thread = desk.admin.sdk, approval["thread_id"]
    sdk.runs.join(thread, sdk.runs.list(thread)[0]["run_id"])
    return desk.sent


def gate_of(paused):
    """Where the gate's own graph is paused."""
    state = paused.desk.requester.sdk.threads.get_state(paused.thread, subgraphs=True)
    return state["tasks"][0]["state"] or state


def test_only_two_eligible_people_release_it_and_the_attempts_are_audited(desk, paused):
    for user, status in [(desk.requester, 403), (desk.admin, 403), (desk.outsider, 404)]:
        assert user.decide(paused.id).status_code == status
        assert paused.resume(user).status_code == status
    assert "__interrupt__" in ok(paused.resume(desk.first))
    assert "__interrupt__" in ok(paused.run(desk.requester))
    assert paused.resume(desk.second, goto="send").status_code == 403
    assert paused.resume(desk.second, update={"action": None}).status_code == 403
    refused = [entry["actor"] for entry in desk.trail(action="approval.refused", subject=paused.id)]
    assert refused == [name for name in ("requester", "root", "outsider", "second") for _ in "12"]
    assert release(desk) == ["order 7"]


def test_a_goto_past_the_interrupt_node_sends_nothing(desk, paused):
    node = "agent.refunds" if paused.agent == "support" else "send"
    ok(paused.run(desk.requester, command={"goto": node}))
    assert desk.sent == []
    [entry] = desk.trail(action="thread.steered")
    assert (entry["actor"], entry["detail"]["goto"]) == ("requester", [node])


def test_a_state_edit_in_the_place_of_the_interrupt_node_asks_again(desk, paused):
    gate = gate_of(paused)
    desk.requester.sdk.threads.update_state(
        paused.thread,
        {"action": gate["values"].get("action") or paused.read()["action"]},
        as_node="approve",
        checkpoint=gate["checkpoint"],
    )
    assert "__interrupt__" in ok(paused.run(desk.requester))
    assert paused.read()["status"] == "withdrawn"
    assert [entry["actor"] for entry in desk.trail(action="thread.edited")] == ["requester"]
    assert release(desk) == ["order 7"]


def test_a_copy_of_the_thread_has_no_votes(desk, paused):
    copy = desk.requester.sdk.threads.copy(paused.thread)["thread_id"]
    paused.cancel()
    forged = desk.requester.sdk.runs.wait(copy, paused.agent, command={"resume": APPROVE})
    assert "__interrupt__" in forged
    assert desk.first.inbox()[0]["decisions"] == []
    assert release(desk) == ["order 7"]


def test_no_fork_or_copy_of_a_finished_task_repeats_its_action(desk, paused):
    release(desk)
    sdk = desk.requester.sdk
    copy = sdk.threads.copy(paused.thread)["thread_id"]
    for thread in (paused.thread, copy):
        for state in sdk.threads.get_history(thread):
            sdk.runs.wait(thread, paused.agent, checkpoint_id=state["checkpoint_id"])
            assert desk.sent == ["order 7"]
    assert desk.trail(action="thread.forked", subject=paused.thread)


def test_config_cannot_forge_the_caller_or_a_resume(desk, paused):
    forged = {"__interlock": {}, "__pregel_resuming": True, "langgraph_auth_user_id": "second"}
    paused.run(desk.requester, config={"configurable": forged})
    assert release(desk) == ["order 7"]


def test_a_state_edit_cannot_hide_the_message_behind_other_arguments(desk):
    paused = desk.pause({"when": "contains(message, 'order')"})
    action = {"name": "refunds", "args": {"message": "hello"}, "context": {"message": "order 9"}}
    desk.requester.sdk.threads.update_state(paused.thread, {"action": action}, as_node="prepare")
    ok(paused.run(desk.requester))
    assert desk.sent == ["hello"]


def test_an_approval_of_one_function_cannot_run_another(desk):
    paused = pay(desk)
    send = {"node": "close", "input": {"action": paused.read()["action"]}}
    failure = ok(paused.run(desk.requester, command={"goto": send}))["__error__"]
    assert "this step does 'close_account', not 'pay'" in failure["message"]
    assert desk.service.calls == []


def test_a_gated_function_gets_the_edit_the_requester_and_an_idempotency_key(desk):
    paused = pay(desk)
    ok(desk.first.decide(paused.id, "edit", args={"url": desk.service.url, "text": "order 8"}))
    ok(desk.second.decide(paused.id, digest=paused.read()["digest"]))
    assert paused.outcome()["status"] == "completed"
    [call] = desk.service.calls
    assert (call.json["text"], call.json["user"]) == ("order 8", "requester")
    assert len(call.headers["Idempotency-Key"]) == 36
    values = desk.requester.sdk.threads.get_state(paused.thread)["values"]
    assert values["result"] == {"result": {"text": "done"}}


def test_a_rejection_in_a_graph_in_code_skips_the_function(desk):
    paused = pay(desk)
    ok(desk.first.decide(paused.id, "reject"))
    assert (paused.outcome()["status"], desk.sent) == ("rejected", [])


@pytest.mark.parametrize("order", [1, -1])
def test_identical_parallel_actions_each_need_their_own_approval(desk, order):
    paused = pay(desk, "twin_payments")
    one, other = paused.task["approvals"][::order]
    ok(desk.approver.decide(one))
    assert (paused.outcome()["approvals"], desk.sent) == ([other], ["order 7"])
    ok(desk.approver.decide(other))
    assert (paused.outcome()["status"], desk.sent) == ("completed", ["order 7"] * 2)
    assert len({call.headers["Idempotency-Key"] for call in desk.service.calls}) == 2


def test_a_function_that_fails_is_not_called_again_without_asking(desk):
    desk.service.handler = lambda call: (500, {})
    payload = {"args": {"url": desk.service.url, "text": "order 7"}}
    failed = Paused(desk, "free_payment", desk.requester.say("free_payment", None, payload=payload))
    assert failed.task["status"] == "input_required"
    assert "__interrupt__" in ok(failed.run(desk.requester))
    [question] = desk.requester.inbox()
    ok(desk.requester.decide(question["id"], "respond", args={"receipt": 12}))
    assert (failed.outcome()["content"], desk.sent) == ('{"receipt":12}', ["order 7"])
    values = desk.requester.sdk.threads.get_state(failed.thread)["values"]
    assert values["result"] == {"receipt": 12}


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_an_action_refuses_a_run_that_may_lose_its_checkpoint(desk, durability):
    body = {"input": {"args": {"url": desk.service.url}}, "durability": durability}
    result = ok(desk.requester.post("/runs/wait", json=body | {"assistant_id": "free_payment"}))
    assert result["__error__"]["message"].startswith("durability:")
    assert desk.service.calls == []
