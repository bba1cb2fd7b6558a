"""An approval covers the address that its connection had when it was asked, and no other."""

import pytest
from support.api import ok
from support.desk import TWO_FROM_FINANCE
from support.outside import Outside
from support.service import Service
from support.waiting import eventually

MOVED = "has been given another address since this was asked"


@pytest.fixture
def elsewhere():
    with Service() as service:
        yield service


@pytest.mark.parametrize("url", ["{other}", "{same}/v2", "{same}?tenant=b"])
def test_votes_release_nothing_to_a_new_address(desk, elsewhere, url):
    paused = desk.pause(TWO_FROM_FINANCE)
    ok(desk.first.decide(paused.id))
    desk.admin.connect("billing", url.format(same=desk.service.url, other=elsewhere.url))
    assert MOVED in paused.read()["warnings"][0]
    ok(desk.second.decide(paused.id))
    task = paused.outcome()
    assert (task["status"], desk.service.calls, elsewhere.calls) == ("failed", [], [])
    assert MOVED in task["error"]
    assert MOVED in paused.read()["outcome"]["error"]

    anew = desk.ask(conversation_id=paused.thread)
    ok(desk.first.decide(anew.id))
    ok(desk.second.decide(anew.id))
    assert anew.outcome()["status"] == "completed"


def test_asking_again_replaces_a_request_that_could_only_fail(desk, elsewhere):
    desk.admin.connect("billing", elsewhere.url)
    paused = desk.pause({})
    desk.admin.connect("billing", desk.service.url)
    anew = desk.ask(conversation_id=paused.thread)
    assert (anew.id != paused.id, paused.read()["status"]) == (True, "withdrawn")
    ok(desk.approver.decide(anew.id))
    assert anew.outcome()["status"] == "completed"

    desk.admin.connect("billing", elsewhere.url)
    assert desk.approver.decide(paused.id).status_code == 409
    assert (desk.sent, elsewhere.calls) == (["order 7"], [])


def test_asking_again_for_a_frozen_write_sends_nothing_to_a_new_address(billing, elsewhere):
    billing.policy()
    first = billing.refund(500)
    billing.freeze()
    ok(billing.first.decide(first["approvals"][0]))
    eventually(lambda: billing.after(first)["approvals"] not in ([], first["approvals"]))
    billing.admin.connect("billing", elsewhere.url)
    again = billing.refund(500, conversation_id=first["conversation_id"])
    billing.thaw()
    assert [billing.ended(task)["status"] for task in (first, again)] == ["failed", "failed"]
    assert MOVED in billing.ended(again)["error"]
    assert (billing.paid, elsewhere.calls) == ([], [])


def test_new_credentials_leave_a_request_as_it_is(desk):
    desk.admin.connect("billing", f"{desk.service.url}?v=1&api_key=old", headers={"X-Key": "old"})
    paused = desk.pause({})
    desk.admin.connect("billing", f"{desk.service.url}/?api_key=new&v=1", headers={"X-Key": "new"})
    assert paused.read()["warnings"] == []
    ok(desk.approver.decide(paused.id))
    assert paused.outcome()["status"] == "completed"
    assert [call.headers["X-Key"] for call in desk.service.calls] == ["new"]


@pytest.mark.parametrize("kind", ["mcp", "http"], ids=["an MCP tool", "an external agent"])
def test_no_kind_of_call_follows_its_connection(desk, model, elsewhere, kind):
    old = Outside(desk.service)
    new = Outside(elsewhere)
    spec = {"type": "external", "remote": {"connection": "far", "protocol": "chat"}}
    if kind == "mcp":
        spec = {"type": "tool", "mcp": [{"connection": "far", "tools": ["refund"]}]}
        model.say([("refund", {})], "It failed.")
    desk.admin.connect("far", f"{old.url}/mcp", kind)
    desk.admin.save("refunds", **spec, approval={})
    paused = desk.ask()
    desk.admin.connect("far", f"{new.url}/mcp", kind)
    assert MOVED in paused.read()["summary"]
    ok(desk.approver.decide(paused.id))
    paused.outcome()
    assert MOVED in paused.read()["outcome"]["error"]
    assert [call for call in elsewhere.calls if "order 7" in str(call.json)] == new.writes == []


def test_a_question_about_an_unknown_outcome_is_put_again(desk, elsewhere):
    desk.service.handler = lambda _: (500, {})
    paused = desk.pause(None)
    desk.admin.connect("billing", elsewhere.url)
    ok(desk.admin.decide(paused.id))
    again = paused.next_pause()
    assert (MOVED in str(again.read()), elsewhere.calls) == (True, [])
    ok(desk.admin.decide(again.id))
    assert (again.outcome()["status"], len(elsewhere.calls)) == ("completed", 1)
