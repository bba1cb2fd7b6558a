"""The typed state of agents' graphs."""

from typing import Annotated, Any, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.graph.message import add_messages
from typing_extensions import TypedDict

from interlock.state.base.json_data import as_text
from interlock.state.specs.policy import Action

WINDOW = 40


def recent_messages(saved: list[AnyMessage], new: Any) -> list[AnyMessage]:
    """`add_messages` with a bound: every checkpoint holds the whole list again."""
    merged = cast("list[AnyMessage]", add_messages(cast("Any", saved), new))
    messages = merged[-WINDOW:]
    while messages and isinstance(messages[0], ToolMessage):
        del messages[0]  # providers refuse a result whose call is gone
    if not any(isinstance(message, HumanMessage) for message in messages):
        # A long run of tool calls must not push out the request that they serve.
        messages[:0] = [message for message in merged if isinstance(message, HumanMessage)][-1:]
    return messages


class AgentState(TypedDict, total=False):
    """What every agent takes and returns. Its answer is the last message."""

    messages: Annotated[list[AnyMessage], recent_messages]


class ActionState(AgentState, total=False):
    """An agent that prepares an action and then performs it."""

    action: Action | None


class SupervisorState(AgentState, total=False):
    sticky_agents: list[str]
    """The members that hold the conversation, one per level of the team."""
    preferred_agent: str | None
    """A member that the client asks for in this turn, or "" to select afresh."""


class SupervisorInnerState(SupervisorState, total=False):
    """What a supervisor keeps between its own steps, and shows to nobody."""

    declined: list[str]
    """The id of a message, then the members that have handed it back."""
    holders_below: list[str]
    """For the member that has the message, if it leads a team: who holds the conversation there."""
    method: str
    """How that member was selected."""
    draft: AIMessage | None
    """A member's answer, on its way to be reworked."""


def messages_of(state: Any) -> list[AnyMessage]:
    """Users' graphs keep their state in a dict, a dataclass or a model."""
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return cast("list[AnyMessage]", convert_to_messages(found or []))


def last_request(state: Any) -> str:
    """The text of the latest message from the user."""
    messages = reversed(messages_of(state))
    return next((str(each.text) for each in messages if isinstance(each, HumanMessage)), "")


def messages_in(given: Any) -> list[Any]:
    """The `messages` of a run's input, in whatever form its client has written them."""
    found = given.get("messages") if isinstance(given, dict) else None
    return found if isinstance(found, list) else [found] if found else []


def request_in(given: Any) -> str:
    """The user's message with which a run's input ends, or "" if it ends otherwise."""
    try:
        return last_request({"messages": messages_in(given)[-1:]})
    except (ValueError, TypeError, NotImplementedError):  # its graph will say what is wrong
        return ""


def answer_of(output: Any) -> AIMessage:
    """A graph in code that has no messages answers with its output as JSON."""
    messages = output.get("messages") if isinstance(output, dict) else None
    if not (messages and isinstance(messages, list)):
        return AIMessage(as_text(output))
    last = messages[-1]
    if isinstance(last, dict) and "content" in last:
        if (last.get("type") or last.get("role")) in {"human", "user"}:
            return AIMessage("")
        return AIMessage(last["content"], response_metadata=last.get("response_metadata", {}))
    return AIMessage(convert_to_messages([last])[0].content)
