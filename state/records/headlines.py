"""The one sentence with which an approval's card begins, for people who are not engineers."""

import re
from typing import Any

from interlock.state.records.approvals import Approval
from interlock.state.records.sentences import (
    budget_in_words,
    confirmation_question,
    in_words,
    marked_if_test,
)
from interlock.state.specs.policy import Action

_MAX_ARGUMENTS = 4
_MAX_VALUE_CHARACTERS = 60
_MAX_QUOTE_CHARACTERS = 140
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z][a-z])")


def headline(approval: Approval, asked: str) -> str:
    """Return who wants what, and of how much. It never quotes a held draft.

    `asked` is the message that a draft answers or a budget is spent on.
    """
    return marked_if_test(_headline(approval, asked), is_test=approval.test)


def _headline(approval: Approval, asked: str) -> str:
    agent = approval.agent
    asks = "asks" if approval.is_open else "asked"
    action = approval.action
    match approval.kind:
        case "confirm":
            return confirmation_question(approval)
        case "outcome":
            return f"{_call(action)} was started, and may or may not have happened."
        case "hold":
            return f"{_call(action)} {'is' if approval.is_open else 'was'} held."
        case "review":
            return f"{agent} {asks} for a review of its answer to {_request(approval, asked)}."
        case "budget":
            more = budget_in_words(action["args"])
            return f"{agent} {asks} for {more} more to work on {_request(approval, asked)}."
        case "step":
            return _about_step(approval, asks)
        case "input":
            return f"{agent} {asks} {_what_a_graph_asks(approval)}"
    if editors := [vote.decided_by for vote in approval.votes if vote.type == "edit"]:
        needs = "needs" if approval.is_open else "needed"
        return f"{_call(action)} {needs} approval, as edited by {editors[-1]}."
    return f"{approval.requested_by} {asks} for approval of {_call(action)}."


def _plain_name(name: str) -> str:
    """Return a name from code as words: `refund_order` and `refundOrder` are `refund order`."""
    words = _WORD_BREAK.split(name)
    return " ".join(word.lower() if word.istitle() else word for word in words).strip() or name


def _quoted(value: Any, max_characters: int = _MAX_QUOTE_CHARACTERS) -> str:
    return f"“{' '.join(in_words(value, max_characters).split())}”"


def _listed(items: list[str]) -> str:
    """Return `a, b and c`."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _call(action: Action) -> str:
    """Return an action with its first arguments, such as `“refund” with order 7 and amount 40`."""
    name = _quoted(_plain_name(action["name"]))
    args = action["args"]
    if args.keys() == {"message"}:
        return f"{name} for {_quoted(args['message'])}"
    # Where some must be left out, numbers stay: an amount is what an approver looks for first.
    by_weight = sorted(args, key=lambda key: type(args[key]) not in {int, float})
    kept = set(by_weight[:_MAX_ARGUMENTS])
    parts = [_argument(key, value) for key, value in args.items() if key in kept]
    if left_out := len(args) - len(kept):
        parts.append(f"{left_out} more {'detail' if left_out == 1 else 'details'}")
    return f"{name} with {_listed(parts)}" if parts else name


def _argument(key: str, value: Any) -> str:
    """Return one argument. All but a single word is in quotes, so that it cannot pose as others."""
    text = in_words(value, _MAX_VALUE_CHARACTERS)
    is_one_word = len(text.split()) == 1
    return f"{_plain_name(key)} {text if is_one_word else _quoted(value, _MAX_VALUE_CHARACTERS)}"


def _request(approval: Approval, asked: str) -> str:
    """Return the message that led to the approval, with its sender."""
    whose = f"{approval.requested_by}'s"
    return f"{whose} {_quoted(asked)}" if asked else f"{whose} message"


def _about_step(approval: Approval, asks: str) -> str:
    """Return what a workflow wants to know at a human step, a failed step or its verdict."""
    step = _quoted(approval.action["name"])
    context = approval.action.get("context", {})
    if context.get("success_criteria"):
        return f"{approval.agent} {asks} whether the project's result meets its criteria."
    if approval.policy is None:
        return f"The step {step} failed."
    if question := context.get("question"):
        return f"The step {step} {asks} {_quoted(question)}"
    return f"The step {step} {asks} for a decision."


def _what_a_graph_asks(approval: Approval) -> str:
    """Return the end of the sentence about a bare interrupt: its question, or its calls."""
    calls: list[Action] = [
        {"name": request["action_request"]["action"], "args": request["action_request"]["args"]}
        for request in approval.inbox_requests
    ]
    match approval.action["args"].get("value"):
        case str(question) | {"question": str(question)}:
            return _quoted(question)
        case {"action_requests": list(requests)}:
            for request in requests:
                match request:
                    case {"name": str(name), "args": dict(args)}:
                        calls.append({"name": name, "args": args})
    if not calls:
        return "a question."
    if len(calls) > _MAX_ARGUMENTS:
        return f"for approval of {len(calls)} actions."
    return f"for approval of {', and of '.join(map(_call, calls))}."
