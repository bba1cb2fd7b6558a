"""An agent's documents: the files that it answers from."""

from typing import Any
from urllib.parse import quote

from litestar import Request, Response, Router, delete, get, put
from litestar.exceptions import HTTPException
from litestar.params import FromPath

from interlock.server.api.agents import get_editable_agent, get_visible_agent
from interlock.server.core import Core
from interlock.server.documents import checked_name, embed_ahead, save_document
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Page
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.files.limits import MAX_BYTES
from interlock.state.stores.agents import documents
from interlock.state.stores.agents.agents import Agent
from interlock.state.stores.agents.documents import Document

# A browser must never show a user's file as a page of this server's.
_NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}


async def _get_readable_agent(core: Core, caller: Caller, slug: str) -> Agent:
    """Return an agent, or raise unless the caller may read its spec."""
    agent = await get_visible_agent(core, caller, slug)
    caller.require_builder("read an agent's documents")
    return agent


@get("/")
async def list_documents(slug: FromPath[str], caller: TheCaller, core: TheCore) -> Page[Document]:
    """List an agent's documents, by name. Needs the role builder or admin."""
    agent = await _get_readable_agent(core, caller, slug)
    return Page(items=await documents.of_agent(core.db, agent), next=None)


@put("/{name:str}")
async def put_document(
    slug: FromPath[str],
    name: FromPath[str],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
) -> Document:
    """Add or replace a document, which makes a new version of the agent. The body is the file.

    It is Markdown, text, HTML, PDF, DOCX, CSV or XLSX, as the name's ending says, or else
    `Content-Type`. A file that cannot be read gets 422 with the cause, and changes nothing.
    """
    agent = await get_editable_agent(core, caller, slug)
    name = checked_name(name)
    media_type = request.content_type[0]
    if media_type.startswith("multipart/"):
        raise InvalidError("", f"Send the bytes of {name} as the body, not a form that holds them.")
    try:
        data = await request.body()
    except HTTPException as error:
        if error.status_code == 413:
            error.detail = f"{name} is larger than {MAX_BYTES:,} bytes."
        raise
    saved = await save_document(core, agent, name, data, media_type=media_type, by=caller.id)
    await embed_ahead(core, caller, saved, name)
    return await documents.get(core.db, saved, name)


@get("/{name:str}", media_type="application/octet-stream")
async def get_document(
    slug: FromPath[str], name: FromPath[str], caller: TheCaller, core: TheCore
) -> Response[bytes]:
    """Download a document's file. Needs the role builder or admin."""
    agent = await _get_readable_agent(core, caller, slug)
    data = await documents.data_of(core.db, agent, checked_name(name))
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(data, headers={"Content-Disposition": disposition, **_NO_SNIFFING})


@get("/{name:str}/text", media_type="text/plain")
async def get_document_text(
    slug: FromPath[str], name: FromPath[str], caller: TheCaller, core: TheCore
) -> Response[str]:
    """Get the text that was read from a document. Needs the role builder or admin."""
    agent = await _get_readable_agent(core, caller, slug)
    text = await documents.text_of(core.db, agent, checked_name(name))
    return Response(text, headers=_NO_SNIFFING)


@delete("/{name:str}")
async def delete_document(
    slug: FromPath[str], name: FromPath[str], caller: TheCaller, core: TheCore
) -> None:
    """Delete a document, which makes a new version of the agent. No rollback brings it back."""
    agent = await get_editable_agent(core, caller, slug)
    name = checked_name(name)
    await core.db.transact(lambda tx: documents.delete(tx, agent, name, by=caller.id))


router = Router(
    "/api/agents/{slug:str}/documents",
    route_handlers=[list_documents, put_document, get_document, get_document_text, delete_document],
    tags=["agents"],
)
