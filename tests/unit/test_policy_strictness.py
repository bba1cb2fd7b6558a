"""Which changes to a policy's rules may let a call through more easily."""

import pytest

from interlock.state.policies.strictness import loosened_rule
from interlock.state.specs.action_policies import PolicySpec

PEOPLE = {"roles": ["finance", "legal"], "quorum": 2, "allow_requester": False}
SMALL = {"when": "body.amount < `10`", "allow": True}
HUGE = {"when": "body.amount > `5000`", "deny": "Too much."}
LARGE = {"when": "body.amount > `100` && body.currency == 'EUR'", "approval": PEOPLE}
ESCALATING = {"timeout_seconds": 1, "on_timeout": "escalate", "escalate_to": {"roles": ["any"]}}


def loosened(*rules):
    old = PolicySpec.parse({"match": {}, "rules": [SMALL, HUGE, LARGE]})
    found = loosened_rule(old, PolicySpec.parse({"match": {}, "rules": list(rules)}))
    return found and found.when


@pytest.mark.parametrize(
    "rules",
    [
        [SMALL, HUGE | {"deny": "No."}, LARGE | {"approval": PEOPLE | {"timeout_seconds": 9}}],
        [HUGE, LARGE],
        [SMALL | {"when": "body.amount < `5`"}, HUGE | {"when": "body.amount>=`5000`"}, LARGE],
        [SMALL, HUGE, LARGE | {"when": "body.amount > `50`"}],
        [SMALL, HUGE, {"approval": PEOPLE | {"roles": ["legal"], "quorum": 3}}],
        [{"when": "body.amount < `0`", "deny": "No."}, SMALL, HUGE, LARGE, {"approval": {}}],
        [{"deny": "No."}],
    ],
)
def test_rules_that_stay_or_are_tightened_lose_nothing(rules):
    assert loosened(*rules) is None


@pytest.mark.parametrize(
    ("rules", "lost"),
    [
        ([SMALL, HUGE | {"when": "body.amount > `50000`"}, LARGE], HUGE),
        ([SMALL, HUGE | {"when": "body.amount < `5000`"}, LARGE], HUGE),
        ([SMALL, HUGE | {"when": "body.amuont > `5000`"}, LARGE], HUGE),
        ([SMALL | {"when": "body.amount < `10000`"}, HUGE, LARGE], HUGE),
        ([SMALL, {"when": HUGE["when"], "approval": PEOPLE}, LARGE], HUGE),
        ([SMALL, LARGE, HUGE], HUGE),
        ([SMALL, HUGE], LARGE),
        ([SMALL, HUGE, LARGE | {"when": f"{LARGE['when']} && body.is_new"}], LARGE),
        ([SMALL, HUGE, {"when": "user.id == 'bob'", "allow": True}, LARGE], LARGE),
        *(
            ([SMALL, HUGE, LARGE | {"approval": PEOPLE | change}], LARGE)
            for change in ({"quorum": 1}, {"users": ["bob"]}, {"allow_requester": True}, ESCALATING)
        ),
    ],
)
def test_a_rule_that_holds_less_is_found(rules, lost):
    assert loosened(*rules) == lost["when"]
