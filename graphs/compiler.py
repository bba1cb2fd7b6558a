"""Compiles agents on first use, cached by the versions that a run has pinned."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph_sdk.runtime import AccessContext

from interlock.graphs.api import api_agent
from interlock.graphs.context import context_agent
from interlock.graphs.external import external_agent
from interlock.graphs.group_chat import TURNS, turn_graph
from interlock.graphs.supervisor import Leader, Member, team_graph
from interlock.graphs.tool import tool_agent
from interlock.graphs.user_code.loader import CodeGraph, Compiled
from interlock.graphs.workflow import project_graph
from interlock.nodes.planner import Planner
from interlock.nodes.selection.router import Candidate, Router
from interlock.nodes.tools.tool import Tool
from interlock.state.base.caller import GLOBAL
from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Database, Sql
from interlock.state.records.runs import Role, Target
from interlock.state.specs.agents import (
    AgentSpec,
    ApiAgent,
    ContextAgent,
    ExternalAgent,
    GraphAgent,
    Orchestrator,
    Skill,
    ToolAgent,
)
from interlock.state.specs.budgets import Allowance
from interlock.state.specs.plan_mode import planner_of
from interlock.state.stores.agents import agents, hierarchy
from interlock.state.stores.agents.agents import Agent

COMPILER_KEY = "__interlock_compiler"
_CACHED_TEAMS = 512


class Variant(NamedTuple):
    planning: bool
    in_workspace: bool


@dataclass
class Team:
    """An agent and everyone below it, at pinned versions."""

    leader: Agent
    members: list["Team"]
    graphs: dict[Variant | Role, Compiled] = field(default_factory=dict)
    router: Router | None = None


class Compiler:
    def __init__(
        self, db: Database, code: Mapping[str, CodeGraph], tools: Mapping[str, Tool]
    ) -> None:
        self._db = db
        self.code = code
        self.tools = tools
        self._turns = turn_graph().compile(name=TURNS.name)
        self._teams: OrderedDict[tuple[int, ...], tuple[Team, Target]] = OrderedDict()

    def code_graph(self, name: str) -> CodeGraph:
        if name not in self.code:
            raise NotFoundError(f"There is no graph {name!r} in this server's --config.")
        return self.code[name]

    async def target(
        self, org: str, name: str, *, only_global: bool = False, sql: Sql | None = None
    ) -> Target:
        """Pin what a name means to this organisation now. Inside a transaction, pass it."""
        pins = await hierarchy.pin_versions(sql or self._db, GLOBAL if only_global else org, name)
        if pins and (pins.org != GLOBAL or name not in self.code):
            target = await self.pinned(pins.versions, sql)
            return target if pins.enabled else target.model_copy(update={"disabled": True})
        if name not in self.code:
            raise agents.unknown(name)
        return self.code[name].target

    async def pinned(self, versions: tuple[int, ...], sql: Sql | None = None) -> Target:
        _, target = await self._team(versions, sql)
        for graph in target.graphs:
            self.code_graph(graph)
        return target

    async def team(self, target: Target) -> Team:
        return (await self._team(target.agents))[0]

    async def budgets_of_part(self, target: Target) -> tuple[Allowance, ...]:
        """Its budgets when it is one part of a task, and pays only for its own team's calls."""
        if not target.budgets:
            return ()
        crew = {"covers": tuple(crew_of(await self.team(target)))}
        return tuple(
            each if each.covers else each.model_copy(update=crew) for each in target.budgets
        )

    async def _team(self, pins: tuple[int, ...], sql: Sql | None = None) -> tuple[Team, Target]:
        if pins not in self._teams:
            crew = await agents.by_ids(sql or self._db, pins)
            leader = next(agent for agent in crew if agent.id == pins[0])
            graphs = {agent.spec.graph for agent in crew if isinstance(agent.spec, GraphAgent)}
            team = _assemble(leader, crew)
            target = Target(
                name=leader.slug,
                assistant_id=agents.assistant_id(leader.org, leader.slug),
                agents=pins,
                graphs=tuple(sorted(graphs)),
                budgets=_budgets(team),
                draft=leader.version == agents.DRAFT,
            )
            self._teams[pins] = team, target
            if len(self._teams) > _CACHED_TEAMS:
                self._teams.popitem(last=False)
        self._teams.move_to_end(pins)
        return self._teams[pins]

    async def compiled(self, target: Target) -> Compiled:
        team = await self.team(target)
        if target.role:
            if target.role not in team.graphs:
                team.graphs[target.role] = project_graph(target.role, _planner(team)).compile()
            return team.graphs[target.role]
        variant = Variant(target.planning, target.in_workspace)
        known = team.graphs.get(variant)
        return known or await asyncio.to_thread(self._compile, team, variant)

    async def code_name(self, target: Target) -> str | None:
        """The graph in code that the target comes down to, if that is all there is to it."""
        if not target.agents:
            return target.name
        team = await self.team(target)
        spec = team.leader.spec
        return spec.graph if isinstance(spec, GraphAgent) and not team.members else None

    @asynccontextmanager
    async def open(
        self, target: Target, config: RunnableConfig, access: AccessContext, context: Any = None
    ) -> AsyncIterator[Compiled]:
        if target.name == TURNS.name:
            yield self._turns
            return
        name = None if target.role else await self.code_name(target)
        if name is None:
            yield await self.compiled(target)
            return
        async with self.code_graph(name).open(config, access, context) as graph:
            yield graph

    def _compile(self, team: Team, variant: Variant) -> Compiled:
        if variant not in team.graphs:
            agent = team.leader
            spec = planner_of(agent.spec) if variant.planning else agent.spec
            graph = self._own_graph(agent.slug, spec, variant.in_workspace)
            if team.members or isinstance(agent.spec, Orchestrator):
                spec = agent.spec
                talkers = frozenset(
                    each.leader.slug for each in team.members if _only_talks(each, variant)
                )
                callers = frozenset(each.leader.slug for each in team.members if _calls_api(each))
                leader = Leader(
                    agent.slug, router_of(team), graph, spec.model, spec.rework, talkers, callers
                )
                members = [
                    Member(
                        each.leader.slug,
                        self._compile(each, variant),
                        display_name=each.leader.name,
                    )
                    for each in team.members
                ]
                graph = team_graph(leader, members).compile(name=agent.slug)
            team.graphs[variant] = graph
        return team.graphs[variant]

    def _own_graph(self, slug: str, spec: AgentSpec, in_workspace: bool) -> Compiled:
        match spec:
            case ContextAgent() | Orchestrator():
                return context_agent(slug, spec, in_workspace=in_workspace).compile(name=slug)
            case ToolAgent():
                graph = tool_agent(slug, spec, self.tools, in_workspace=in_workspace)
                return graph.compile(name=slug)
            case ApiAgent():
                return api_agent(slug, spec).compile(name=slug)
            case ExternalAgent():
                return external_agent(slug, spec).compile(name=slug)
            case GraphAgent():
                return self.code_graph(spec.graph).as_member()


