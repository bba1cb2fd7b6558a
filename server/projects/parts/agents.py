"""A project's agents, with their documents."""

import asyncio
import hashlib
from collections import defaultdict

from interlock.server.agent_checks import check_connections, parse_checked, unusable_models
from interlock.server.documents import checked_name, embed_ahead, read_new_document
from interlock.server.projects.parts.part import DocumentError, Job, Part, Spec, Stored
from interlock.server.runs.delete import delete_agent_with_requests
from interlock.state.base.errors import InvalidError
from interlock.state.db.pool import Transaction
from interlock.state.files.reading import decode_base64
from interlock.state.specs.agent_parsing import dump_spec
from interlock.state.specs.agents import AgentSpec, check_takes_documents, documents_of
from interlock.state.stores.access import connections
from interlock.state.stores.agents import agents, documents, hierarchy
from interlock.state.stores.agents.agents import Agent
from interlock.state.stores.agents.documents import NewDocument
from interlock.state.stores.approvals import approvals
from interlock.state.stores.versions import check_version

_DIGEST_CHARACTERS = 16


class Agents(Part):
    """In the specs that are compared, `documents` has the start of each file's digest, by name."""

    kind = "agents"
    needs_admin = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._agents: dict[str, Agent] = {}
        self._specs: dict[str, AgentSpec] = {}
        self._new_documents: dict[str, list[NewDocument]] = defaultdict(list)
        self._saved: dict[str, Agent] = {}

    async def read(self) -> dict[str, Stored]:
        self._agents = await agents.of_org(self.core.db, self.org)
        return {
            slug: Stored(agent.version, _shown(agent.spec, self._stored_digests(slug)))
            for slug, agent in self._agents.items()
        }

    def _stored_digests(self, slug: str) -> dict[str, str]:
        refs = documents_of(self._agents[slug].spec) if slug in self._agents else []
        return {ref.name: ref.sha256[:_DIGEST_CHARACTERS] for ref in refs}

    async def prepare(self, name: str, data: Spec) -> Spec:
        spec = self._specs[name] = await asyncio.to_thread(parse_checked, self.core, name, data)
        request = self.job.request
        digests = {}
        for file_name, encoded in request.documents.get(name, {}).items():
            try:
                stored_name = checked_name(file_name)
                digests[stored_name] = await self._prepare_document(name, stored_name, encoded)
            except InvalidError as error:
                raise DocumentError(f"documents.{name}.{file_name}", str(error)) from None
        if not (request.prune and name in request.documents):
            kept = {
                n: digest for n, digest in self._stored_digests(name).items() if n not in digests
            }
            if kept:
                self.warn(name, f"It keeps {', '.join(kept)}, which its folder lacks.")
            digests |= kept
        if digests:
            check_takes_documents(spec)
        if name in self._agents and not self._agents[name].enabled:
            self.warn(name, "It is disabled, and stays so.")
        return _shown(spec, digests)

    async def _prepare_document(self, slug: str, name: str, encoded: str | None) -> str:
        """Read a file unless the agent has it already, and return its digest."""
        stored = self._stored_digests(slug).get(name)
        if encoded is None:
            if stored is None:
                raise InvalidError("", "is not stored, so its content is needed")
            return stored
        data = decode_base64(encoded, "")
        digest = hashlib.sha256(data).hexdigest()[:_DIGEST_CHARACTERS]
        if digest != stored:
            new = await read_new_document(self.core, name, data)
            self._new_documents[slug].append(new)
            for note in new.read.notes:
                self.warn(slug, f"{name}: {note}")
        return digest

    async def delete(self, tx: Transaction, name: str) -> None:
        if waiting := await approvals.open_of_agent(tx, self.org, name):
            self.warn(name, f"Deleting it withdraws its requests that wait: {len(waiting)}.")
        await delete_agent_with_requests(tx, self._agents[name], self.caller, self.expected(name))

    async def save(self, tx: Transaction) -> dict[str, int]:
        changed = self.changed
        expected = {slug: self.expected(slug) for slug in changed}
        for slug in changed:
            # These go first, since the agent may become one of a type that has no documents.
            if gone := self._stored_digests(slug).keys() - self.wanted[slug].get("documents", {}):
                agent = await agents.lock(tx, self._agents[slug])
                check_version(f"agent {slug}", agent.version, expected.pop(slug))
                for name in sorted(gone):
                    await documents.delete(tx, agent, name, by=self.caller.id)
        specs = {slug: self._specs[slug] for slug in changed}
        try:
            saved = await agents.save(tx, self.org, specs, by=self.caller.id, expected=expected)
        except InvalidError:  # a cycle, or too many levels: say through which agents
            await self.each(changed, lambda s: hierarchy.check_cycles_and_depth(tx, self.org, [s]))
            raise
        self._saved = {agent.slug: agent for agent in saved}
        kinds = await connections.kinds(tx, self.org)

        async def complete(slug: str) -> None:
            spec = self._specs[slug]
            warnings = await check_connections(self.core, tx, self.org, spec)
            for warning in (*warnings, *unusable_models(self.core, spec, kinds)):
                self.warn(slug, warning)
            for new in self._new_documents.get(slug, ()):
                agent = self._saved[slug]
                self._saved[slug] = await documents.save(tx, agent, new, by=self.caller.id)

        await self.each(self.wanted, complete)
        return {slug: agent.version for slug, agent in self._saved.items()}

    async def finish(self) -> None:
        for slug, added in self._new_documents.items():
            for new in added:
                await embed_ahead(self.core, self.caller, self._saved[slug], new.name)


def _shown(spec: AgentSpec, digests: dict[str, str]) -> Spec:
    shown = dump_spec(spec)
    shown.pop("documents", None)
    return shown | {"documents": dict(sorted(digests.items()))} if digests else shown
