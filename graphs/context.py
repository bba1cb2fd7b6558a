"""The context agent."""

from langgraph.graph import StateGraph

from interlock.graphs.tool import tool_loop
from interlock.nodes.approval import reviewed_answer
from interlock.nodes.model import answer
from interlock.nodes.prompts.system_prompt import SystemPrompt
from interlock.nodes.tool_loop import ToolLoop
from interlock.nodes.tools.tool import Tool
from interlock.state.graph import AgentState
from interlock.state.specs.agents import ContextAgent, Orchestrator


def context_agent(
    slug: str, spec: ContextAgent | Orchestrator, *, in_workspace: bool = False
) -> StateGraph[AgentState]:
    """Answer from the instructions and knowledge; hold the draft for review if the spec asks."""
    briefing, model = SystemPrompt(slug, spec, in_workspace=in_workspace), spec.model

    async def toolbox(_: str | None) -> dict[str, Tool]:
        return briefing.tools()

    if briefing.has_tools:
        return tool_loop(ToolLoop(slug, toolbox, model), briefing)
    graph = StateGraph(AgentState)
    if policy := spec.approval:
        graph.add_node(
            "review", briefing.before(lambda it: reviewed_answer(it, model, policy, slug))
        )
        return graph.set_entry_point("review")
    graph.add_node("answer", briefing.before(lambda it: answer(it, model, slug)))
    return graph.set_entry_point("answer")
