"""The external agent, which hands the message to an agent on another server.

    START -> delegate -> END

With an approval policy, for the message or for what the other agent asks:

    START -> delegate (pauses) -> END
"""

from langgraph.graph import START, StateGraph

from interlock.graphs.pauses import pause_label
from interlock.nodes.external import delegate_node
from interlock.state.graph import AgentState
from interlock.state.specs.agents import ExternalAgent


def external_agent(slug: str, spec: ExternalAgent) -> StateGraph[AgentState]:
    """Return the graph of an external agent."""
    label = pause_label(gated=bool(spec.approval or spec.remote.approval))
    graph = StateGraph(AgentState)
    graph.add_node("delegate", delegate_node(slug, spec), metadata=label)
    return graph.add_edge(START, "delegate")
