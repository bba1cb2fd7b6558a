"""The catalogue: the enabled agents of `global`, which every organisation may use or copy."""

from litestar import Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from interlock.server.core import Core
from interlock.server.registry import AgentView, copy_agent
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, page
from interlock.state.base.caller import GLOBAL
from interlock.state.base.errors import NotFoundError
from interlock.state.base.json_data import Input
from interlock.state.specs.agents import Slug
from interlock.state.stores.agents import agents
from interlock.state.stores.agents.agents import Agent


async def _entry(core: Core, slug: str) -> Agent:
    agent = (await agents.find(core.db, GLOBAL, [slug])).get(slug)
    if agent is None or not agent.enabled:
        raise NotFoundError(f"There is no agent {slug!r} in the catalogue.")
    return agent


@get("/")
async def list_catalogue(
    core: TheCore,
    q: FromQuery[str] = "",
    skill: FromQuery[list[str] | None] = None,
    capability: FromQuery[list[str] | None] = None,
    after: FromQuery[str] = "",
    limit: Limit = 100,
) -> Page[AgentView]:
    """It also lists the global agents that the organisation's own agents shadow."""
    found = await agents.search(
        core.db,
        GLOBAL,
        text=q,
        skills=skill or (),
        capabilities=capability or (),
        after=after,
        limit=limit + 1,
    )
    return page([AgentView.of(agent) for agent in found], limit, lambda agent: agent.slug)


@get("/{slug:str}")
async def get_entry(slug: FromPath[str], core: TheCore) -> AgentView:
    return AgentView.of(await _entry(core, slug))


class Copy(Input):
    slug: Slug | None = None
    reports_to: Slug | None = None


@post("/{slug:str}/copy")
async def copy_entry(
    slug: FromPath[str], caller: TheCaller, core: TheCore, data: JSONBody[Copy | None] = None
) -> AgentView:
    """Make it the organisation's own. Later changes in the catalogue do not reach the copy."""
    source, wanted = await _entry(core, slug), data or Copy()
    return AgentView.of(
        await copy_agent(core, caller, source, wanted.slug or slug, wanted.reports_to)
    )


router = Router(
    "/api/catalogue", route_handlers=[list_catalogue, get_entry, copy_entry], tags=["agents"]
)
