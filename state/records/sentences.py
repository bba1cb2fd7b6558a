"""What the person who asked is told about an action: what waits, what was done, what was not."""

from collections.abc import Iterator, Sequence
from typing import Any

from interlock.state.base.json_data import as_text
from interlock.state.records.approvals import Approval, Related, is_question
from interlock.state.specs.policy import Action, ApprovalPolicy

_MAX_VALUE_CHARACTERS = 300
_YES_OR_NO = "Reply yes or no."
ALREADY_ASKED = "That was already asked for."
WITHDRAW = "withdraw_request"
"""The name of the action by which an agent takes back a request that waits."""


def in_words(value: Any, max_characters: int = _MAX_VALUE_CHARACTERS) -> str:
    """Return JSON data as a person would write it, cut to `max_characters`."""
    text = ""
    for words in _spell_out(value):
        text += words
        if len(text) > max_characters:
            return f"{text[:max_characters]}…"
    return text


def _spell_out(value: Any, *, nested: bool = False) -> Iterator[str]:
    """Yield JSON data without quotes or braces. A `nested` object or list is in parentheses."""
    match value:
        case dict() | list() if value and nested:
            yield "("
            yield from _spell_out(value)
            yield ")"
        case dict() if value:
            for index, (key, item) in enumerate(value.items()):
                yield f", {key}: " if index else f"{key}: "
                yield from _spell_out(item, nested=True)
        case list() if value:
            for index, item in enumerate(value):
                yield "; " if index else ""
                yield from _spell_out(item, nested=len(value) > 1)
        case bool():
            yield "yes" if value else "no"
        case None | dict() | list():
            yield "none"
        case _:
            yield as_text(value)


def name_of(action: Action) -> str:
    """Return an action with its arguments, such as `refunds (order: 7, amount: 40)`."""
    args = action["args"]
    if args.keys() == {"message"}:
        return f'{action["name"]} ("{in_words(args["message"])}")'
    return f"{action['name']} ({in_words(args)})" if args else action["name"]


def what_waits(pending: Sequence[Approval]) -> str:
    """Return a line for each approval, saying what waits and for whom."""
    return "\n".join(map(_waiting_sentence, pending))


def _waiting_sentence(approval: Approval) -> str:
    """Return what one approval waits for, and from whom. A question is returned as it is."""
    agent = approval.agent
    whom = _name_deciders(approval)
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
        case "hold":
            return summary(approval)
        case "input":
            return f"{agent} waits for approval by {whom}."
    waits = f"The request {name_of(approval.action)} waits for approval by {whom}."
    return " ".join([waits, *_vote_count(approval), *warnings_about(approval)])


def summary(approval: Approval) -> str:
    """Return what an approval asks, with its rules and warnings. It never quotes a held draft."""
    return marked_if_test(_summary(approval), is_test=approval.test)


def marked_if_test(text: str, *, is_test: bool) -> str:
    """Return a text about something, so that nobody takes a preview's doing for a user's."""
    return f"Test: {text}" if is_test else text


def _summary(approval: Approval) -> str:
    agent = approval.agent
    action = name_of(approval.public_action)
    match approval.kind:
        case "confirm":
            return confirmation_question(approval)
        case "outcome":
            cause = f" {approval.cause.message}" if approval.cause else ""
            unknown = f"{action} was started, and may or may not have happened.{cause}"
            return " ".join([unknown, *_rules_that_hold(approval)])
        case "review":
            return f"{agent} has drafted an answer, which needs a review."
        case "step":
            return f"The workflow waits for a decision at its step {approval.action['name']}."
        case "budget":
            more = budget_in_words(approval.action["args"])
            return f"{agent} has used up its budget. Approve to grant {more} more."
        case "input":
            return f"{agent} asks a question."
        case "hold":
            cause = approval.cause.message if approval.cause else ""
            if not approval.is_open:
                return f"The request {action} was held. {cause}"
            return f"The request {action} waits. {cause} It goes on by itself once that ends."
    request = "The request" if agent == approval.action["name"] else f"{agent}'s request"
    needs = "needs" if approval.is_open else "needed"
    asks = f"{request} {action} {needs} approval."
    return " ".join([asks, *_rules_that_hold(approval), *warnings_about(approval)])


def _rules_that_hold(approval: Approval) -> list[str]:
    """Return a sentence on each of the admins' policies under which the approval is asked for."""
    holds = "holds" if approval.is_open else "held"
    return [
        f"The policy {rule.policy} {holds} it because {rule.reason}."
        if rule.reason
        else f"The policy {rule.policy} covers every such call."
        for rule in approval.rules
        if rule.policy
    ]


def confirmation_question(approval: Approval) -> str:
    """Return the yes-or-no question that a `confirm` approval puts to its user."""
    action = name_of(approval.action)
    if approval.cause:  # an external agent has asked in its own words
        return approval.cause.message
    if approval.action["name"] == WITHDRAW:
        return f"Shall I withdraw your request {approval.action['args']['request']}?"
    if approval.earlier:
        earlier = [
            name_of(other.action) for other in approval.related if other.id == approval.earlier
        ]
        return (
            f"Your earlier request {' '.join(earlier)} was still waiting. Does {action} replace "
            "it? Reply yes to replace it, or no to keep both."
        )
    if approval.repeats:
        return f"{action} was already made or tried in this conversation. Shall I do it again?"
    return f"Shall I go ahead with {action}?"


