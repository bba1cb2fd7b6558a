"""The external agent."""

from langgraph.graph import StateGraph

from interlock.nodes.external import delegate
from interlock.state.graph import AgentState
from interlock.state.specs.agents import ExternalAgent


def external_agent(slug: str, spec: ExternalAgent) -> StateGraph[AgentState]:
    """Hand the message to an agent elsewhere, after approval if the spec asks."""
    graph = StateGraph(AgentState)
    graph.add_node("delegate", delegate(slug, spec))
    return graph.set_entry_point("delegate")
