"""Saving agents, for the API, `--agents` and the starter team alike."""

from collections.abc import Mapping
from typing import Any

from interlock.server.core import Core
from interlock.state.errors import InvalidError
from interlock.state.specs import AgentSpec, GraphAgent, ToolAgent, parse_agent
from interlock.state.stores import agents
from interlock.state.stores.agents import Agent


def _checked(core: Core, slug: str, data: Any) -> AgentSpec:
    spec = parse_agent(slug, data)
    if isinstance(spec, GraphAgent) and spec.graph not in core.project.graphs:
        known = ", ".join(core.project.graphs) or "none"
        raise InvalidError("graph", f"{spec.graph!r} is not in --config, which has: {known}")
    for name in spec.tools if isinstance(spec, ToolAgent) else ():
        if name not in core.project.tools:
            known = ", ".join(core.project.tools) or "none"
            raise InvalidError("tools", f"{name!r} is not in --config, which has: {known}")
    return spec


async def save_agents(
    core: Core,
    org: str,
    given: Mapping[str, Any],
    *,
    by: str,
    if_version: int | None = None,
    named: bool = True,
) -> list[Agent]:
    """All or none. With `named`, an error's field starts with the agent's slug."""
    specs = {}
    for slug, data in given.items():
        try:
            specs[slug] = _checked(core, slug, data)
        except InvalidError as error:
            if not named:
                raise
            first, *more = ((f"{slug}.{field}".rstrip("."), why) for field, why in error.faults)
            raise InvalidError(*first, *more) from None
    return await core.db.transact(
        lambda tx: agents.save(tx, org, specs, by=by, if_version=if_version)
    )
