"""Users are told things in sentences. A program that calls an agent directly gets its result."""

import pytest
from support.api import ok
from support.desk import APPROVE, TWO_FROM_FINANCE
from support.shop import pay

ORDER = {"id": 7, "paid": True, "items": ["tea", "cups"], "secret_margin": 0.4}


@pytest.mark.parametrize(
    ("http", "direct", "through_a_leader"),
    [
        ({"response": "items[0]"}, "tea", "tea"),
        ({"response": "id"}, "7", "refunds is done. The service says: 7."),
        ({"response": "missing"}, "Done.", "refunds is done."),
        ({"response": "abs(items)"}, "Done.", "refunds is done."),
        (
            {"response": "{paid: paid, items: items}", "read_only": True},
            '{"paid":true,"items":["tea","cups"]}',
            "refunds found this: paid: yes, items: (tea; cups).",
        ),
    ],
)
def test_nothing_that_the_filter_left_out_is_shown(shop, http, direct, through_a_leader):
    shop.admin.save("front", type="orchestrator")
    shop.agent(None, http=http, reports_to="front")
    shop.service.handler = lambda call: (200, ORDER)
    assert shop.chat("refunds").say("Go")["content"] == direct
    named = {"current_sub_agent": "refunds"}
    assert shop.chat("front").say("Go", metadata=named)["content"] == through_a_leader


def test_a_reply_that_is_not_json_does_not_get_past_the_filter(shop):
    shop.agent(None)
    shop.service.handler = lambda call: (200, b"<html>internal</html>")
    assert shop.chat("refunds").say("Go")["content"] == "Done."


def test_a_services_trace_is_for_builders(shop):
    shop.agent(None)
    shop.service.handler = lambda call: (404, b"Traceback (most recent call last)")
    task = shop.chat("refunds").say("Go")
    assert task["error"] == "The service could not find what was asked for."
    assert "got 404: Traceback" in shop.admin.task("refunds", task)["error"]


def test_a_refusal_is_not_forgotten_in_a_long_turn(shop, model):
    shop.clerk({"tools": ["refund"]}, max_steps=30)
    looks = ([("look_up", {"url": shop.service.url, "order": str(n)})] for n in range(22))
    model.say([shop.refund_call()], *looks, "All done!")
    chat = shop.chat("clerk")
    task = chat.say("Refund it")
    ok(shop.approver.decide(task["approvals"][0], "reject"))
    assert chat.now(task)["status"] == "rejected"


@pytest.fixture
def edited(shop, model):
    """A refund of 250 that one approver has changed to 1,500."""
    shop.refunds(TWO_FROM_FINANCE)
    model.say(pay(250))
    chat = shop.chat("refunds")
    task = chat.say("Refund 250")
    ok(shop.first.decide(task["approvals"][0], "edit", args={"order": "7", "amount": 1500}))
    chat.now(task)
    return chat, task


def test_a_vote_on_an_edited_request_needs_its_digest(shop, edited):
    chat, task = edited
    approval = chat.approval(task)
    refused = shop.second.decide(approval["id"])
    assert (refused.status_code, "1500" in refused.text, shop.paid) == (409, True, [])
    ok(shop.second.decide(approval["id"], digest=approval["digest"]))
    assert (chat.now(task)["status"], shop.paid) == ("completed", [1500])


def test_a_resume_gets_the_edited_request_back_once(shop, edited):
    chat, _ = edited
    [interrupt] = ok(chat.run(shop.second, command={"resume": APPROVE}))["__interrupt__"]
    assert (interrupt["value"]["action_requests"][0]["args"]["amount"], shop.paid) == (1500, [])
    ok(chat.run(shop.second, command={"resume": APPROVE}))
    assert shop.paid == [1500]