def crew_of(team: Team) -> dict[str, Team]:
    """An agent and everyone below it, each once."""
    found, waiting = {}, [team]
    while waiting:
        each = waiting.pop()
        if each.leader.slug not in found:
            found[each.leader.slug] = each
            waiting += each.members
    return found


def _only_talks(team: Team, variant: Variant) -> bool:
    spec = team.leader.spec
    has_steps = team.members or spec.approval or variant.in_workspace
    return isinstance(spec, ContextAgent) and not (has_steps or spec.memory)


def _calls_api(team: Team) -> bool:
    return any(isinstance(each.leader.spec, ApiAgent) for each in crew_of(team).values())


def _budgets(team: Team) -> tuple[Allowance, ...]:
    return tuple(
        Allowance(agent=slug, budget=budget, covers=None if each is team else tuple(crew_of(each)))
        for slug, each in crew_of(team).items()
        if (budget := each.leader.spec.budget)
    )


def _planner(team: Team) -> Planner:
    def about(member: Team) -> str:
        skills = (each.description or each.name for each in _skills(member, member.leader))
        return "; ".join(filter(None, [member.leader.spec.description, *skills]))

    members = {each.leader.slug: about(each) for each in team.members}
    return Planner(team.leader.slug, team.leader.spec, members)


def router_of(team: Team) -> Router:
    if team.router is None:
        spec = team.leader.spec
        # A leader that has work of its own competes with its members for each message.
        crew = [each.leader for each in team.members]
        if not isinstance(spec, Orchestrator) and all(a.slug != team.leader.slug for a in crew):
            crew.append(team.leader)
        below = {each.leader.slug: each for each in team.members}
        candidates = [
            Candidate(agent.slug, agent.spec.description, _skills(below.get(agent.slug), agent))
            for agent in crew
        ]
        guidance = spec.instructions if isinstance(spec, Orchestrator) else ""
        team.router = Router(candidates, spec.routing, guidance)
    return team.router


def _skills(team: Team | None, agent: Agent) -> list[Skill]:
    """Whatever someone below an agent can do, the agent can have done."""
    skills = list(agent.spec.skills)
    for slug, member in crew_of(team).items() if team else ():
        if member is not team:
            spec = member.leader.spec
            skills += spec.skills or [Skill(name=slug, description=spec.description)]
    return skills


def _assemble(root: Agent, crew: list[Agent]) -> Team:
    by_name = {(agent.org, agent.slug): agent for agent in crew}
    reports: dict[tuple[str, str | None], list[Agent]] = {}
    for agent in crew:
        reports.setdefault((agent.org, agent.spec.reports_to), []).append(agent)
    teams: dict[int, Team] = {}

    def team_of(leader: Agent) -> Team:
        if leader.id not in teams:
            listed = (
                by_name.get((leader.org, slug)) or by_name.get((GLOBAL, slug))
                for slug in leader.spec.team
            )
            found = [*reports.get((leader.org, leader.slug), ()), *filter(None, listed)]
            members = {member.slug: member for member in found}
            teams[leader.id] = Team(leader, [team_of(members[slug]) for slug in sorted(members)])
        return teams[leader.id]

    return team_of(root)
