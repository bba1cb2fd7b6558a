"""Whether one policy's rules hold back all that another's do.

That cannot be told for any two conditions, so only what is plain to see counts: a rule that stays,
a threshold that is tightened, a part of an `&&` that is dropped, fewer people who may agree.
"""

import json
from collections.abc import Iterator
from typing import Any

from interlock.state.base.conditions import parse_condition
from interlock.state.specs.action_policies import PolicySpec, Rule
from interlock.state.specs.policy import ApprovalPolicy, Approvers

_Bound = tuple[float, bool]
"""A threshold, and whether it is excluded. Of two bounds, fewer values pass the greater."""
_Terms = dict[str, _Bound]
"""The parts of a condition that must all be true, by what each tests."""

_SIGNS = {"gt": 1, "gte": 1, "lt": -1, "lte": -1}
_NO_THRESHOLD: _Bound = (0, False)


def loosened_rule(old: PolicySpec, new: PolicySpec) -> Rule | None:
    """Return the first of the old rules whose calls may get through more easily under the new."""
    old_terms = [_terms_of(rule) for rule in old.rules]
    new_terms = [_terms_of(rule) for rule in new.rules]
    # Which old rule takes each call of a new one, at the latest. No later old rule sees those.
    taken_at = [
        next((at for at, wide in enumerate(old_terms) if _implies(terms, wide)), len(old_terms))
        for terms in new_terms
    ]

    def is_kept(index: int, rule: Rule) -> bool:
        for other, terms, taken in zip(new.rules, new_terms, taken_at, strict=True):
            if not _is_as_strict(other, rule):
                if taken >= index:
                    return False
            elif _implies(old_terms[index], terms):
                return True
        return False

    held = ((index, rule) for index, rule in enumerate(old.rules) if not rule.allow)
    return next((rule for index, rule in held if not is_kept(index, rule)), None)


def counts_otherwise(old: PolicySpec, new: PolicySpec) -> bool:
    """Return whether a running total is replaced, which gives its thresholds another meaning."""
    return old.total is not None and new.total != old.total


def _is_as_strict(new: Rule, old: Rule) -> bool:
    """Return whether a call is no easier to release under the new rule's effect."""
    if new.approval and old.approval:
        return _needs_as_much(new.approval, old.approval)
    return new.deny is not None


def _needs_as_much(new: ApprovalPolicy, old: ApprovalPolicy) -> bool:
    """Return whether all votes that meet the new approval would have met the old."""
    escalates_no_sooner = (new.timeout_seconds or 0) >= (old.timeout_seconds or 0)
    return (
        new.quorum >= old.quorum
        and (old.allow_requester or not new.allow_requester)
        and _are_among(new, old)
        and (
            new.escalate_to is None
            or (escalates_no_sooner and _are_among(new.escalate_to, old.escalate_to or old))
        )
    )


def _are_among(some: Approvers, all_of: Approvers) -> bool:
    return set(some.roles) <= set(all_of.roles) and set(some.users) <= set(all_of.users)


def _implies(narrow: _Terms, wide: _Terms) -> bool:
    return all(test in narrow and narrow[test] >= bound for test, bound in wide.items())


def _terms_of(rule: Rule) -> _Terms:
    if rule.when is None:
        return {}
    # Of two thresholds on one value, the tighter sorts last, and stays.
    return dict(sorted(_terms_in(parse_condition(rule.when))))


def _terms_in(node: Any) -> Iterator[tuple[str, _Bound]]:
    match node:
        case {"type": "and_expression", "children": sides}:
            for side in sides:
                yield from _terms_in(side)
        case {
            "type": "comparator",
            "value": operator,
            "children": [value, {"type": "literal", "value": int() | float() as threshold}],
        } if operator in _SIGNS:
            sign = _SIGNS[operator]
            yield json.dumps([value, sign]), (sign * threshold, operator in {"gt", "lt"})
        case _:
            yield json.dumps(node), _NO_THRESHOLD
