"""The supervisor graph: route, let one member answer, and rework its answer if asked.

route -> agent.<member> -> [rework] -> end
route -> self -> end                        when nobody fits
agent.<member> -> route                     when the member hands the message back
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.config import get_config
from langgraph.constants import END, TAG_HIDDEN, TAG_NOSTREAM
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command

from interlock.graphs.context import context_agent
from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.approval import ACTED
from interlock.nodes.prompts.reminder import has_reminder, with_reminder, without_reminder
from interlock.nodes.run_context import (
    Handover,
    Node,
    current_handover,
    current_run_context,
    handing_over,
)
from interlock.nodes.selection.router import Candidate, Router, Routing, Selection, log_selection
from interlock.nodes.tools.conversation import HAND_BACK
from interlock.state.base.json_data import as_text, plain
from interlock.state.base.tracing import span
from interlock.state.graph import SupervisorInnerState, SupervisorState, last_request
from interlock.state.specs.agents import Orchestrator, Skill, check_slug
from interlock.state.specs.models import ModelSpec

MAX_HOPS = 3
MEMBER_PREFIX = "agent."
_KEPT_MARKS = frozenset({"resolvedBy", "resolvedByDisplayName", "failed", ACTED})

Graph = Runnable[Any, Any]
Supervisor = StateGraph[SupervisorInnerState, None, SupervisorState, SupervisorState]


@dataclass(frozen=True)
class Member:
    """A graph on a team. It takes `messages`, and its answer is the last one that it returns."""

    name: str
    graph: Graph
    description: str = ""
    examples: Sequence[str] = ()
    display_name: str | None = None


@dataclass(frozen=True)
class Leader:
    name: str | None
    router: Router
    own: Graph
    model: ModelSpec | None
    rework: str | None
    talkers: frozenset[str] = frozenset()
    """Members whose one step only asks a model. The leader's checkpoint is enough for them."""
    callers: frozenset[str] = frozenset()
    """Members that are API agents, or lead one. They hold a conversation only by talking."""


def team_graph(leader: Leader, members: Sequence[Member]) -> Supervisor:
    graph = StateGraph(
        SupervisorInnerState, input_schema=SupervisorState, output_schema=SupervisorState
    )
    nodes = {member.name: MEMBER_PREFIX + member.name for member in members}
    after = "rework" if leader.rework else END
    graph.add_node("route", _route(leader, nodes), destinations=(*nodes.values(), "self"))
    for member in members:
        step = _delegate(leader, member, member.graph, after)
        graph.add_node(nodes[member.name], step, destinations=(after, "route"))
    graph.add_node("self", _answer_itself(leader.own), destinations=(END,))
    if leader.rework:
        graph.add_node("rework", _rework(leader, leader.rework), destinations=(END,))
    return graph.set_entry_point("route")


async def _select(leader: Leader, state: SupervisorInnerState, declined: list[str]) -> Selection:
    if len(declined) >= MAX_HOPS:
        reason = f"{', '.join(declined)} each handed the message back; the limit is {MAX_HOPS} hops"
        return Selection(None, "hop_limit", reason=reason)
    preferred = state.get("preferred_agent")
    if preferred in leader.router.candidates:
        return Selection(preferred, "requested")
    holders = state.get("sticky_agents")
    holder = holders[0] if holders and preferred != "" else None
    scope = current_run_context()
    chat = metered_chat(leader.name, leader.model)
    return await leader.router.select(state, chat, scope.clients.embedder, declined, holder)


def _route(leader: Leader, nodes: dict[str, str]) -> Node:
    async def route(state: SupervisorInnerState) -> Command[str]:
        turn, *declined = state.get("declined") or [""]
        selection = await _select(leader, state, declined if turn == _turn(state) else [])
        log_selection(leader.name, selection)
        if selection.agent not in nodes:
            return Command(goto="self", update={"sticky_agents": [], "preferred_agent": None})
        holder, *below = state.get("sticky_agents") or [""]
        if holder != selection.agent or state.get("preferred_agent") == "":
            below = []
        update = {
            # If the turn pauses or fails, this is who is left holding the conversation.
            "sticky_agents": [] if selection.agent in leader.callers else [selection.agent, *below],
            "holders_below": below,
            "method": selection.method,
            "preferred_agent": None,
        }
        return Command(goto=nodes[selection.agent], update=update)

    return route


def _turn(state: SupervisorInnerState) -> str:
    """Marks `declined`, so that what a failed turn left there does not bind the next."""
    messages = state.get("messages")
    return str(messages[-1].id) if messages else ""


