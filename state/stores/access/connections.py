"""Connections: where outward calls go, with their credentials encrypted at rest."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson
from psycopg.types.json import Json
from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from interlock.state.base.errors import InvalidError, NotFoundError
from interlock.state.base.json_data import Input, Strict, check_storable
from interlock.state.base.secrets import Vault
from interlock.state.base.urls import check_url, destination_of
from interlock.state.db.pool import Sql, Transaction
from interlock.state.openapi.operations import LeftOut
from interlock.state.specs.connection_secrets import SavedSecrets
from interlock.state.specs.http_call import Headers
from interlock.state.specs.models import RESERVED_PROVIDERS, Api
from interlock.state.stores.access import audit, openapi_documents
from interlock.state.stores.access.openapi_documents import StoredDocument

Kind = Literal["http", "mcp", "model"]


def _check_url_without_credentials(url: str) -> str:
    if "@" in urlsplit(check_url(url)).netloc:
        raise ValueError("must hold no user or password; put them in `headers`")
    return url


class OAuth2Client(Strict):
    """Where a connection gets its access tokens, and as whom."""

    token_url: str
    client_id: str = Field(min_length=1)
    scope: str | None = None

    _check_token_url = field_validator("token_url")(_check_url_without_credentials)


class ClientCredentials(OAuth2Client):
    """A client with its secret, for OAuth2's client credentials grant."""

    client_secret: str = Field(min_length=1, repr=False)


class ConnectionSpec(Input):
    """A connection as an admin writes it."""

    kind: Kind
    url: str
    headers: Headers = {}
    """Sent with every call. While the host stays, a value of null keeps the saved one."""
    audience: str | None = Field(default=None, min_length=1, max_length=500)
    """Send each call with a short-lived token of the calling user, made for this audience."""
    provider: Api | None = Field(default=None, validate_default=True)
    """The API that a connection of the kind `model` speaks. By default it is `compatible`."""
    openapi: str | dict[str, Any] | None = None
    """The path of its OpenAPI document below `url`, or the document: as data, JSON or YAML."""
    oauth2: ClientCredentials | None = None

    _check_url = field_validator("url")(_check_url_without_credentials)

    @property
    def openapi_path(self) -> str | None:
        """`openapi`, if that is a path."""
        return self.openapi if isinstance(self.openapi, str) and self.openapi[:1] == "/" else None

    @model_validator(mode="before")
    @classmethod
    def _storable(cls, data: Any) -> Any:
        """Check all but a document, which is large, and is cleaned off the event loop."""
        is_mapping = isinstance(data, dict)
        check_storable({**data, "openapi": None} if is_mapping else data)
        return data

    @field_validator("openapi")
    @classmethod
    def _only_for_http(cls, openapi: Any, info: ValidationInfo) -> Any:
        if openapi is not None and info.data.get("kind", "http") != "http":
            raise ValueError("only a connection of the kind `http` has one")
        return openapi

    @field_validator("oauth2")
    @classmethod
    def _check_access_token_can_be_sent(
        cls, oauth2: ClientCredentials | None, info: ValidationInfo
    ) -> ClientCredentials | None:
        if oauth2 and info.data.get("kind") == "model":
            raise ValueError("a model connection takes its key in `headers`")
        if oauth2 and info.data.get("audience"):
            raise ValueError("a call carries this token or the user's; take out `audience`")
        if oauth2 and "authorization" in map(str.lower, info.data.get("headers", {})):
            raise ValueError("its token goes in Authorization; take that out of `headers`")
        return oauth2

    @field_validator("provider")
    @classmethod
    def _only_for_models(cls, provider: Api | None, info: ValidationInfo) -> Api | None:
        if info.data.get("kind") == "model":
            return provider or "compatible"
        if provider:
            raise ValueError("only a connection of the kind `model` has one")
        return None

    @field_validator("audience")
    @classmethod
    def _check_token_can_be_sent(cls, audience: str | None, info: ValidationInfo) -> str | None:
        if audience and info.data.get("kind") == "model":
            raise ValueError("a model connection is shared by all users and carries no identity")
        if audience and "authorization" in map(str.lower, info.data.get("headers", {})):
            raise ValueError("the user's token goes in Authorization; take that out of `headers`")
        return audience


