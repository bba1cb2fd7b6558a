"""The messages that a model is sent: a system message, and then the conversation."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from interlock.nodes.clients.models.history import PROVIDER_STATE, provider_state_of
from interlock.nodes.prompts.citations import without_source
from interlock.nodes.prompts.reminder import without_reminder
from interlock.nodes.run_context import current_brief, run_context_if_any
from interlock.state.graph import UserState, messages_of
from interlock.state.records import sentences
from interlock.state.records.marks import AnswerMarks


def prompt_messages(instructions: str, state: UserState, task: str = "") -> list[BaseMessage]:
    """Return the system message and the conversation, without tool calls and their results."""
    return [*system_messages(instructions, task), *without_tool_calls(messages_of(state))]


def without_tool_calls(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return what was said in the messages, as a model should read it."""
    return [
        answer_for_model(message, with_calls=False) if isinstance(message, AIMessage) else message
        for message in messages
        if isinstance(message, HumanMessage | SystemMessage)
        or (isinstance(message, AIMessage) and (message.text or AnswerMarks.of(message).incomplete))
    ]


def answer_for_model(message: AIMessage, *, with_calls: bool) -> AIMessage:
    """Return an earlier message of a model's with only what the gateway needs of it.

    That is its text and why it was cut short, and with its calls what their provider wants back.
    """
    marks = AnswerMarks.of(message)
    answer = AIMessage(_text_for_model(message, marks.about), id=None)
    if marks.incomplete:
        AnswerMarks(incomplete=marks.incomplete).add_to(answer)
    if with_calls and message.tool_calls:
        answer.tool_calls = message.tool_calls
        answer.additional_kwargs[PROVIDER_STATE] = provider_state_of(message)
    return answer


def _text_for_model(message: AIMessage, about: str | None) -> str:
    """Return an earlier answer as a model should read it.

    One that came after later messages also says which request it is `about`.
    """
    text = without_source(without_reminder(message))
    return f"(About the earlier request {about}) {text}" if about else text


def system_messages(instructions: str, task: str = "") -> list[BaseMessage]:
    """Return the system message in a list, which is empty if there is nothing to say.

    It holds the instructions, what the run's mode asks, what waits, and this call's task.
    """
    text = "\n\n".join(
        filter(None, [instructions, current_brief(), _waiting_requests_note(), task])
    ).strip()
    return [SystemMessage(text)] if text else []


def _waiting_requests_note() -> str:
    """Return the paragraph that tells a model which of the user's requests still wait."""
    context = run_context_if_any()
    if not (context and context.waiting):
        return ""
    return (
        "These earlier requests of the user still wait, and go on by themselves once they are "
        f"decided. Do not make them again.\n{sentences.what_waits(context.waiting)}"
    )
