"""The tool agent."""

from collections.abc import Mapping

from langgraph.graph import StateGraph

from interlock.nodes.toolbox import toolbox
from interlock.nodes.tools import Pending, Tool, ToolLoop, each_call, think, use_tool
from interlock.state.graph import AgentState
from interlock.state.specs import ToolAgent


def tool_agent(
    slug: str, spec: ToolAgent, registered: Mapping[str, Tool]
) -> StateGraph[AgentState]:
    tools, instructions = toolbox(slug, spec, registered), spec.instructions or spec.description
    limits = spec.max_steps, spec.max_result_characters
    return tool_loop(ToolLoop(slug, instructions, tools, spec.model, spec.approval, *limits))


def tool_loop(loop: ToolLoop) -> StateGraph[AgentState]:
    """Think; run the calls side by side, each behind its own gate; think again, or answer."""
    graph = StateGraph(AgentState)
    graph.add_node("think", think(loop))
    graph.add_node("tool", use_tool(loop), input_schema=Pending)
    graph.add_conditional_edges("think", each_call, ["tool"])
    graph.add_edge("tool", "think")
    return graph.set_entry_point("think")
