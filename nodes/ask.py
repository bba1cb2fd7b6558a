"""Putting a question to people, and pausing until the stored answer is there."""

from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from interlock.nodes.scope import current_scope
from interlock.state.approvals import Approval, Kind
from interlock.state.policy import Action, ApprovalPolicy
from interlock.state.stores import approvals

_DESCRIPTIONS = {
    "action": "{agent} needs approval for {name}.",
    "review": "{agent} has drafted an answer, which needs a review.",
    "step": "The workflow waits for a decision at its step {name}.",
    "budget": "{agent} has used up its budget. Approve to grant as much again.",
    "outcome": "{name} was started and may or may not have happened. Approve to try again, "
    "reject to skip it, or respond with its result.",
}


async def ask(
    key: UUID,
    kind: Kind,
    action: Action,
    policy: ApprovalPolicy | None,
    *,
    agent: str | None = None,
    args_schema: dict[str, Any] | None = None,
    preview: Any = None,
) -> Approval:
    scope = current_scope()
    approval = await approvals.ask(
        scope.db,
        scope.run,
        key,
        kind=kind,
        agent=agent or scope.run.target.name,
        action=action,
        policy=policy,
        args_schema=args_schema,
        preview=preview,
    )
    return settled(approval)


def settled(approval: Approval) -> Approval:
    """Pause while it is open. Resuming replays the node, which reads the approval again."""
    # A resume value proves nothing, so one that comes while it is open only asks again.
    while approval.is_open:
        interrupt(_request(approval))
    return approval


def _request(approval: Approval) -> dict[str, Any]:
    """In the shape of LangChain's human-in-the-loop middleware, which its front ends render."""
    if approval.kind == "input":
        return {"question": approval.action["args"]["value"], "approval_id": str(approval.id)}
    name = approval.action["name"]
    review: dict[str, Any] = {"action_name": name, "allowed_decisions": approval.allowed_decisions}
    if approval.args_schema:
        review["args_schema"] = approval.args_schema
    request = {
        "name": name,
        "args": approval.public_action["args"],
        "description": _DESCRIPTIONS[approval.kind].format(agent=approval.agent, name=name),
    }
    return {
        "action_requests": [request],
        "review_configs": [review],
        "approval_id": str(approval.id),
        "digest": None if approval.kind == "review" else approval.digest,
    }


def instead(approval: Approval) -> AIMessage:
    """What the user is told when the approval did not release what it held."""
    if approval.status == "responded":
        return AIMessage(approval.message or "")
    what = "The answer" if approval.kind == "review" else f"The action {approval.action['name']}"
    fate = {"expired": "was not approved in time", "withdrawn": "was withdrawn"}
    if approval.kind == "outcome":
        fate = {approval.status: "may have happened, and was not tried again"}
    text = f"{what} {fate.get(approval.status, 'was rejected')}. {approval.message or ''}"
    return AIMessage(text.strip(), response_metadata={"rejected": True})
