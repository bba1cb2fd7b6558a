"""The three fixed graphs of a project. None of them grows with the workflow."""

from typing import Any

from langgraph.constants import END
from langgraph.graph import StateGraph

from interlock.nodes.orchestrator_tasks import (
    OrchestratorTaskState,
    answer_question,
    ask_people,
    ask_user,
)
from interlock.nodes.planner import Planner, plan, replan
from interlock.nodes.workflow import advance
from interlock.state.graph import AgentState
from interlock.state.records.runs import Role


class PlanState(AgentState, total=False):
    directions: dict[str, str]
    description: str
    """The whole request, of which the last message may be only a change."""


def project_graph(role: Role, planner: Planner) -> StateGraph[Any]:
    match role:
        case "planner":
            return StateGraph(PlanState).add_node("plan", plan(planner)).set_entry_point("plan")
        case "workflow":
            return StateGraph(AgentState).add_node("advance", advance).set_entry_point("advance")
        case "errand":
            return _errand_graph(planner)


def _errand_graph(planner: Planner) -> StateGraph[OrchestratorTaskState]:
    """Ask people to decide; or plan the rest anew; or get a member's question answered."""
    graph = StateGraph(OrchestratorTaskState)
    graph.add_node("ask_people", ask_people)
    graph.add_node("replan", replan(planner))
    graph.add_node("orchestrator", answer_question(planner.slug, planner.spec))
    graph.add_node("user", ask_user)
    graph.add_conditional_edges("orchestrator", _unless_answered, ["user", END])
    return graph.set_conditional_entry_point(_first, list(graph.nodes))


def _first(state: OrchestratorTaskState) -> str:
    errand = state["errand"]
    if errand["purpose"] == "question":
        return str(errand["first_to"])
    return "replan" if errand["purpose"] == "replan" else "ask_people"


def _unless_answered(state: OrchestratorTaskState) -> str:
    return END if state.get("result") else "user"
