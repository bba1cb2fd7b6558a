"""Giving an agent its documents, for the API and `--agents` alike."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from interlock.nodes.clients.models.limits import EmbeddingMeter
from interlock.nodes.prompts.passages import corpus_of_documents
from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import BudgetError, InvalidError, ModelError
from interlock.state.files.formats import FORMAT_NAMES, format_of, validate_name
from interlock.state.files.reading import bytes_of
from interlock.state.specs.agents import check_takes_documents, documents_of
from interlock.state.stores.agents import agents, documents
from interlock.state.stores.agents.agents import Agent
from interlock.state.stores.agents.documents import NewDocument
from interlock.state.stores.agents.spending import Payer

log = logging.getLogger(__name__)


def checked_name(name: str) -> str:
    """Return a document's name as it is stored, or raise InvalidError."""
    try:
        return validate_name(name)
    except ValueError as error:
        raise InvalidError("name", str(error)) from None


async def save_document(
    core: Core, agent: Agent, name: str, data: bytes, *, media_type: str = "", by: str
) -> Agent:
    """Read a file and make it one of the agent's documents. Return the version that has it.

    A file that the agent already has under this name is not read again.
    """
    check_takes_documents(agent.spec)
    name = checked_name(name)
    digest = hashlib.sha256(data).hexdigest()
    if any((known.name, known.sha256) == (name, digest) for known in documents_of(agent.spec)):
        return agent
    new = await read_new_document(core, name, data, media_type)
    return await core.db.transact(lambda tx: documents.save(tx, agent, new, by=by))


async def read_new_document(
    core: Core, name: str, data: bytes, media_type: str = ""
) -> NewDocument:
    """Return a file with its text, or raise InvalidError."""
    file_format = format_of(name, media_type)
    if file_format is None:
        raise InvalidError("", f"{name} is not {FORMAT_NAMES}; save it as one of those.")
    return NewDocument(name, file_format, data, await core.files.read(name, data, file_format))


async def embed_ahead(core: Core, caller: Caller, agent: Agent, name: str) -> None:
    """Embed a document's passages now, so that the first question need not wait for that."""
    meter = EmbeddingMeter(core.clients.limits, Payer(caller.org, caller.id, agent.slug))
    embedder = core.clients.embedder.metered(meter)
    if embedder.is_off:
        return
    refs = [ref for ref in documents_of(agent.spec) if ref.name == name]
    try:
        await (await corpus_of_documents(core.db, refs)).embed_ahead(embedder, agent.org)
    except (ModelError, BudgetError) as error:
        log.warning("%s is not embedded yet. %s", name, error.in_full)


async def import_documents(
    core: Core, org: str, paths_by_slug: Mapping[str, Sequence[Path]], *, by: str
) -> None:
    """Save the documents of a folder's agents, and warn of each that cannot be read."""
    for slug, agent in (await agents.find(core.db, org, list(paths_by_slug))).items():
        for path in paths_by_slug[slug]:
            try:
                saved = await save_document(core, agent, path.name, bytes_of(path), by=by)
            except InvalidError as error:
                log.warning("Not read, in %s: %s", path.parent, error)
                continue
            for note in (await documents.get(core.db, saved, checked_name(path.name))).notes:
                log.warning("%s: %s", path, note)