class OpenApiSummary(BaseModel):
    """What was found in a connection's OpenAPI document when it was saved."""

    path: str | None
    """Where it was read. None: the document itself was given."""
    operations: int
    """How many can be offered."""
    left_out: list[LeftOut]


class ConnectionSummary(BaseModel):
    """A connection as the API shows it: header values and secrets never leave the server."""

    name: str
    kind: Kind
    url: str
    header_names: list[str]
    audience: str | None
    provider: Api | None
    openapi: OpenApiSummary | None
    oauth2: OAuth2Client | None
    version: int
    updated_at: datetime


@dataclass(frozen=True)
class Connection:
    """A connection that is ready for a call, with its headers decrypted."""

    name: str
    url: str
    headers: dict[str, str] = field(repr=False)
    trusted: bool
    """The server declared it, so the outbound guard lets it reach a private address."""
    provider: Api | None = None
    oauth2: ClientCredentials | None = None
    destination: str | None = None
    """Changes when an admin gives it another address. An approval holds for one value of it."""


def _vault_label(org: str, name: str) -> str:
    """Return the label that binds a connection's encrypted headers to its row."""
    return f"the connection {org}/{name}"


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(
        f"There is no connection {name!r}.",
        detail=f"An admin adds it with PUT /api/connections/{name}.",
    )


async def save(
    tx: Transaction,
    vault: Vault,
    org: str,
    name: str,
    spec: ConnectionSpec,
    *,
    by: str | None,
    openapi: tuple[StoredDocument, OpenApiSummary] | None = None,
) -> None:
    """Create or replace a connection, encrypting its secrets. `openapi` is its document, as read.

    With `by=None` the server declares it, and leaves alone one that a user has saved.
    """
    if spec.kind == "model" and name in RESERVED_PROVIDERS:
        raise InvalidError("name", f"`{name}:` means the server's own provider; use another name")
    document, found = openapi or (None, None)
    oauth2 = spec.oauth2 and spec.oauth2.model_dump(exclude={"client_secret"})
    secrets = spec.model_dump(include={"headers", "oauth2"}, exclude_none=True)
    await tx.all(
        """INSERT INTO connections AS saved
            (org, name, kind, url, header_names, sealed, audience, provider, openapi, oauth2,
                destination, updated_by)
        VALUES (%(org)s, %(name)s, %(kind)s, %(url)s, %(header_names)s, %(sealed)s,
            %(audience)s, %(provider)s, %(openapi)s, %(oauth2)s, %(destination)s, %(by)s)
        ON CONFLICT (org, name) DO UPDATE SET kind = excluded.kind, url = excluded.url,
            header_names = excluded.header_names, sealed = excluded.sealed,
            audience = excluded.audience, provider = excluded.provider,
            openapi = excluded.openapi, oauth2 = excluded.oauth2,
            destination = excluded.destination,
            updated_by = excluded.updated_by, updated_at = now(), version = saved.version + 1
        WHERE excluded.updated_by IS NOT NULL OR saved.updated_by IS NULL""",
        org=org,
        name=name,
        kind=spec.kind,
        url=spec.url,
        header_names=list(spec.headers),
        sealed=vault.seal(orjson.dumps(secrets), _vault_label(org, name)),
        audience=spec.audience,
        provider=spec.provider,
        openapi=found and Json(found.model_dump()),
        oauth2=oauth2 and Json(oauth2),
        # The server's own connection leads to the server, at whatever address it has started.
        destination=await _destination_at(tx, org, name, spec.url) if by else None,
        by=by,
    )
    if by:
        await openapi_documents.replace(tx, org, name, document)
        detail = {"url": spec.url, "audience": spec.audience}
        if spec.oauth2:
            detail["token_url"] = spec.oauth2.token_url
        if document:
            detail["openapi"] = document.digest
        await audit.record(tx, org, by, "connection.saved", name, **detail)


async def _destination_at(tx: Transaction, org: str, name: str, url: str) -> str | None:
    """Return the `destination` that a connection has with this URL. It stays if the place does."""
    saved = await tx.one(
        "SELECT url, destination FROM connections WHERE org = %(org)s AND name = %(name)s",
        org=org,
        name=name,
    )
    wanted = destination_of(url)
    return saved["destination"] if saved and destination_of(saved["url"]) == wanted else wanted


