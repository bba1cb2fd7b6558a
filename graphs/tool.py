"""The tool agent."""

from collections.abc import Mapping
from functools import partial

from langgraph.graph import StateGraph

from interlock.nodes.prompts.system_prompt import SystemPrompt
from interlock.nodes.tool_loop import Pending, ToolLoop, each_call, think, use_tool
from interlock.nodes.tools.tool import Tool
from interlock.nodes.tools.toolbox import toolbox
from interlock.state.graph import AgentState
from interlock.state.specs.agents import ToolAgent


def tool_agent(
    slug: str, spec: ToolAgent, registered: Mapping[str, Tool], *, in_workspace: bool
) -> StateGraph[AgentState]:
    listed = toolbox(slug, spec, registered)
    briefing = SystemPrompt(slug, spec, in_workspace=in_workspace)

    async def tools(only: str | None) -> dict[str, Tool]:
        own = briefing.tools()
        return own if only in own else await listed(only) | own

    loop = ToolLoop(
        slug,
        tools,
        spec.model,
        spec.approval,
        max_steps=spec.max_steps,
        max_result_characters=spec.max_result_characters,
        duplicates=spec.duplicates,
    )
    return tool_loop(loop, briefing)


def tool_loop(loop: ToolLoop, briefing: SystemPrompt) -> StateGraph[AgentState]:
    """Think; run the calls side by side, each behind its own gate; think again, or answer."""
    graph = StateGraph(AgentState)
    graph.add_node("think", briefing.before(partial(think, loop)))
    graph.add_node("tool", use_tool(loop), input_schema=Pending)
    graph.add_conditional_edges("think", each_call, ["tool"])
    graph.add_edge("tool", "think")
    return graph.set_entry_point("think")
