"""The typed state of every built-in graph, the type of a node, and readers of `messages`.

The states' keys are in users' checkpoints, so they never change.
"""

from collections.abc import Awaitable, Sequence
from typing import Annotated, Any, Protocol, TypeAlias, TypeVar, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    ToolCall,
    convert_to_messages,
)
from typing_extensions import TypedDict

from interlock.state.base.json_data import as_text, plain
from interlock.state.base.json_pieces import loads_in_pieces
from interlock.state.base.pace import pause
from interlock.state.message_window import recent_messages
from interlock.state.specs.policy import Action
from interlock.state.specs.workspaces import Policy

_LONG_OUTPUT_BYTES = 500_000
MEMBER_PREFIX = "agent."
"""A member's node is named with this and the member's name."""

_StateT_contra = TypeVar("_StateT_contra", contravariant=True)
_UpdateT_co = TypeVar("_UpdateT_co", covariant=True)


class Node(Protocol[_StateT_contra, _UpdateT_co]):
    """A step of a graph. `Node[State, Update]` reads a `State` and returns an `Update`."""

    def __call__(self, state: _StateT_contra) -> Awaitable[_UpdateT_co]: ...


UserState: TypeAlias = Any
"""The state of a graph in code: a dict, a dataclass or a model, with keys of its author's choice.

It must stay `Any`. LangGraph takes a node's annotation for its input schema, and would hide the
keys that are not in it.
"""


class AgentState(TypedDict, total=False):
    """What every agent takes and returns. Its answer is the last message."""

    messages: Annotated[list[AnyMessage], recent_messages]


class ActionState(AgentState, total=False):
    """An agent that prepares an action and then performs it."""

    action: Action | None


class ApiAgentState(ActionState, total=False):
    """An API agent, whose model may have noted a part of the message that is not its work."""

    left_undone: str


class SupervisorState(AgentState, total=False):
    """What a leader with a team takes and returns."""

    sticky_agents: list[str]
    """The members that hold the conversation, one per level of the team."""
    preferred_agent: str | None
    """A member that the client asks for in this turn, or "" to select afresh."""


class SupervisorInnerState(SupervisorState, total=False):
    """What a supervisor keeps between its own steps, and shows to nobody."""

    declined: list[str]
    """Read it with `members_that_declined`, and write it with `declined_with`."""
    holders_below: list[str]
    """For the member that has the message, if it leads a team: who holds the conversation there."""
    method: str
    """How that member was selected."""
    draft: AIMessage | None
    """A member's answer, on its way to be reworked."""


def members_that_declined(state: SupervisorInnerState) -> list[str]:
    """Return the members that have handed the latest message back.

    `declined` is stored as a message's id followed by members' names. The id keeps what a failed
    turn left there from binding the next turn.
    """
    stored = state.get("declined")
    if not stored or stored[0] != _latest_message_id(state):
        return []
    return stored[1:]


def declined_with(state: SupervisorInnerState, member: str) -> list[str]:
    """Return the value of `declined` after one more member has handed the latest message back."""
    return [_latest_message_id(state), *members_that_declined(state), member]


def _latest_message_id(state: AgentState) -> str:
    messages = state.get("messages")
    return str(messages[-1].id) if messages else ""


class PendingCall(TypedDict):
    """The input of a tool loop's `tool` node: one call, and the model's message that made it."""

    call: ToolCall
    message_id: str


class MemberCall(PendingCall):
    """The input of the node in which another agent answers a call of a tool loop."""

    earlier: list[AnyMessage]
    """The user's files, and what that agent was asked before, with its answers."""
    is_duplicate: bool
    """The model's message has made the same call before this one."""


class PlanState(AgentState, total=False):
    """What a workflow is planned from."""

    directions: dict[str, str]
    description: str
    """The whole request, of which the last message may be only a change."""


class OrchestratorTaskState(AgentState, total=False):
    """A small task that the orchestrator does for a step of a workflow.

    No client can write it: a step's thread takes no run and no edit of theirs.
    """

    errand: dict[str, Any]
    """The task's `purpose`, and the details that the scheduler gives for that purpose."""
    result: Any
    """What the scheduler reads back: a decision, an answer or new steps."""


class Speaker(TypedDict):
    """An agent that may answer in a group chat."""

    slug: str
    role: str
    description: str
    skills: list[dict[str, Any]]
    model: dict[str, Any] | None


class GroupChatState(AgentState, total=False):
    """The choice of who answers a message that is addressed to nobody."""

    policy: Policy
    speakers: list[Speaker]
    last_chosen: str | None
    chosen: list[str]


def messages_of(state: UserState) -> list[AnyMessage]:
    """Return the `messages` of any state, as message objects."""
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    return cast("list[AnyMessage]", convert_to_messages(found or []))


def last_request(state: UserState) -> str:
    """Return the text of the latest message from the user, or "" if there is none."""
    for message in reversed(messages_of(state)):
        if isinstance(message, HumanMessage):
            return str(message.text)
    return ""


def messages_in(run_input: Any) -> list[Any]:
    """Return the `messages` of a run's input, in whatever form its client has written them."""
    found = run_input.get("messages") if isinstance(run_input, dict) else None
    if isinstance(found, list):
        return found
    return [found] if found else []


def request_in(run_input: Any) -> str:
    """Return the user's message with which a run's input ends, or "" if it ends otherwise."""
    try:
        return last_request({"messages": messages_in(run_input)[-1:]})
    except (ValueError, TypeError, NotImplementedError):  # its graph will say what is wrong
        return ""


class _WithText:
    """A long output that has no messages, with its JSON, which is slow to make again."""

    text: str


class _DictWithText(_WithText, dict[str, Any]):
    pass


class _ListWithText(_WithText, list[Any]):
    pass


async def output_in(encoded: bytes) -> Any:
    """Return the output of a run in this JSON, in a form of which `answer_of` is quick."""
    output = await loads_in_pieces(encoded)
    is_long = len(encoded) > _LONG_OUTPUT_BYTES
    if is_long and isinstance(output, dict | list) and not _answers_in(output):
        output = _DictWithText(output) if isinstance(output, dict) else _ListWithText(output)
        output.text = encoded.decode()
        await pause()
    return output


def _answers_in(output: Any) -> list[Any]:
    messages = output.get("messages") if isinstance(output, dict) else None
    return messages if isinstance(messages, list) else []


def answer_of(output: Any) -> AIMessage:
    """Return the answer in a run's stored output: its last message, or else all of it as JSON."""
    messages = _answers_in(output)
    if not messages:
        return AIMessage(output.text if isinstance(output, _WithText) else as_text(output))
    last = messages[-1]
    if isinstance(last, dict) and "content" in last:
        if (last.get("type") or last.get("role")) in {"human", "user"}:
            return AIMessage("")
        return AIMessage(last["content"], response_metadata=last.get("response_metadata", {}))
    return AIMessage(convert_to_messages([last])[0].content)


def subgraph_answer(output: Any, input_messages: Sequence[AnyMessage]) -> AIMessage:
    """Return a subgraph's last message if that is new, or else the rest of its output as JSON."""
    if not isinstance(output, dict):
        return AIMessage(as_text(output))
    messages = convert_to_messages(output.get("messages") or [])
    last = messages[-1] if messages else None
    if isinstance(last, AIMessage):
        if last.id is None or all(last.id != message.id for message in input_messages):
            return AIMessage(last.content, id=last.id, response_metadata=last.response_metadata)
    rest = plain({key: value for key, value in output.items() if key != "messages"})
    return AIMessage(as_text(rest) if rest else "")
