"""Turn management: who answers a message in a group chat that is addressed to nobody.

start -> moderator | round_robin | parallel -> end
"""

import uuid
from typing import Any

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.run_context import current_run_context
from interlock.nodes.selection.router import Candidate, Router, log_selection
from interlock.state.graph import AgentState
from interlock.state.records.runs import Target
from interlock.state.specs.agents import Skill
from interlock.state.specs.models import ModelSpec
from interlock.state.specs.workspaces import Policy

# No slug has brackets, so no agent can take its place.
TURNS = Target(name="(turns)", assistant_id=uuid.uuid5(uuid.NAMESPACE_URL, "interlock:turns"))


class Speaker(TypedDict):
    slug: str
    role: str
    description: str
    skills: list[dict[str, Any]]
    model: dict[str, Any] | None


class TurnState(AgentState, total=False):
    policy: Policy
    speakers: list[Speaker]
    last_chosen: str | None
    chosen: list[str]


def turn_graph() -> StateGraph[TurnState]:
    graph = StateGraph(TurnState)
    policies = {"moderator": _moderator, "round_robin": _round_robin, "parallel": _parallel}
    for name, node in policies.items():
        graph.add_node(name, node)
    return graph.add_conditional_edges(START, _policy, list(policies))


async def _policy(state: TurnState) -> str:
    return state["policy"]


async def _moderator(state: TurnState) -> dict[str, Any]:
    """The agent that fits best, or else the orchestrator, whose model does the choosing.

    Nobody holds a group chat: the last agent chosen may have been talking to someone else.
    """
    speakers, scope = state["speakers"], current_run_context()
    chair = next((each for each in speakers if each["role"] == "orchestrator"), speakers[0])
    candidates = [
        Candidate(
            each["slug"],
            f"{each['description']} ({each['role']})".strip(),
            [Skill(**skill) for skill in each["skills"]],
        )
        for each in speakers
    ]
    chat = metered_chat(None, ModelSpec.parse(chair["model"] or {}))
    selection = await Router(candidates, "auto", "").select(state, chat, scope.clients.embedder)
    log_selection(None, selection)
    return {"chosen": [selection.agent or chair["slug"]]}


async def _round_robin(state: TurnState) -> dict[str, Any]:
    slugs, last = [each["slug"] for each in state["speakers"]], state["last_chosen"]
    return {"chosen": [slugs[(slugs.index(last) + 1) % len(slugs) if last in slugs else 0]]}


async def _parallel(state: TurnState) -> dict[str, Any]:
    return {"chosen": [each["slug"] for each in state["speakers"]]}
