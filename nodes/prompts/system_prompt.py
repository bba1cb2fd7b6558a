"""A stored agent's system prompt for one turn: its instructions, knowledge and memories."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.prompts.knowledge import Knowledge
from interlock.nodes.prompts.memory import AgentMemory, in_replay
from interlock.nodes.prompts.summary import summary
from interlock.nodes.run_context import Node, current_run_context
from interlock.nodes.tools.memory import memory_tools
from interlock.nodes.tools.tool import Tool
from interlock.nodes.tools.workspace import workspace_tools
from interlock.state.specs.agents import ContextAgent, Orchestrator, ToolAgent, wire_name


class SystemPrompt:
    """Made afresh for each model call, so that no checkpoint keeps what a user later erases."""

    def __init__(
        self,
        slug: str,
        spec: ContextAgent | Orchestrator | ToolAgent,
        *,
        in_workspace: bool = False,
    ) -> None:
        self._slug = slug
        self._spec = spec
        self._knowledge = Knowledge("" if isinstance(spec, ToolAgent) else spec.knowledge)
        self._mind = AgentMemory(slug, spec.memory) if spec.memory else None
        # What a reviewed answer saved for itself would be out before its review.
        reviewed = spec.approval and not isinstance(spec, ToolAgent)
        offered = self._mind and self._mind.spec.tools and not reviewed
        self._tools = memory_tools(self._mind) if self._mind and offered else {}
        self._in_workspace = in_workspace and not reviewed
        self.has_tools = bool(self._tools) or self._in_workspace

    def tools(self) -> dict[str, Tool]:
        """The built-in model calls tools too badly to be given these, and a plan does nothing."""
        scope = current_run_context()
        if scope.run.target.planning or metered_chat(self._slug, self._spec.model).is_built_in:
            return {}
        tools = dict(self._tools)
        if in_replay():
            tools |= {k: replace(tool, gated=True) for k, tool in tools.items() if k != "recall"}
        if self._in_workspace and (turn := scope.run.request.turn):
            taken = set(map(wire_name, self._spec.allowed_tools))
            tools |= {k: tool for k, tool in workspace_tools(turn).items() if k not in taken}
        return tools

    def before(self, node_for: Callable[[str], Node]) -> Node:
        async def step(state: Any) -> Any:
            return await node_for(await self._prompt(state))(state)

        return step

    async def _prompt(self, state: Any) -> str:
        spec, mind = self._spec, self._mind
        chat = metered_chat(self._slug, spec.model)
        parts = [spec.instructions or spec.description, await self._knowledge.for_turn(state, chat)]
        if mind:
            earlier = await summary(mind, chat)
            parts.append(await mind.prompt(state, keys=bool(self.tools())))
            parts.append(earlier and f"Earlier in this conversation: {earlier}")
            if mind.spec.conversations:
                await mind.listen(state)
        return "\n\n".join(filter(None, parts))
