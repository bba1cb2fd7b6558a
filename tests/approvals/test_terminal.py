"""Deciding with `interlock approvals` and `interlock chat`."""

import pytest
from click.testing import CliRunner
from support.api import ok
from support.desk import TWO_FROM_FINANCE

from interlock.server.cli import main


def terminal(user, *arguments, typed=None):
    token = user.headers["Authorization"].removeprefix("Bearer ")
    env = {"INTERLOCK_URL": user.server.url, "INTERLOCK_TOKEN": token}
    return CliRunner().invoke(main, arguments, input=typed, env=env, catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "rest", "content", "sent"),
    [
        ("approve", [], "done", ["order 7"]),
        ("reject", ["-m", "No."], "The action refunds was rejected. No.", []),
        ("edit", ['{"message": "order 8"}'], "done", ["order 8"]),
        ("respond", ["Call us."], "Call us.", []),
    ],
)
def test_each_decision_is_a_command(desk, command, rest, content, sent):
    paused = desk.pause({})
    assert terminal(desk.approver, "approvals", command, paused.id, *rest).exit_code == 0
    assert (paused.outcome()["content"], desk.sent) == (content, sent)


def test_the_list_shows_the_request_with_its_control_characters_disarmed(desk):
    paused = desk.pause(TWO_FROM_FINANCE, "order\x9b2K\u202e 7")
    listed = terminal(desk.first, "approvals", "list").output
    assert paused.id in listed
    assert "order\\x9b2K\\u202e 7" in listed
    assert "2 to approve" in listed
    assert terminal(desk.outsider, "approvals", "list").output == "No approval is pending.\n"


def test_a_refusal_is_an_error_that_says_why(desk):
    paused = desk.pause(TWO_FROM_FINANCE)
    digest = paused.read()["digest"]
    own = terminal(desk.requester, "approvals", "approve", paused.id)
    assert (own.exit_code, "someone else" in own.output) == (1, True)
    ok(desk.first.decide(paused.id, "edit", args={"message": "order 8"}))
    stale = terminal(desk.second, "approvals", "approve", paused.id, "--digest", digest)
    assert (stale.exit_code, "was edited" in stale.output) == (1, True)


@pytest.mark.parametrize(
    ("typed", "ending", "sent"),
    [
        ("y\n", "done", ["order 7"]),
        ("n\n", "The action refunds was rejected.", []),
        ('edit\nnot json\n{"message": "order 8"}\n', "done", ["order 8"]),
        ('edit\n{"message": 8}\ny\n', "done", ["order 7"]),
        ("respond\nNot today.\n", "Not today.", []),
    ],
)
def test_chat_asks_when_the_approval_is_the_users_to_give(desk, typed, ending, sent):
    desk.agent({})
    result = terminal(desk.approver, "chat", "refunds", "order 7", typed=typed)
    assert "Approval needed" in result.output
    assert (result.output.splitlines()[-1], desk.sent) == (ending, sent)


@pytest.mark.parametrize(
    ("who", "typed"), [("approver", "later\n"), ("approver", ""), ("outsider", "y\n")]
)
def test_chat_leaves_waiting_what_the_user_does_not_decide(desk, who, typed):
    desk.agent({})
    result = terminal(getattr(desk, who), "chat", "refunds", "order 7", typed=typed)
    [approval] = desk.approver.inbox()
    assert result.output.endswith(f"interlock approvals approve {approval['id']}\n")
    assert desk.sent == []