def warnings_about(approval: Approval) -> list[str]:
    """Return sentences about a moved connection, and about equal or related requests."""
    warnings = []
    if approval.has_moved:
        warnings.append(
            f"The connection {approval.connection} has been given another address since this was "
            "asked, so approving it sends nothing. Withdraw or reject it, and ask anew."
        )
    if approval.repeats:
        warnings.append("The same action was already made or tried in this conversation.")
    for other in approval.related:
        if warning := _warning_about(other, approval):
            warnings.append(warning)
    return warnings


def _warning_about(other: Related, approval: Approval) -> str | None:
    """Return what the approval's deciders should know of another request in its conversation."""
    name = name_of(other.action)
    match other.kind, other.status:
        case "action" | "hold", "pending" | "approved":
            return f"This conversation has also asked for {name}, which is {other.status}."
        case "action", "rejected" | "withdrawn" | "expired" if other.id == approval.earlier:
            note = f" ({other.message.removesuffix('.')})" if other.message else ""
            return f"The earlier request {name} ended as {other.status}{note}."
        case "confirm", "pending":
            return f"There is an open question whether {name} replaces it."
        case "confirm", "withdrawn":
            return f"{name} was asked for later, and nobody has said whether that replaces it."
    return None


def _distinct_policies(approval: Approval) -> list[ApprovalPolicy]:
    """Return the policies to name. Of those that ask the same people, that is the strictest."""
    by_people: dict[object, ApprovalPolicy] = {}
    for policy in approval.policies:
        people = (frozenset(policy.roles), frozenset(policy.users))
        if people not in by_people or policy.quorum > by_people[people].quorum:
            by_people[people] = policy
    return list(by_people.values())


def who_decides(approval: Approval) -> list[str]:
    """Return sentences on whom an open approval waits for, and on how many have agreed."""
    if approval.kind in {"confirm", "hold"}:
        return []
    return [f"It waits for {_name_deciders(approval)}.", *_vote_count(approval)]


def _vote_count(approval: Approval) -> list[str]:
    """Return a sentence on how much of the quorum has approved, or none before the first vote."""
    policies = _distinct_policies(approval)
    agreed = sum(min(len(approval.agreed_under(policy)), policy.quorum) for policy in policies)
    needed = sum(policy.quorum for policy in policies)
    return [f"It has {agreed} of {needed} approvals."] if agreed else []


def who_must_decide(approval: Approval) -> str:
    """Return whom a request waits for and how far it has got, for others than its requester."""
    whom = _name_deciders(approval) if approval.policy else f"{approval.owner} or an admin"
    return " ".join([f"It waits for a decision by {whom}.", *_vote_count(approval)])


def _name_deciders(approval: Approval) -> str:
    """Return who may decide, such as `someone with the role finance or alice`."""
    policies = _distinct_policies(approval)
    names = (_name_approvers(policy, escalated=approval.escalated) for policy in policies)
    return ", and by ".join(names) or "you or an admin"


def _name_approvers(policy: ApprovalPolicy, *, escalated: bool) -> str:
    """Return who must agree under one policy."""
    roles = list(policy.roles)
    deciders = list(policy.users)
    if escalated and policy.escalate_to:
        roles += policy.escalate_to.roles
        deciders += policy.escalate_to.users
    if any_role := " or ".join(roles):
        who = "someone" if policy.quorum == 1 else "those"
        deciders.insert(0, f"{who} with the role {any_role}")
    if policy.quorum == 1:
        return " or ".join(deciders)
    return f"{policy.quorum} people among {' and '.join(deciders)}"


def what_was_not_done(approval: Approval) -> str:
    """Return a sentence on why an approval has not released what it held."""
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
    """Return what a user is told who did not say yes to a `confirm` approval."""
    if approval.action["name"] == WITHDRAW:
        return f"I have not withdrawn your request {approval.action['args']['request']}."
    waiting = [other for other in approval.related if other.status == "pending"]
    stays = [f"Your earlier request {name_of(other.action)} still waits." for other in waiting]
    return " ".join([f"I have not gone ahead with {name_of(approval.action)}.", *stays])


def what_became_of_call(approval: Approval) -> str:
    """Return what a person has reported of a call whose outcome was unknown.

    This is for a call whose task had ended by then.
    """
    if approval.status == "responded":
        return f"The action {approval.action['name']} has happened: {approval.message}"
    return what_was_not_done(approval)


def budget_in_words(args: dict[str, Any]) -> str:
    """Return a budget's limits, such as `1,000 tokens and $2`."""
    limits = []
    if isinstance(tokens := args.get("tokens"), int):
        limits.append(f"{tokens:,} {'token' if tokens == 1 else 'tokens'}")
    if isinstance(usd := args.get("usd"), int | float):
        limits.append(f"${usd:,g}")
    return " and ".join(limits) or "budget"
