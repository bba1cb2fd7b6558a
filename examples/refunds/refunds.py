"""An action behind an approval: refunds over 100 wait for two people from finance."""

import re

from langgraph.graph import StateGraph

from interlock.nodes import ask_approval, current_caller, gated
from interlock.state import ActionState, ApprovalPolicy

POLICY = ApprovalPolicy(roles=["finance"], quorum=2, when="amount > `100`")


def prepare(state: ActionState) -> ActionState:
    """Propose a refund of the first number in the user's message, or ask for an amount."""
    amount = re.search(r"\d+", state["messages"][-1].text)
    if amount is None:
        return {"messages": [("ai", "How much?")]}
    return {"action": {"name": "refund", "args": {"amount": int(amount[0])}}}


async def refund(args: dict, idempotency_key: str) -> str:
    """Pretend to pay the refund. A real one would pass the key to the payment provider."""
    return f"Refunded {args['amount']} to {current_caller().id}."


graph = StateGraph(ActionState)
graph.add_sequence([prepare, ("approve", ask_approval(POLICY)), ("refund", gated(POLICY, refund))])
graph.set_entry_point("prepare")
