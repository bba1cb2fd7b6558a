"""Which calls a project's changes take out from under a policy.

One wrong letter in a path does that, and so do a connection's new name and one zero more in a
threshold. Each spec is then still valid, so only a comparison of before and after can tell.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from interlock.server.projects.parts.part import Job, Part
from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Transaction
from interlock.state.policies.calls import Call, HttpRequest
from interlock.state.policies.matching import matches
from interlock.state.policies.strictness import counts_otherwise, loosened_rule
from interlock.state.specs.action_policies import PolicySpec
from interlock.state.specs.agents import AgentSpec, ApiAgent, ExternalAgent, ToolAgent
from interlock.state.stores.access import connections
from interlock.state.stores.actions import policies
from interlock.state.stores.agents import agents


@dataclass(frozen=True)
class Guards:
    """An organisation's policies, and the enforcing ones that match each call of its agents."""

    policies: Mapping[str, PolicySpec]
    by_call: Mapping[tuple[str, str], set[str]]
    """By the agent and the call's name."""


async def guards_before(job: Job, tx: Transaction) -> Guards:
    """Return the guards as they are stored. Only an admin may read policies, so others get none."""
    if not job.caller.is_admin:
        return Guards({}, {})
    stored = await policies.page(tx, job.caller.org, after="", limit=policies.MAX_PER_ORG)
    specs = {policy.name: policy.spec for policy in stored}
    return await _guards(job, tx, specs) if specs else Guards({}, {})


async def lost_guards(job: Job, tx: Transaction, before: Guards, part: Part | None) -> list[str]:
    """Return a sentence for each guard that goes, once all but the policies' `part` is saved."""
    if not before.policies:
        return []
    specs = dict(before.policies)
    if part:
        specs = {name: spec for name, spec in specs.items() if name not in part.pruned}
        specs |= {name: PolicySpec.parse(part.wanted[name]) for name in part.changed}
    return list(_losses(before, await _guards(job, tx, specs)))


def _losses(before: Guards, after: Guards) -> Iterator[str]:
    """Yield what is lost, unless a policy that is as strict newly takes the place of the old."""
    old = _enforcing(before.policies)
    new = _enforcing(after.policies)

    @cache
    def loosening(name: str, successor: str) -> str | None:
        return _loosening(old[name], new[successor])

    def is_made_up_for(name: str, successors: Iterable[str]) -> bool:
        return any(not loosening(name, successor) for successor in successors)

    for name, spec in old.items():
        twins = [other for other in new if other not in old and new[other].match == spec.match]
        if is_made_up_for(name, twins):
            continue
        if name not in new:
            how = "only observes" if name in after.policies else "is deleted"
            yield f"policy {name}: Once it {how}, it no longer holds or denies any call."
            continue
        if change := loosening(name, name):
            yield f"policy {name}: {change}"
        for (agent, call), now in after.by_call.items():
            then = before.by_call.get((agent, call), set())
            if name in then and name not in now and not is_made_up_for(name, now - then):
                yield f"policy {name}: It no longer matches the call {call} of {agent}."


def _loosening(old: PolicySpec, new: PolicySpec) -> str | None:
    """Return a sentence on how the new policy may let through what the old one did not."""
    if counts_otherwise(old, new):
        return "Its total is counted in another way, so its thresholds may be reached later."
    if new.rules == old.rules or not (rule := loosened_rule(old, new)):
        return None
    calls = f"calls for which {rule.when}" if rule.when else "calls"
    effect = "be denied" if rule.deny else "need the approval that they did"
    return f"Its rules change, so some {calls} may no longer {effect}."


def _enforcing(specs: Mapping[str, PolicySpec]) -> dict[str, PolicySpec]:
    return {name: spec for name, spec in specs.items() if spec.mode == "enforce"}


async def _guards(job: Job, tx: Transaction, specs: Mapping[str, PolicySpec]) -> Guards:
    enforcing = _enforcing(specs)
    urls = await connections.urls(tx, job.caller.org)
    by_call: dict[tuple[str, str], set[str]] = {}
    for slug, agent in (await agents.of_org(tx, job.caller.org)).items():
        async for name, connection, http in _calls_of(job, tx, slug, agent.spec):
            call = Call(name, slug, job.caller, {}, connection, http)
            call = call.below(urls.get(connection or ""))
            matching = (policy for policy, spec in enforcing.items() if matches(spec.match, call))
            by_call.setdefault((slug, name), set()).update(matching)
    return Guards(specs, by_call)


async def _calls_of(
    job: Job, tx: Transaction, slug: str, spec: AgentSpec
) -> AsyncIterator[tuple[str, str | None, HttpRequest | None]]:
    """Yield the name, connection and request of each call. A path keeps its templates."""
    if isinstance(spec, ApiAgent):
        yield slug, spec.http.connection, HttpRequest(method=spec.http.method, path=spec.http.path)
    elif isinstance(spec, ExternalAgent):
        yield slug, spec.remote.connection, None
    elif isinstance(spec, ToolAgent):
        for name in spec.tools:
            yield name, None, None
        for server in spec.mcp:
            for name in server.tools:
                yield name, server.connection, None
        for source in spec.openapi:
            offered = {}
            with suppress(NotFoundError):  # without a document it makes no call
                documents = job.core.clients.openapi
                document = await documents.of_connection(job.caller.org, source.connection, tx)
                offered = document.offered
            for name in source.operations or offered:
                if found := offered.get(name):
                    http = HttpRequest(method=found.method, path=found.path, base=found.base)
                    yield name, source.connection, http
