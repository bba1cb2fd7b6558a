"""What a model can do about the conversation itself: hand a message back, or withdraw a request."""

from uuid import UUID

from langchain_core.messages import AIMessage

from interlock.nodes.actions.questions import ask_and_wait, wait_until_settled
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.withdrawal import withdraw_request
from interlock.nodes.clients.models.chat import Chat, ToolOffer
from interlock.nodes.run_context import current_handover, current_run_context
from interlock.state.records import sentences
from interlock.state.records.approvals import Approval, Question
from interlock.state.records.marks import AnswerMarks
from interlock.state.records.sentences import WITHDRAW
from interlock.state.specs.policy import ApprovalPolicy
from interlock.state.stores.approvals import approvals

HAND_BACK = "hand_back"
"""The tool by which a member gives a message back, and the output key of a graph that does."""

_HAND_BACK_OFFER = ToolOffer(
    "Pass the user's latest message to another member of the team, because it is not about your "
    "own work. Do not use it for a message that you can answer, or that answers your question.",
    {"type": "object", "properties": {}},
)


def conversation_tools(chat: Chat, *, hand_back: bool) -> dict[str, ToolOffer]:
    """Return those of `hand_back` and `withdraw_request` that are of use now, by name.

    The built-in model calls tools too badly to get any.
    """
    tools: dict[str, ToolOffer] = {}
    if chat.is_built_in or current_run_context().run.target.planning:
        return tools
    if hand_back and current_handover().may_hand_back:
        tools[HAND_BACK] = _HAND_BACK_OFFER
    if waiting := _withdrawable_requests():
        listed = "; ".join(
            f"{number}: {_request_name(request)}" for number, request in waiting.items()
        )
        request = {"type": "integer", "enum": list(waiting), "description": listed}
        tools[WITHDRAW] = ToolOffer(
            "Withdraw a request that still waits, only if the user's latest message asks for that.",
            {"type": "object", "properties": {"request": request}, "required": ["request"]},
        )
    return tools


def _withdrawable_requests() -> dict[int, Approval]:
    """Return the user's waiting requests that have not begun, by the number that a model sees."""
    requests = [request for request in current_run_context().waiting if not request.needs_a_person]
    return dict(enumerate(requests, 1))


def _request_name(request: Approval) -> str:
    """Return a request's action in a few words, as its user is shown it."""
    return sentences.name_of(request.public_action)


async def use_conversation_tool(reply: AIMessage, agent: str) -> AIMessage | None:
    """Carry out the reply's call, if it is to one of these tools alone, and return the answer."""
    match reply.tool_calls, reply.invalid_tool_calls:
        case [{"name": name}], [] if name == HAND_BACK:
            return AIMessage("", response_metadata=AnswerMarks(hand_back=True).as_metadata())
        case [{"name": name, "args": {"request": int(number)}}], [] if name == WITHDRAW:
            if request := _withdrawable_requests().get(number):
                answer = await ask_and_wait(_withdrawal_question(agent, request))
                return await _withdraw_if_confirmed(answer)
    return None


async def resume_withdrawal() -> AIMessage | None:
    """Finish a withdrawal that this step paused to confirm, if any, and return the answer."""
    context = current_run_context()
    is_resumed = context.run.id != context.run.task_id or context.run.attempt > 1
    stored = await approvals.find(context.db, context.step_key(WITHDRAW)) if is_resumed else None
    return await _withdraw_if_confirmed(wait_until_settled(stored)) if stored else None


def _withdrawal_question(agent: str, request: Approval) -> Question:
    """Return the question whether the user wants the request withdrawn.

    Others may have voted on the request, so a model's word is not enough to end it.
    """
    context = current_run_context()
    return Question(
        id=context.step_key(WITHDRAW),
        kind="confirm",
        agent=agent,
        action={
            "name": WITHDRAW,
            "args": {"request": _request_name(request)},
            "context": {"approval": str(request.id)},
        },
        policy=ApprovalPolicy(users=[context.run.caller.id]),
    )


async def _withdraw_if_confirmed(answer: Approval) -> AIMessage:
    """Act on the user's answer to the withdrawal question, and return what to tell them."""
    name = answer.action["args"]["request"]
    if answer.status != "approved":
        return AIMessage(sentences.what_was_not_done(answer))
    request_id = UUID(answer.action["context"]["approval"])
    if await withdraw_request(request_id, "It is no longer wanted."):
        return AIMessage(f"Your request {name} no longer waits, and will not be carried out.")
    return Refusal(f"It is too late: {name} was approved already.", rejected=True).as_message()
