"""The context agent."""

from langgraph.graph import StateGraph

from interlock.nodes.approve import reviewed_answer
from interlock.nodes.model import answer
from interlock.state.graph import AgentState
from interlock.state.specs import ContextAgent, Orchestrator


def context_agent(slug: str, spec: ContextAgent | Orchestrator) -> StateGraph[AgentState]:
    """Answer from the instructions and knowledge; hold the draft for review if the spec asks."""
    instructions = f"{spec.instructions or spec.description}\n\n{spec.knowledge}".strip()
    graph = StateGraph(AgentState)
    if spec.approval:
        graph.add_node("review", reviewed_answer(instructions, spec.model, spec.approval, slug))
        return graph.set_entry_point("review")
    graph.add_node("answer", answer(instructions, spec.model, slug))
    return graph.set_entry_point("answer")
