"""A project's connections."""

from contextlib import suppress

import orjson

from interlock.server.connections import read_openapi
from interlock.server.projects.parts.part import Job, Part, Spec, Stored
from interlock.state.base.errors import InvalidError, SetupError
from interlock.state.db.pool import Transaction
from interlock.state.openapi.operations import Operations
from interlock.state.specs.connection_secrets import SavedSecrets, with_kept_secrets
from interlock.state.stores.access import connections, openapi_documents
from interlock.state.stores.access.connections import (
    ConnectionSpec,
    ConnectionSummary,
    OpenApiSummary,
)
from interlock.state.stores.access.openapi_documents import StoredDocument
from interlock.state.stores.versions import lock_version

_ALL = 2**31


class Connections(Part):
    """In the specs that are compared, `openapi` is an outline of the document."""

    kind = "connections"
    needs_admin = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._secrets: dict[str, SavedSecrets] = {}
        self._specs: dict[str, ConnectionSpec] = {}
        self._documents: dict[str, tuple[StoredDocument, OpenApiSummary]] = {}

    async def read(self) -> dict[str, Stored]:
        found = await connections.summaries(self.core.db, self.org, after="", limit=_ALL)
        return {summary.name: await self._read_one(summary) for summary in found}

    async def _read_one(self, summary: ConnectionSummary) -> Stored:
        core = self.core
        name = summary.name
        fields = {"kind", "url", "audience", "provider", "oauth2"}
        spec = summary.model_dump(include=fields, exclude_none=True)
        headers: Spec = dict.fromkeys(summary.header_names)
        client_secret = None
        is_built_in = False
        with suppress(SetupError):  # saving it anew is how one that no key decrypts is mended
            saved = await connections.saved_secrets(core.db, core.vault, self.org, name)
            is_built_in = saved is None
            if saved:
                self._secrets[name] = saved
                headers = saved.headers
                client_secret = saved.oauth2 and saved.oauth2["client_secret"]
        if headers:
            spec["headers"] = headers
        if summary.oauth2:
            spec["oauth2"]["client_secret"] = client_secret
        if summary.openapi:
            digest = await openapi_documents.digest(core.db, self.org, name) or ""
            operations = await core.clients.openapi.of_connection(self.org, name)
            spec["openapi"] = _outline(summary.openapi.path, digest, operations)
        return Stored(summary.version, spec, is_built_in)

    async def prepare(self, name: str, data: Spec) -> Spec:
        saved = self._secrets.get(name)
        # A PUT keeps headers and a client that it leaves out. A project says all that there is.
        whole = {"oauth2": None} | data | {"headers": data.get("headers") or {}}
        if saved and whole.get("url", "") is None:
            whole["url"] = saved.url
        spec = self._specs[name] = ConnectionSpec.parse(with_kept_secrets(whole, saved))
        shown = spec.model_dump(exclude={"openapi"}, exclude_defaults=True)
        if spec.openapi is None:
            return shown
        try:
            document, summary = await read_openapi(self.core, self.caller, name, spec)
        except InvalidError as error:
            if not self._differs_only_in_document(name, shown, spec.openapi_path):
                raise
            self.warn(name, f"Its OpenAPI document stays as it was saved. {error}")
            return self.stored[name].spec
        self._documents[name] = (document, summary)
        operations = await self.core.clients.openapi.read(document)
        return shown | {"openapi": _outline(summary.path, document.digest, operations)}

    def _differs_only_in_document(self, name: str, shown: Spec, path: str | None) -> bool:
        """Return whether the stored connection is this one, with a document from the same path."""
        outline = self.stored[name].spec.get("openapi", {}) if name in self.stored else {}
        is_same_path = path is not None and outline.get("path") == path
        return is_same_path and not self.differs(name, shown | {"openapi": outline})

    async def delete(self, tx: Transaction, name: str) -> None:
        await lock_version(tx, "connection", self.org, name, self.expected(name))
        await connections.delete(tx, self.org, name, by=self.caller.id)

    async def save(self, tx: Transaction) -> dict[str, int]:
        versions = {}

        async def save_one(name: str) -> None:
            await lock_version(tx, "connection", self.org, name, self.expected(name))
            await connections.save(
                tx,
                self.core.vault,
                self.org,
                name,
                self._specs[name],
                by=self.caller.id,
                openapi=self._documents.get(name),
            )
            versions[name] = (await connections.summary(tx, self.org, name)).version

        await self.each(self.changed, save_one)
        return versions

    async def export(self, name: str) -> Spec:
        spec = await super().export(name)
        if "openapi" not in spec:
            return spec
        if path := spec["openapi"].get("path"):
            return spec | {"openapi": path}
        document = await openapi_documents.find(self.core.db, self.org, name)
        return spec | {"openapi": document and orjson.loads(document.encoded)}


def _outline(path: str | None, digest: str, operations: Operations) -> Spec:
    """Return what stands for an OpenAPI document in a difference."""
    routes = {name: f"{found.method} {found.path}" for name, found in operations.offered.items()}
    return ({"path": path} if path else {}) | {"digest": digest[:16], "operations": routes}
