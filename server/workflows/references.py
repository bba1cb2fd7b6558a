"""Checking that the agents and the workflows which a workflow names exist."""

from collections.abc import Collection

from interlock.state.base.errors import InvalidError
from interlock.state.db.pool import Sql
from interlock.state.stores.agents import agents
from interlock.state.stores.workflows import workflows
from interlock.state.stores.workflows.workflows import SavedWorkflow
from interlock.state.workflows.spec import Workflow
from interlock.state.workflows.uses import (
    agents_named,
    check_agents,
    check_nesting,
    workflows_named,
)


async def check_uses(
    sql: Sql, org: str, workflow: Workflow, slug: str | None, code_graphs: Collection[str]
) -> dict[str, SavedWorkflow]:
    """Refuse a workflow that names what does not exist, and return all that it nests."""
    named = {name for _, name in agents_named(workflow.steps)}
    found = await agents.find(sql, org, [*named, workflow.orchestrator or ""])
    check_agents(workflow.steps, {*found, *code_graphs}, "")
    if workflow.orchestrator and workflow.orchestrator not in found:
        raise InvalidError("orchestrator", f"there is no agent {workflow.orchestrator!r}")
    nested = await workflows.with_nested(sql, org, workflows_named(workflow.steps))
    check_nesting(workflow.steps, {name: saved.spec for name, saved in nested.items()}, slug)
    return nested
