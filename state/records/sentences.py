"""What the person who asked is told about an action: what waits, what was done, what was not."""

from collections.abc import Sequence
from typing import Any

from interlock.state.base.json_data import as_text
from interlock.state.records.approvals import Approval, Related, is_question
from interlock.state.specs.policy import Action

_LONGEST_VALUES = 300
_YES_OR_NO = "Reply yes or no."
ALREADY_ASKED = "That was already asked for."
WITHDRAW = "withdraw_request"
"""The name of the action by which an agent takes back a request that waits."""


def in_words(value: Any, most: int = _LONGEST_VALUES) -> str:
    """JSON data as a person would write it, cut to `most` characters."""
    text = _spelled_out(value)
    return text if len(text) <= most else f"{text[:most]}…"


def _spelled_out(value: Any, *, nested: bool = False) -> str:
    match value:
        case dict() if value:
            fields = (f"{key}: {_spelled_out(item, nested=True)}" for key, item in value.items())
            text = ", ".join(fields)
        case list() if value:
            text = "; ".join(_spelled_out(item, nested=len(value) > 1) for item in value)
        case bool():
            return "yes" if value else "no"
        case None | dict() | list():
            return "none"
        case _:
            return as_text(value)
    return f"({text})" if nested else text


def name_of(action: Action) -> str:
    """An action with its arguments, such as `refunds (order: 7, amount: 40)`."""
    args = action["args"]
    if args.keys() == {"message"}:
        return f'{action["name"]} ("{in_words(args["message"])}")'
    return f"{action['name']} ({in_words(args)})" if args else action["name"]


def what_waits(pending: Sequence[Approval]) -> str:
    """A line for each approval, saying what waits and for whom."""
    return "\n".join(map(_what_waits, pending))


def _what_waits(approval: Approval) -> str:
    agent, whom = approval.agent, _deciders(approval)
    if is_question(approval.kind, approval.action):
        return as_text(approval.action["args"].get("value"))
    match approval.kind:
        case "confirm":
            return f"{summary(approval)} {'' if approval.earlier else _YES_OR_NO}".strip()
        case "review":
            return f"An answer of {agent} waits for a review by {whom}."
        case "budget":
            return f"{agent} has used up its budget, and waits for {whom} to grant more."
        case "step":
            return f"The step {approval.action['name']} waits for a decision by {whom}."
        case "outcome":
            return f"{summary(approval)} It waits for {whom} to say in the inbox what became of it."
        case "input":
            return f"{agent} waits for approval by {whom}."
    waits = f"The request {name_of(approval.action)} waits for approval by {whom}."
    return " ".join([waits, *_votes(approval), *_warnings(approval)])


def summary(approval: Approval) -> str:
    """The sentences at the head of an approval's card. They never quote a held draft."""
    agent, action = approval.agent, name_of(approval.public_action)
    match approval.kind:
        case "confirm":
            return _question(approval)
        case "outcome":
            cause = f" {approval.cause.message}" if approval.cause else ""
            return f"{action} was started, and may or may not have happened.{cause}"
        case "review":
            return f"{agent} has drafted an answer, which needs a review."
        case "step":
            return f"The workflow waits for a decision at its step {approval.action['name']}."
        case "budget":
            return f"{agent} has used up its budget. Approve to grant as much again."
        case "input":
            return f"{agent} asks a question."
    request = "The request" if agent == approval.action["name"] else f"{agent}'s request"
    needs = "needs" if approval.is_open else "needed"
    return " ".join([f"{request} {action} {needs} approval.", *_warnings(approval)])


def _question(approval: Approval) -> str:
    action = name_of(approval.action)
    if approval.cause:  # the far side of an external agent has put it in its own words
        return approval.cause.message
    if approval.action["name"] == WITHDRAW:
        return f"Shall I withdraw your request {approval.action['args']['request']}?"
    if approval.earlier:
        earlier = [name_of(each.action) for each in approval.related if each.id == approval.earlier]
        return (
            f"Your earlier request {' '.join(earlier)} was still waiting. Does {action} replace "
            "it? Reply yes to replace it, or no to keep both."
        )
    if approval.repeats:
        return f"{action} was already made or tried in this conversation. Shall I do it again?"
    return f"Shall I go ahead with {action}?"


def _warnings(approval: Approval) -> list[str]:
    repeat = ["The same action was already made or tried in this conversation."]
    about_others = [_warning_about(other, approval) for other in approval.related]
    return [*(repeat if approval.repeats else []), *filter(None, about_others)]


def _warning_about(other: Related, approval: Approval) -> str | None:
    """Return what the approval's deciders should know of another request in its conversation."""
    name = name_of(other.action)
    match other.kind, other.status:
        case "action", "pending" | "approved":
            return f"This conversation has also asked for {name}, which is {other.status}."
        case "action", "rejected" | "withdrawn" | "expired" if other.id == approval.earlier:
            note = f" ({other.message.removesuffix('.')})" if other.message else ""
            return f"The earlier request {name} ended as {other.status}{note}."
        case "confirm", "pending":
            return f"There is an open question whether {name} replaces it."
        case "confirm", "withdrawn":
            return f"{name} was asked for later, and nobody has said whether that replaces it."
    return None


def _votes(approval: Approval) -> list[str]:
    agreed = {vote.decided_by for vote in approval.votes if vote.round == approval.round}
    if not (agreed and approval.policy):
        return []
    return [f"It has {len(agreed)} of {approval.policy.quorum} approvals."]


def _deciders(approval: Approval) -> str:
    policy = approval.policy
    if policy is None:
        return "you or an admin"
    groups = [policy, *([policy.escalate_to] if approval.escalated and policy.escalate_to else [])]
    roles = " or ".join(role for group in groups for role in group.roles)
    users = [user for group in groups for user in group.users]
    if policy.quorum == 1:
        return " or ".join([*([f"someone with the role {roles}"] if roles else []), *users])
    among = " and ".join([*([f"those with the role {roles}"] if roles else []), *users])
    return f"{policy.quorum} people among {among}"


def what_was_not_done(approval: Approval) -> str:
    """Why an approval has not released what it held."""
    action = approval.action["name"]
    what = "The answer" if approval.kind == "review" else f"The action {action}"
    if approval.kind == "outcome":
        fate = "may have happened, and was not tried again"
    elif approval.kind == "confirm":
        return _not_confirmed(approval)
    else:
        fates = {"expired": "was not approved in time", "withdrawn": "was withdrawn"}
        fate = fates.get(approval.status, "was rejected")
    return f"{what} {fate}. {approval.message or ''}".strip()


def _not_confirmed(approval: Approval) -> str:
    if approval.action["name"] == WITHDRAW:
        return f"I have not withdrawn your request {approval.action['args']['request']}."
    waiting = [each for each in approval.related if each.status == "pending"]
    stays = [f"Your earlier request {name_of(each.action)} still waits." for each in waiting]
    return " ".join([f"I have not gone ahead with {name_of(approval.action)}.", *stays])


def what_became_of_call(approval: Approval) -> str:
    """What has become of a call whose outcome was unknown, and whose task has ended."""
    if approval.status == "responded":
        return f"The action {approval.action['name']} has happened: {approval.message}"
    return what_was_not_done(approval)
