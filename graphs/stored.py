"""A stored agent as a node of a graph in code. It is not in nodes/ as it needs the compiler."""

import dataclasses
from contextlib import nullcontext

from langchain_core.runnables.config import patch_config
from langgraph.config import get_config

from interlock.graphs.compiler import COMPILER_KEY, Compiler
from interlock.nodes.actions.access import within_present_access
from interlock.nodes.actions.ledger import recorded_result
from interlock.nodes.actions.server_loop import letting_tasks_block, on_server_loop
from interlock.nodes.run_context import (
    RUN_CONTEXT_KEY,
    Handover,
    current_handover,
    current_run_context,
    handing_over,
)
from interlock.state.graph import AgentState, Node, UserState, messages_of, subgraph_answer
from interlock.state.records.runs import Target
from interlock.state.specs.slugs import check_slug
from interlock.state.stores.actions import ledger
from interlock.state.stores.agents.reach import Reach


def stored_agent(slug: str) -> Node[UserState, AgentState]:
    """Return a node that runs the caller's agent as a subgraph, and appends its answer."""
    check_slug(slug)

    @on_server_loop
    async def run(state: UserState) -> AgentState:
        context = current_run_context()
        caller = context.run.caller
        compiler: Compiler = get_config()["configurable"][COMPILER_KEY]

        async def pin() -> Target:
            return (await compiler.target(Reach.delegated(caller), slug)).for_new_task()

        # Pinned in the ledger: in state, a client could edit it to a version without the gate.
        pinned = await recorded_result(context.step_key("pin", slug), ledger.PIN, pin)
        messages = messages_of(state)
        target = Target.model_validate(pinned)
        budgets = await compiler.budgets_of_part(target)
        inner = dataclasses.replace(context, entered_budgets=context.entered_budgets + budgets)
        inner = await within_present_access(inner, target)
        config = patch_config(get_config(), configurable={RUN_CONTEXT_KEY: inner})
        async with compiler.open(target, config, "threads.create_run") as graph:
            # The graph in code reads the answer, so it gets a result and is handed nothing back.
            outer = current_handover()
            handover = Handover(
                chosen=outer.chosen, members=(*outer.members, slug), from_agent=outer.from_agent
            )
            # A graph in code below it may call `invoke` in an async node, and have to wait.
            with handing_over(handover), letting_tasks_block() if budgets else nullcontext():
                output = await graph.ainvoke({"messages": messages}, config)
        return {"messages": [subgraph_answer(output, messages)]}

    return run
