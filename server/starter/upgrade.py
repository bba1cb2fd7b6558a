"""Bringing the starter team of an earlier release up to date, without undoing a user's changes."""

from collections.abc import Mapping

from interlock.state.db.pool import Transaction
from interlock.state.specs.agents import AgentSpec, ApiAgent
from interlock.state.stores.agents import agents
from interlock.state.stores.agents.agents import Agent

AUTHOR = "interlock"
"""Who is recorded as having saved what the server itself installs."""
_SEARCH_OF_THE_BOARD = ("noticeboard", "POST", "/items/search")


async def upgrade_team(tx: Transaction, org: str, shipped: Mapping[str, AgentSpec]) -> None:
    """Save a new version of each agent that needs one. One that was deleted stays deleted.

    An agent that is as it was installed becomes the one that ships now. A noticeboard that its
    user has changed is only marked as a read.
    """
    upgraded: dict[str, AgentSpec] = {}
    for slug, agent in (await agents.find(tx, org, list(shipped))).items():
        if agent.org != org:
            continue  # the catalogue's, which shows where the organisation's own was deleted
        if await _is_as_installed(tx, agent):
            upgraded[slug] = shipped[slug]
        elif isinstance(agent.spec, ApiAgent) and _searches_the_board(agent.spec):
            call = agent.spec.http.model_copy(update={"read_only": True})
            upgraded[slug] = agent.spec.model_copy(update={"http": call})
    await agents.save(tx, org, upgraded, by=AUTHOR)


async def _is_as_installed(tx: Transaction, agent: Agent) -> bool:
    """Return whether the server saved this agent's first version, and its spec is still that."""
    first_version = await agents.versions(tx, agent, below=2, limit=1)
    return any(
        version.created_by == AUTHOR and version.spec == agent.spec for version in first_version
    )


def _searches_the_board(spec: ApiAgent) -> bool:
    """Return whether the agent's call is still the search of the noticeboard.

    A call that its user has pointed elsewhere may well be a write.
    """
    return (spec.http.connection, spec.http.method, spec.http.path) == _SEARCH_OF_THE_BOARD