async def destination(sql: Sql, org: str, name: str) -> str | None:
    """Return a connection's `destination`, or None if there is no such connection."""
    query = "SELECT destination FROM connections WHERE org = %(org)s AND name = %(name)s"
    row = await sql.one(query, org=org, name=name)
    return row["destination"] if row else None


async def delete(tx: Transaction, org: str, name: str, *, by: str) -> None:
    """Delete a connection and audit that, or raise NotFoundError."""
    query = "DELETE FROM connections WHERE org = %(org)s AND name = %(name)s RETURNING 1"
    if not await tx.one(query, org=org, name=name):
        raise _not_found(name)
    await audit.record(tx, org, by, "connection.deleted", name)


async def summary(sql: Sql, org: str, name: str) -> ConnectionSummary:
    """Return a connection without its header values, or raise NotFoundError."""
    query = "SELECT * FROM connections WHERE org = %(org)s AND name = %(name)s"
    if row := await sql.one(query, org=org, name=name):
        return ConnectionSummary(**row)
    raise _not_found(name)


async def summaries(sql: Sql, org: str, *, after: str, limit: int) -> list[ConnectionSummary]:
    """Return a page of the organisation's connections by name, without their header values."""
    rows = await sql.all(
        """SELECT * FROM connections WHERE org = %(org)s AND name > %(after)s
        ORDER BY name LIMIT %(limit)s""",
        org=org,
        after=after,
        limit=limit,
    )
    return [ConnectionSummary(**row) for row in rows]


async def kinds(sql: Sql, org: str) -> dict[str, Kind]:
    """Return the kind of each of the organisation's connections, by name."""
    rows = await sql.all("SELECT name, kind FROM connections WHERE org = %(org)s", org=org)
    return {row["name"]: row["kind"] for row in rows}


async def urls(sql: Sql, org: str) -> dict[str, str]:
    """Return the URL of each of the organisation's connections, by name."""
    rows = await sql.all("SELECT name, url FROM connections WHERE org = %(org)s", org=org)
    return {row["name"]: row["url"] for row in rows}


async def of_every_org(sql: Sql) -> list[tuple[str, str, Kind]]:
    """Return the organisation, name and kind of every connection in the database."""
    rows = await sql.all("SELECT org, name, kind FROM connections ORDER BY org, name")
    return [(row["org"], row["name"], row["kind"]) for row in rows]


async def saved_secrets(sql: Sql, vault: Vault, org: str, name: str) -> SavedSecrets | None:
    """Return the secrets that an admin saved under this name, if any. The server's own stay here.

    Raise SetupError if no key decrypts them.
    """
    row = await sql.one(
        """SELECT url, version, sealed FROM connections
        WHERE org = %(org)s AND name = %(name)s AND updated_by IS NOT NULL""",
        org=org,
        name=name,
    )
    if row is None:
        return None
    secrets = orjson.loads(vault.open(row["sealed"], _vault_label(org, name)))
    return SavedSecrets(row["url"], row["version"], secrets["headers"], secrets.get("oauth2"))


async def unseal(
    sql: Sql,
    vault: Vault,
    org: str,
    name: str,
    kind: Kind,
    sign_token: Callable[[str], Awaitable[str]] | None = None,
) -> Connection:
    """Return a connection of this kind with its headers decrypted, or raise NotFoundError.

    If the connection has an audience, `sign_token` makes the calling user's token for it. Nodes
    call `RunContext.connection`, which passes that function.
    """
    query = "SELECT * FROM connections WHERE org = %(org)s AND name = %(name)s"
    row = await sql.one(query, org=org, name=name)
    if row is None:
        raise _not_found(name)
    if row["kind"] != kind:
        raise NotFoundError(f"The connection {name!r} is of kind {row['kind']}, not {kind}.")
    secrets = orjson.loads(vault.open(row["sealed"], _vault_label(org, name)))
    if row["audience"]:
        if sign_token is None:
            raise NotFoundError(f"The connection {name!r} acts as a user, and here there is none.")
        secrets["headers"]["Authorization"] = f"Bearer {await sign_token(row['audience'])}"
    return Connection(
        name,
        row["url"],
        secrets["headers"],
        trusted=row["updated_by"] is None,
        provider=row["provider"],
        oauth2=ClientCredentials(**secrets["oauth2"]) if "oauth2" in secrets else None,
        destination=row["destination"],
    )
