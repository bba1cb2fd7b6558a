"""The messages that a model is sent: a system message, and then what was said."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from interlock.nodes.prompts.reminder import without_reminder
from interlock.nodes.run_context import current_brief, run_context_if_any
from interlock.state.graph import messages_of
from interlock.state.records import sentences


def prompt(instructions: str, state: Any, task: str = "") -> list[BaseMessage]:
    """The instructions, then what was said. Other agents' tool calls are no part of that."""
    said: list[BaseMessage] = [
        AIMessage(words_of(message)) if isinstance(message, AIMessage) else message
        for message in messages_of(state)
        if isinstance(message, HumanMessage | SystemMessage)
        or (isinstance(message, AIMessage) and message.text)
    ]
    return [*briefed(instructions, task), *said]


def words_of(message: AIMessage) -> str:
    """Its text. An answer that came after later messages also says which request it is about."""
    about = message.response_metadata.get("about")
    text = without_reminder(message)
    return f"(About the earlier request {about}) {text}" if about else text


def briefed(instructions: str, task: str = "") -> list[BaseMessage]:
    """The system message: the instructions, what the mode asks, what waits, this call's task."""
    text = "\n\n".join(filter(None, [instructions, current_brief(), _what_waits(), task])).strip()
    return [SystemMessage(text)] if text else []


def _what_waits() -> str:
    scope = run_context_if_any()
    if not (scope and scope.waiting):
        return ""
    return (
        "These earlier requests of the user still wait, and go on by themselves once they are "
        f"decided. Do not make them again.\n{sentences.what_waits(scope.waiting)}"
    )
