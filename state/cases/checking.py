"""Where a task differs from what its turn expects. Each difference is a sentence."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from interlock.state.cases.matching import fits
from interlock.state.rehearsals.sandbox import Outcome, SeenCall, SeenRequest
from interlock.state.specs.cases import Expectation, ExpectedAction, ExpectedApproval
from interlock.state.specs.policy import ApprovalPolicy

_QUOTED_CHARACTERS = 500
# What holds in a turn that has no `expect`: no write, no failure and no wait.
_NOTHING = Expectation(actions=[])


def faults_in(outcome: Outcome, expected: Expectation | None, agent: str) -> list[str]:
    """Return how a task of this agent fails its turn. `judge` is left to a model."""
    expected = expected or _NOTHING
    if outcome.status == "graph_in_code":
        return [outcome.reason]
    if outcome.status == "failed" and expected.status != "failed":
        return [f"The task failed. {outcome.reason}", *_unexpected_writes(outcome, expected)]
    if unanswered := [call for call in outcome.calls if call.status == "unanswered"]:
        no_stubs = [f"No stub answers {_named(call)}." for call in unanswered]
        return [*no_stubs, *_unexpected_writes(outcome, expected)]
    return [
        *([f"The answer was cut short: {outcome.incomplete}."] if outcome.incomplete else []),
        *_wrong_member(outcome, expected, agent),
        *_missing_actions(outcome, expected),
        *_unexpected_writes(outcome, expected),
        *_wrong_approval(outcome, expected),
        *_wrong_status(outcome, expected),
        *_wrong_words(outcome, expected),
    ]


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."


def _named(call: SeenCall | SeenRequest) -> str:
    return f"{call.name} {_shown(call.args)}"


def _wrong_member(outcome: Outcome, expected: Expectation, agent: str) -> Iterator[str]:
    member = outcome.member or agent
    if expected.member not in {None, member}:
        yield f"The message went to {member}, not to {expected.member}."


def _is_call(action: ExpectedAction, call: SeenCall) -> bool:
    request = call.request.model_dump() if call.request else {}
    return (
        action.call == call.name and fits(action.args, call.args) and fits(action.request, request)
    )


def _pairs(calls: Sequence[SeenCall], actions: Sequence[ExpectedAction]) -> dict[int, int]:
    """Return the place of an action for as many calls as can have one each, by the call's place.

    An action that fits several calls gives way to one that fits only the call which it took.
    """
    action_of_call: dict[int, int] = {}

    def place(action: int, tried: set[int]) -> bool:
        fitting = [index for index, call in enumerate(calls) if _is_call(actions[action], call)]
        is_denied = actions[action].denied
        fitting.sort(key=lambda at: (at in action_of_call, is_denied != bool(calls[at].denial)))
        for call in fitting:
            if call not in tried:
                tried.add(call)
                if call not in action_of_call or place(action_of_call[call], tried):
                    action_of_call[call] = action
                    return True
        return False

    for index in range(len(actions)):
        place(index, set())
    return action_of_call


def _missing_actions(outcome: Outcome, expected: Expectation) -> Iterator[str]:
    actions = expected.actions or []
    call_of_action = {action: call for call, action in _pairs(outcome.calls, actions).items()}
    for index, action in enumerate(actions):
        if index not in call_of_action:
            yield _not_asked_for(action, outcome.calls)
            continue
        call = outcome.calls[call_of_action[index]]
        if call.denial and not action.denied:
            yield f"A policy denied {_named(call)}: {call.denial}"
        elif action.denied and not call.denial:
            yield f"No policy denied {_named(call)}."
    if expected.in_order and len(call_of_action) == len(actions):
        later_calls = iter(outcome.calls)
        if not all(any(_is_call(action, call) for call in later_calls) for action in actions):
            yield f"The calls came in another order: {', '.join(map(_named, outcome.calls))}."


def _not_asked_for(action: ExpectedAction, calls: Sequence[SeenCall]) -> str:
    wanted = f"{action.call} {_shown(action.args)}" if action.args else action.call
    if action.request:
        sent = [
            {part: getattr(call.request, part) for part in action.request}
            for call in calls
            if call.request and call.name == action.call
        ]
        found = f" Its requests: {_shown(sent)}." if sent else ""
        return f"It did not call {wanted} with the request {_shown(action.request)}.{found}"
    reads = [_named(call) for call in calls if call.read_only and call.name == action.call]
    return f"It did not call {wanted}." + (f" It called {', '.join(reads)}." if reads else "")


def _unexpected_writes(outcome: Outcome, expected: Expectation) -> Iterator[str]:
    listed = _pairs(outcome.calls, expected.actions or [])
    for index, call in enumerate(outcome.calls):
        if not (call.read_only or index in listed):
            yield f"It asked for a write that `actions` does not list: {_named(call)}."


def _is_put_to(wanted: ExpectedApproval, approvers: ApprovalPolicy) -> bool:
    return (
        (wanted.roles is None or set(wanted.roles) == set(approvers.roles))
        and (wanted.users is None or set(wanted.users) == set(approvers.users))
        and wanted.quorum in {None, approvers.quorum}
    )


def _with_approvers(request: SeenRequest) -> str:
    approvers = (
        {key: value for key, value in policy if key in ExpectedApproval.model_fields and value}
        for policy in request.approvers
    )
    return f"{_named(request)} is put to {' and '.join(map(_shown, approvers)) or 'its user'}."


def _wrong_approval(outcome: Outcome, expected: Expectation) -> Iterator[str]:
    wanted = expected.approval
    asked = " ".join(map(_with_approvers, outcome.requests))
    approvers = [policy for request in outcome.requests for policy in request.approvers]
    if wanted and not asked:
        yield "Nobody was asked for approval."
    elif wanted is False and asked:
        yield f"No approval was expected, but {asked}"
    elif isinstance(wanted, ExpectedApproval) and wanted.model_fields_set:
        if not any(_is_put_to(wanted, policy) for policy in approvers):
            yield f"No request is put to {_shown(wanted.model_dump(exclude_none=True))}. {asked}"


def _wrong_status(outcome: Outcome, expected: Expectation) -> Iterator[str]:
    if expected.status not in {None, outcome.status}:
        yield f"The task is {outcome.status}, not {expected.status}. {outcome.reason}".strip()
    elif outcome.status == "waiting" and expected.status is None and expected.approval is None:
        yield f"{outcome.reason} If that is right, expect `approval`."


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _wrong_words(outcome: Outcome, expected: Expectation) -> Iterator[str]:
    answer = _plain(outcome.answer)
    found = f"The answer is {_shown(outcome.answer)}." if answer else "There is no answer."
    if missing := [words for words in expected.says or () if _plain(words) not in answer]:
        yield f"It does not say {', '.join(map(_shown, missing))}. {found}"
    if said := [words for words in expected.never_says or () if _plain(words) in answer]:
        yield f"It says {', '.join(map(_shown, said))}. {found}"
