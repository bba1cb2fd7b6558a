"""The operations of connections' OpenAPI documents, which a process works out once for each."""

import asyncio
from collections import OrderedDict

from interlock.state.base.errors import NotFoundError
from interlock.state.db.pool import Database, Sql
from interlock.state.openapi.loading import load_operations
from interlock.state.openapi.operations import Operations
from interlock.state.stores.access import connections, openapi_documents
from interlock.state.stores.access.openapi_documents import StoredDocument

_CACHED_DOCUMENTS = 64


class OpenApiDocuments:
    """Reads documents off the event loop, and keeps their operations by the document's digest."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._cache: OrderedDict[str, Operations] = OrderedDict()
        self._reading = asyncio.Lock()

    async def of_connection(self, org: str, name: str, sql: Sql | None = None) -> Operations:
        """Return the operations of a connection's present document, or raise NotFoundError.

        Inside a transaction, pass it.
        """
        sql = sql or self._db
        digest = await openapi_documents.digest(sql, org, name) or ""
        if digest in self._cache:
            self._cache.move_to_end(digest)
            return self._cache[digest]
        async with self._reading:  # many runs may miss the same document at once
            if digest in self._cache:
                return self._cache[digest]
            if document := await openapi_documents.find(sql, org, name):
                return await self.read(document)
        await connections.summary(sql, org, name)
        raise NotFoundError(
            f"The connection {name!r} has no OpenAPI document.",
            detail="An admin gives it one, in `openapi`.",
        )

    async def read(self, document: StoredDocument) -> Operations:
        """Return a document's operations, and keep them for the calls to come."""
        operations = await asyncio.to_thread(load_operations, document.encoded, document.given)
        self._cache[document.digest] = operations
        if len(self._cache) > _CACHED_DOCUMENTS:
            self._cache.popitem(last=False)
        return operations