def _delegate(leader: Leader, member: Member, graph: Graph, after: str) -> Node:
    talks = member.name in leader.talkers
    # `graph` is a variable of its own because LangGraph finds subgraphs in a node's closure.
    leads = "sticky_agents" in getattr(graph, "channels", ())
    # An answer that will be reworked is not the answer, so it is not streamed.
    config: RunnableConfig = {} if after == END else {"tags": [TAG_NOSTREAM, TAG_HIDDEN]}
    # For one step, a subgraph's own loop and checkpoints cost more than all the rest of delegating.
    step = (
        graph.nodes["answer"].bound
        if talks and after == END and isinstance(graph, Pregel)
        else None
    )

    async def delegate(state: SupervisorInnerState) -> Command[str]:
        brief: dict[str, Any] = {"messages": state.get("messages", [])}
        if leads:
            brief["sticky_agents"] = state.get("holders_below", [])
        about = {"gen_ai.agent.name": member.name}
        with span(f"invoke_agent {member.name}", about), handing_over(_handover(state)):
            if step and not current_run_context().run.request.subgraphs:
                result = await step.ainvoke(brief, get_config())
            else:
                result = await graph.ainvoke(brief, config)
        reply = reply_of(result, brief["messages"])
        marks = reply.response_metadata
        if marks.get(HAND_BACK) or (isinstance(result, dict) and result.get(HAND_BACK)):
            declined = state.get("declined") or []
            declined = declined if declined[:1] == [_turn(state)] else [_turn(state)]
            return Command(
                goto="route", update={"declined": [*declined, member.name], "sticky_agents": []}
            )
        credit = {
            "resolvedBy": member.name,
            "resolvedByDisplayName": member.display_name or member.name,
        }
        # A member that delegated in turn has already named the one that did the work.
        reply = reply.model_copy(update={"response_metadata": credit | marks})
        # No model words an action's result, so only the leader's can have read the message.
        if marks.get(ACTED) and metered_chat(leader.name, leader.model).is_built_in:
            reply = await with_reminder(reply)
        below = result.get("sticky_agents", []) if leads else []
        update: dict[str, Any] = {
            "sticky_agents": [] if marks.get(ACTED) else [member.name, *below]
        }
        if after == END or marks.get("rejected") or marks.get("joined"):
            return Command(goto=END, update=update | {"messages": [reply]})
        return Command(goto=after, update=update | {"draft": reply})

    return delegate


def _handover(state: SupervisorInnerState) -> Handover:
    method = state.get("method")
    return Handover(
        through_leader=True,
        chosen=method != "requested",
        by_default=method in {"requested", "sticky"},
        may_hand_back=True,
    )


def _answer_itself(graph: Graph) -> Node:
    async def answer(state: SupervisorInnerState) -> Command[str]:
        messages = state.get("messages", [])
        with handing_over(replace(current_handover(), chosen=True)):
            result = await graph.ainvoke({"messages": messages})
        return Command(update={"messages": [reply_of(result, messages)]})

    return answer


def _rework(leader: Leader, instructions: str) -> Node:
    async def rework(state: SupervisorInnerState) -> Command[str]:
        draft = state.get("draft") or AIMessage("")
        text = without_reminder(draft)
        task = f"The user asked:\n{last_request(state)}\n\nThe answer to rework:\n{text}"
        chat = metered_chat(leader.name, leader.model)
        reply = await chat.answer([SystemMessage(instructions), HumanMessage(task)])
        reply.response_metadata |= {
            key: value for key, value in draft.response_metadata.items() if key in _KEPT_MARKS
        }
        if chat.is_built_in or has_reminder(draft):
            reply = await with_reminder(reply)
        return Command(update={"messages": [reply], "draft": None})

    return rework


def reply_of(result: Any, given: Sequence[Any]) -> AIMessage:
    """A graph's answer: its last new message, or else the rest of its output as JSON."""
    if not isinstance(result, dict):
        return AIMessage(as_text(result))
    messages = convert_to_messages(result.get("messages") or [])
    if messages and isinstance(last := messages[-1], AIMessage):
        if last.id is None or all(last.id != message.id for message in given):
            return AIMessage(last.content, id=last.id, response_metadata=last.response_metadata)
    rest = plain({key: value for key, value in result.items() if key != "messages"})
    return AIMessage(as_text(rest) if rest else "")


def supervisor(
    members: Sequence[Member],
    *,
    instructions: str = "",
    model: str | None = None,
    routing: Routing = "auto",
    rework: str | None = None,
) -> Supervisor:
    """A graph that hands each message to the member that fits, and answers itself if none does.

    A member whose output has a true `hand_back` passes the message on to another.
    """
    spec = Orchestrator.parse(
        {"type": "orchestrator", "instructions": instructions, "model": model, "routing": routing}
    )
    candidates = [
        Candidate(
            check_slug(member.name, "name"),
            member.description,
            [Skill(name=member.name, examples=list(member.examples))] if member.examples else [],
        )
        for member in members
    ]
    own = context_agent("supervisor", spec).compile()
    router = Router(candidates, routing, instructions)
    return team_graph(Leader(None, router, own, spec.model, rework), members)
