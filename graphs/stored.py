"""A stored agent as a step of a graph in code."""

import dataclasses
from typing import Any

from langchain_core.runnables.config import patch_config
from langgraph.config import get_config

from interlock.graphs.compiler import COMPILER_KEY, Compiler
from interlock.graphs.supervisor import reply_of
from interlock.nodes.actions.ledger import remembered
from interlock.nodes.run_context import (
    RUN_CONTEXT_KEY,
    Handover,
    Node,
    current_handover,
    current_run_context,
    handing_over,
)
from interlock.state.graph import messages_of
from interlock.state.records.runs import Target
from interlock.state.specs.agents import check_slug
from interlock.state.stores.approvals import ledger


def stored_agent(slug: str) -> Node:
    """A node that runs the caller's agent as a subgraph, and appends its answer to `messages`."""
    check_slug(slug)

    async def run(state: Any) -> dict[str, Any]:
        scope = current_run_context()
        compiler: Compiler = get_config()["configurable"][COMPILER_KEY]

        async def pin() -> Target:
            return (await compiler.target(scope.run.caller.org, slug)).for_new_task()

        # Pinned in the ledger: in state, a client could edit it to a version without the gate.
        pinned = await remembered(scope.step_key("pin", slug), ledger.PIN, pin)
        messages = messages_of(state)
        target = Target.model_validate(pinned)
        budgets = await compiler.budgets_of_part(target)
        inner = dataclasses.replace(scope, more_budgets=scope.more_budgets + budgets)
        config = patch_config(get_config(), configurable={RUN_CONTEXT_KEY: inner})
        async with compiler.open(target, config, "threads.create_run") as graph:
            # The graph in code reads the answer, so it gets a result and is handed nothing back.
            with handing_over(Handover(chosen=current_handover().chosen)):
                result = await graph.ainvoke({"messages": messages}, config)
        return {"messages": [reply_of(result, messages)]}

    return run
