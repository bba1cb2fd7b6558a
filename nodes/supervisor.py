"""The nodes of a leader with a team: choose a member, let it answer, and rework its answer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import END, TAG_HIDDEN, TAG_NOSTREAM
from langgraph.types import Command

from interlock.nodes.actions.access import no_longer_allowed
from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.server_loop import await_in_run, on_server_loop
from interlock.nodes.prompts.memory import AgentMemory, lending_memory
from interlock.nodes.prompts.reminder import (
    has_reminder,
    with_reminder,
    with_reminder_if_built_in,
    without_reminder,
)
from interlock.nodes.run_context import (
    Handover,
    current_handover,
    current_run_context,
    handing_over,
)
from interlock.nodes.selection.router import Router, Selection, log_selection
from interlock.nodes.tools.conversation import HAND_BACK
from interlock.state.base.tracing import span
from interlock.state.graph import (
    MEMBER_PREFIX,
    AgentState,
    Node,
    SupervisorInnerState,
    SupervisorState,
    declined_with,
    last_request,
    members_that_declined,
    subgraph_answer,
)
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.models import ModelSpec

MAX_HAND_BACKS = 3
"""After this many members have handed one message back, the leader answers it."""

SupervisorNode: TypeAlias = Node[SupervisorInnerState, Command[str]]


@dataclass(frozen=True)
class Member:
    """A graph on a team. It takes `messages`, and its answer is the last one that it returns."""

    name: str
    graph: Runnable[Any, Any]
    description: str = ""
    examples: Sequence[str] = ()
    display_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Leader:
    """How an agent leads its team."""

    name: str | None
    """None for a supervisor in code, which goes by the name of the run's graph."""
    router: Router
    model: ModelSpec | None
    rework: str | None
    """The instructions by which it rewrites its members' answers, if it does."""
    memory: AgentMemory | None = None
    """It keeps what the user tells the team, and its members recall from it."""
    api_members: frozenset[str] = frozenset()
    """Members that are API agents, or lead one. They hold a conversation only by talking."""
    internal_members: frozenset[str] = frozenset()
    """Members that get a message only if the leader chooses them, and not at a client's request."""
    inline_nodes: dict[str, Node[AgentState, AgentState]] = field(default_factory=dict)
    """By member: the one node of a graph that only asks a model, to call in that graph's place.

    For one step, a subgraph's own loop and checkpoints cost more than all the rest of delegating.
    The keys of that step, such as the id of a withdrawal's question, come from where it runs.
    """


def route_node(leader: Leader, member_names: Collection[str]) -> SupervisorNode:
    """Return a node that selects a member and goes to its node, or to `self` if none fits."""

    @on_server_loop
    async def route(state: SupervisorInnerState) -> Command[str]:
        selection = await _select_member(leader, state)
        log_selection(leader.name, selection)
        member = selection.agent
        if member is None or member not in member_names:
            return Command(goto="self", update={"sticky_agents": [], "preferred_agent": None})
        if leader.memory and leader.memory.spec.conversations:
            await leader.memory.keep_latest_remark(state)
        holders_below = state["sticky_agents"][1:] if member == _holder(state) else []
        update: SupervisorInnerState = {
            # If the turn pauses or fails, this is who is left holding the conversation.
            "sticky_agents": [] if member in leader.api_members else [member, *holders_below],
            "holders_below": holders_below,
            "method": selection.method,
            "preferred_agent": None,
        }
        return Command(goto=MEMBER_PREFIX + member, update=update)

    return route


async def _select_member(leader: Leader, state: SupervisorInnerState) -> Selection:
    """Select the member that the client asks for, or else let the leader's router choose."""
    declined = members_that_declined(state)
    if len(declined) >= MAX_HAND_BACKS:
        names = ", ".join(declined)
        reason = f"{names} each handed the message back; the limit is {MAX_HAND_BACKS} hops"
        return Selection(None, "hop_limit", reason=reason)
    preferred = state.get("preferred_agent")
    barred = _barred_members(leader)
    if preferred in leader.router.candidates.keys() - leader.internal_members - barred:
        return Selection(preferred, "requested")
    chat = metered_chat(leader.name, leader.model)
    embedder = current_run_context().clients.embedder
    return await leader.router.select(state, chat, embedder, {*declined, *barred}, _holder(state))


def _barred_members(leader: Leader) -> frozenset[str]:
    """Return the agents that the user has lost since the task began. A team in code has none."""
    return current_run_context().barred_agents if leader.name else frozenset()


def _holder(state: SupervisorInnerState) -> str | None:
    """Return the member that holds the conversation, unless the client asks to select afresh."""
    holders = state.get("sticky_agents")
    return holders[0] if holders and state.get("preferred_agent") != "" else None


