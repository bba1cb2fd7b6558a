"""An API agent sends nothing from a reply that ended abnormally, and asks nobody to approve it."""

import pytest
from support.api import ok
from support.shop import Shop, pay

from interlock.server.testing.completions import CutOff


@pytest.fixture
def shop(org, service):
    shop = Shop(org, service)
    shop.admin.save("front", type="orchestrator")
    return shop


def cut_off(amount, reason="length"):
    return CutOff([("refunds", f'{{"order": "7", "amount": {amount}')], reason)


@pytest.mark.parametrize("agent", ["refunds", "front"])
@pytest.mark.parametrize(
    ("amount", "reason"),
    [("12", "length"), ("12}", "length"), ("12}", "content_filter"), ("12", "stop")],
)
def test_only_the_whole_call_is_sent(shop, model, agent, amount, reason):
    shop.refunds(reports_to="front")
    model.say(cut_off(amount, reason), pay(1250))
    assert shop.chat(agent).say("Refund 1250")["status"] == "completed"
    assert shop.paid == [1250]


def test_only_the_whole_call_is_put_to_approvers(shop, model):
    shop.refunds({})
    model.say(cut_off("12"), pay(1250))
    chat = shop.chat("refunds")
    task = chat.say("Refund 1250")
    [card] = shop.approver.inbox()
    assert card["action"]["args"]["amount"] == 1250
    ok(shop.approver.decide(card["id"]))
    assert (chat.now(task)["status"], shop.paid) == ("completed", [1250])


@pytest.mark.parametrize("reason", ["length", "error", None])
def test_a_model_that_is_always_cut_off_sends_nothing(shop, model, reason):
    shop.refunds()
    model.otherwise(cut_off("12}", reason))
    task = shop.chat("refunds").say("Refund 1250")
    assert (task["status"], shop.service.calls) == ("failed", [])
