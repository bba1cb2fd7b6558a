"""What a model can do about the conversation itself: hand a message back, or withdraw a request."""

from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage

from interlock.nodes.actions.asking import Refusal, ask, settled
from interlock.nodes.actions.withdrawing import withdraw_request
from interlock.nodes.clients.models.chat import Chat, ToolOffer
from interlock.nodes.run_context import current_handover, current_run_context
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval, Question
from interlock.state.records.sentences import WITHDRAW
from interlock.state.specs.policy import ApprovalPolicy
from interlock.state.stores.approvals import approvals

HAND_BACK = "hand_back"
"""The tool, and the mark on the empty message by which a member gives the user's message back."""

_HAND_BACK = ToolOffer(
    "Pass the user's latest message to another member of the team, because it is not about your "
    "own work. Do not use it for a message that you can answer, or that answers your question.",
    {"type": "object", "properties": {}},
)


def conversation_tools(chat: Chat, *, hand_back: bool) -> dict[str, ToolOffer]:
    """Those that are of use in this turn. The built-in model calls tools too badly to get any."""
    tools: dict[str, ToolOffer] = {}
    if chat.is_built_in or current_run_context().run.target.planning:
        return tools
    if hand_back and current_handover().may_hand_back:
        tools[HAND_BACK] = _HAND_BACK
    if waiting := _withdrawable():
        listed = "; ".join(f"{number}: {name}" for number, (_, name) in waiting.items())
        request = {"type": "integer", "enum": list(waiting), "description": listed}
        tools[WITHDRAW] = ToolOffer(
            "Withdraw a request that still waits, only if the user's latest message asks for that.",
            {"type": "object", "properties": {"request": request}, "required": ["request"]},
        )
    return tools


def _withdrawable() -> dict[int, tuple[Approval, str]]:
    waiting = (each for each in current_run_context().waiting if not each.needs_a_person)
    return {
        number: (each, sentences.name_of(each.public_action))
        for number, each in enumerate(waiting, 1)
    }


async def use_conversation_tool(reply: AIMessage, agent: str) -> AIMessage | None:
    """The agent's answer, if the reply calls one of these tools and nothing else."""
    match reply.tool_calls, reply.invalid_tool_calls:
        case [{"name": name}], [] if name == HAND_BACK:
            return AIMessage("", response_metadata={HAND_BACK: True})
        case [{"name": name, "args": {"request": int(number)}}], [] if name == WITHDRAW:
            if number in (waiting := _withdrawable()):
                return await _withdraw(await ask(_confirmation(agent, *waiting[number])))
    return None


async def answered_withdrawal() -> AIMessage | None:
    """The agent's answer, if this step paused to confirm a withdrawal."""
    scope = current_run_context()
    is_resumed = scope.run.id != scope.run.task_id or scope.run.attempt > 1
    asked = await approvals.find(scope.db, scope.step_key(WITHDRAW)) if is_resumed else None
    return await _withdraw(settled(asked)) if asked else None


def _confirmation(agent: str, request: Approval, name: str) -> Question:
    """Others may have voted on the request, so a model's word is not enough to end it."""
    scope = current_run_context()
    context: dict[str, Any] = {"approval": str(request.id)}
    return Question(
        id=scope.step_key(WITHDRAW),
        kind="confirm",
        agent=agent,
        action={"name": WITHDRAW, "args": {"request": name}, "context": context},
        policy=ApprovalPolicy(users=[scope.run.caller.id]),
    )


async def _withdraw(answer: Approval) -> AIMessage:
    name = answer.action["args"]["request"]
    if answer.status != "approved":
        return AIMessage(sentences.what_was_not_done(answer))
    if await withdraw_request(
        UUID(answer.action["context"]["approval"]), "It is no longer wanted."
    ):
        return AIMessage(f"Your request {name} no longer waits, and will not be carried out.")
    return Refusal(f"It is too late: {name} was approved already.", {"rejected": True}).message