def member_node(leader: Leader, member: Member) -> SupervisorNode:
    """Return a node that lets a member answer.

    It then goes back to `route` if the member hands the message back, and else to `rework` or ends.
    """
    graph = member.graph  # LangGraph finds a node's subgraph among the variables of its closure
    leads_a_team = "sticky_agents" in getattr(graph, "channels", ())
    # An answer that will be reworked is not the answer, so it is not streamed.
    config: RunnableConfig = {"tags": [TAG_NOSTREAM, TAG_HIDDEN]} if leader.rework else {}
    inline_node = None if leader.rework else leader.inline_nodes.get(member.name)

    async def delegate(state: SupervisorInnerState) -> Command[str]:
        if member.name in _barred_members(leader):
            raise no_longer_allowed(member.name)
        messages = state.get("messages", [])
        member_input: SupervisorState = {"messages": messages}
        if leads_a_team:
            member_input["sticky_agents"] = state.get("holders_below", [])
        attributes = {"gen_ai.agent.name": member.name}
        with (
            span(f"invoke_agent {member.name}", attributes),
            handing_over(_handover(leader, member, state)),
            lending_memory(leader.memory),
        ):
            # A client that streams subgraphs expects to see each member as one.
            if inline_node and not current_run_context().run.request.subgraphs:
                output: Any = await inline_node(member_input)
            else:
                output = await graph.ainvoke(member_input, config)

        reply = subgraph_answer(output, messages)
        marks = AnswerMarks.of(reply)
        if marks.hand_back or (isinstance(output, dict) and output.get(HAND_BACK)):
            declined = declined_with(state, member.name)
            return Command(goto="route", update={"declined": declined, "sticky_agents": []})

        reply = _credited_to(member, reply)
        holders = [member.name]
        if marks.acted:
            holders = []
            # No model words an action's result, so only the leader's can have read the message.
            reply = await await_in_run(with_reminder_if_built_in(reply, leader.name, leader.model))
        elif leads_a_team:
            holders += output.get("sticky_agents", [])
        if leader.rework and not (marks.rejected or marks.joined_task or marks.is_data):
            return Command(goto="rework", update={"sticky_agents": holders, "draft": reply})
        return Command(goto=END, update={"sticky_agents": holders, "messages": [reply]})

    return delegate


def _handover(leader: Leader, member: Member, state: SupervisorInnerState) -> Handover:
    """Return how the selected member is getting the message."""
    method = state.get("method")
    outer = current_handover()
    return Handover(
        through_leader=True,
        chosen=method != "requested",
        by_default=method in {"requested", "sticky"},
        may_hand_back=True,
        members=(*outer.members, member.name),
        has_peers=outer.has_peers or len(leader.router.candidates) > 1,
        from_agent=outer.from_agent,
    )


def _credited_to(member: Member, reply: AIMessage) -> AIMessage:
    """Return the reply marked as this member's, unless it names one further down the team."""
    credit = AnswerMarks(
        resolved_by=member.name, resolved_by_display_name=member.display_name or member.name
    )
    metadata = credit.as_metadata() | reply.response_metadata
    return reply.model_copy(update={"response_metadata": metadata})


def own_answer_node(own_graph: Runnable[Any, Any]) -> SupervisorNode:
    """Return a node in which the leader answers with its own graph, as it would without a team."""

    async def answer(state: SupervisorInnerState) -> Command[str]:
        messages = state.get("messages", [])
        with handing_over(replace(current_handover(), chosen=True)):
            output = await own_graph.ainvoke({"messages": messages})
        return Command(update={"messages": [subgraph_answer(output, messages)]})

    return answer


def rework_node(leader: Leader, instructions: str) -> SupervisorNode:
    """Return a node in which the leader's model rewrites a member's answer."""

    @on_server_loop
    async def rework(state: SupervisorInnerState) -> Command[str]:
        draft = state.get("draft") or AIMessage("")
        text = without_reminder(draft)
        task = f"The user asked:\n{last_request(state)}\n\nThe answer to rework:\n{text}"
        chat = metered_chat(leader.name, leader.model)
        reply = await chat.answer([SystemMessage(instructions), HumanMessage(task)])
        marks = AnswerMarks.of(draft)
        kept = replace(
            marks.credit,
            failed_call=marks.failed_call,
            acted=marks.acted,
            calls=marks.calls,
            # No rework brings back what the draft lacks.
            incomplete=marks.incomplete,
        )
        kept.add_to(reply)
        if chat.is_built_in or has_reminder(draft):
            reply = await with_reminder(reply)
        return Command(update={"messages": [reply], "draft": None})

    return rework
