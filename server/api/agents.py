"""Agents: create, change and read them while the server runs."""

from datetime import datetime
from typing import Annotated, Any

from langchain_core.messages import HumanMessage
from litestar import Response, Router, delete, get, post, put
from litestar.params import FromPath, FromQuery, HeaderParameter
from pydantic import BaseModel, ConfigDict

from interlock.graphs.compile import router_of
from interlock.nodes.clients.models import Chat
from interlock.nodes.routing import Selection
from interlock.server.core import Core
from interlock.server.registry import save_agents
from interlock.server.web import Limit, Page, Position, TheCaller, TheCore, page
from interlock.state.caller import Caller
from interlock.state.errors import ForbiddenError, InvalidError
from interlock.state.plain import Input
from interlock.state.specs import ModelSpec, dump_spec
from interlock.state.stores import agents
from interlock.state.stores.agents import Agent

IfMatch = Annotated[str | None, HeaderParameter(name="If-Match")]


class AgentView(BaseModel):
    """An agent's spec, with these beside its fields. PUT takes it back as it is."""

    model_config = ConfigDict(extra="allow")

    slug: str
    org: str
    version: int
    updated_by: str
    updated_at: datetime


def _view(agent: Agent) -> AgentView:
    return AgentView(
        slug=agent.slug,
        org=agent.org,
        version=agent.version,
        updated_by=agent.created_by,
        updated_at=agent.created_at,
        **{"name": agent.name} | dump_spec(agent.spec),
    )


def _response(agent: Agent) -> Response[AgentView]:
    return Response(_view(agent), headers={"ETag": f'"{agent.version}"'})


def _version(if_match: str | None) -> int | None:
    if if_match is None:
        return None
    text = if_match.strip().removeprefix("W/").strip('"')
    if not (text.isdecimal() and len(text) < 10):
        raise InvalidError("If-Match", 'must be a version, such as "3"')
    return int(text)


async def _own(core: Core, caller: Caller, slug: str) -> Agent:
    agent = await agents.get(core.db, caller.org, slug)
    caller.require_builder("change agents")
    if agent.org != caller.org:
        raise ForbiddenError(f"{slug} is a global agent. Only admins of global change it.")
    return agent


@get("/")
async def list_agents(
    caller: TheCaller,
    core: TheCore,
    q: FromQuery[str] = "",
    after: FromQuery[str] = "",
    limit: Limit = 100,
) -> Page[AgentView]:
    found = await agents.search(core.db, caller.org, text=q, after=after, limit=limit + 1)
    return page([_view(agent) for agent in found], limit, lambda agent: agent.slug)


class Batch(Input):
    agents: dict[str, Any]


@post("/", status_code=200)
async def import_agents(data: Batch, caller: TheCaller, core: TheCore) -> Page[AgentView]:
    """Save several agents, by slug: all of them or none."""
    caller.require_builder("change agents")
    saved = await save_agents(core, caller.org, data.agents, by=caller.id)
    return Page(items=[_view(agent) for agent in saved], next=None)


@put("/{slug:str}")
async def put_agent(
    slug: FromPath[str],
    data: dict[str, Any],
    caller: TheCaller,
    core: TheCore,
    if_match: IfMatch = None,
) -> Response[AgentView]:
    """Save a spec. A changed one makes a new version; an equal one does not."""
    caller.require_builder("change agents")
    [agent] = await save_agents(
        core, caller.org, {slug: data}, by=caller.id, if_version=_version(if_match), named=False
    )
    return _response(agent)


@get("/{slug:str}")
async def get_agent(slug: FromPath[str], caller: TheCaller, core: TheCore) -> Response[AgentView]:
    return _response(await agents.get(core.db, caller.org, slug))


@delete("/{slug:str}")
async def delete_agent(
    slug: FromPath[str], caller: TheCaller, core: TheCore, if_match: IfMatch = None
) -> None:
    agent, version = await _own(core, caller, slug), _version(if_match)
    await core.db.transact(lambda tx: agents.delete(tx, agent, by=caller.id, if_version=version))


@get("/{slug:str}/versions")
async def list_versions(
    slug: FromPath[str],
    caller: TheCaller,
    core: TheCore,
    after: Position = None,
    limit: Limit = 100,
) -> Page[AgentView]:
    agent = await agents.get(core.db, caller.org, slug)
    found = await agents.versions(core.db, agent, below=after, limit=limit + 1)
    return page([_view(each) for each in found], limit, lambda each: each.version)


class Rollback(Input):
    version: int


@post("/{slug:str}/rollback", status_code=200)
async def roll_back(
    slug: FromPath[str], data: Rollback, caller: TheCaller, core: TheCore, if_match: IfMatch = None
) -> Response[AgentView]:
    """Save an earlier version's spec as a new version."""
    agent = await _own(core, caller, slug)
    if not 1 <= data.version <= agent.version:
        raise InvalidError("version", f"must be from 1 to {agent.version}")
    [earlier] = await agents.versions(core.db, agent, below=data.version + 1, limit=1)
    specs = {slug: dump_spec(earlier.spec)}
    [saved] = await save_agents(
        core, caller.org, specs, by=caller.id, if_version=_version(if_match), named=False
    )
    return _response(saved)


class Question(Input):
    message: str


@post("/{slug:str}/route", status_code=200)
async def try_route(
    slug: FromPath[str], data: Question, caller: TheCaller, core: TheCore
) -> Selection:
    """Say which member would get the message, without running it."""
    target = await core.compiler.target(caller.org, slug)
    if not target.agents:
        raise agents.unknown(slug)
    team = await core.compiler.team(target)
    chat = Chat(core.clients.models, caller.org, team.leader.spec.model or ModelSpec())
    state = {"messages": [HumanMessage(data.message)]}
    return await router_of(team).select(state, chat, core.clients.embedder)


router = Router(
    "/api/agents",
    route_handlers=[
        list_agents,
        import_agents,
        put_agent,
        get_agent,
        delete_agent,
        list_versions,
        roll_back,
        try_route,
    ],
    tags=["agents"],
)
