"""Putting a question to people, and pausing until the stored answer is there."""

from dataclasses import dataclass, field
from typing import Any, Self

from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from interlock.nodes.run_context import current_run_context
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval, Question
from interlock.state.stores.approvals import approvals

_HOW_TO_SETTLE = " Approve to try again, reject to skip it, or respond with its result."


@dataclass(frozen=True)
class Refusal:
    """What is said in the place of an action that was not made."""

    text: str
    marks: dict[str, Any] = field(default_factory=dict)
    """For the message's `response_metadata`, from which a task reads its status."""

    @classmethod
    def by(cls, approval: Approval) -> Self:
        """For an approval that did not release what it held."""
        if approval.status == "responded":
            return cls(approval.message or "")
        return cls(sentences.what_was_not_done(approval), {"rejected": True})

    @property
    def message(self) -> AIMessage:
        return AIMessage(self.text, response_metadata=dict(self.marks))


async def ask(question: Question) -> Approval:
    """Store the question, and return it once it is settled."""
    scope = current_run_context()
    return settled(await approvals.record_question(scope.db, scope.run, question))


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
    allowed = approval.model_copy(update={"detached": False}).allowed_decisions
    review: dict[str, Any] = {"action_name": name, "allowed_decisions": allowed}
    if approval.args_schema:
        review["args_schema"] = approval.args_schema
    how = _HOW_TO_SETTLE if approval.kind == "outcome" else ""
    request = {
        "name": name,
        "args": approval.public_action["args"],
        "description": sentences.summary(approval) + how,
    }
    return {
        "action_requests": [request],
        "review_configs": [review],
        "approval_id": str(approval.id),
        "digest": None if approval.kind == "review" else approval.digest,
    }
