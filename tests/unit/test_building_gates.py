"""Mistakes that are refused when a graph in code builds its gate."""

import pytest

from interlock.nodes import ask_approval, gated
from interlock.state import ApprovalPolicy
from interlock.state.base.errors import InvalidError


def test_a_mistake_in_code_is_refused_when_the_gate_is_built():
    policy = ApprovalPolicy(when='env == "prod"')
    with pytest.raises(InvalidError, match="write the text as 'prod'"):
        gated(policy, print)
    with pytest.raises(InvalidError, match="write the text as 'prod'"):
        ask_approval(policy)


def test_a_function_without_a_name_must_be_given_one():
    with pytest.raises(InvalidError, match="name"):
        gated(None, lambda args: args)
