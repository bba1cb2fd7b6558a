"""Who the caller is, their API keys, and their accounts at providers. Admins see everyone's."""

from uuid import UUID

from litestar import Router, delete, get, post
from litestar.datastructures import CacheControlHeader
from litestar.params import FromPath, FromQuery, JSONBody
from litestar.types import Scope

from interlock.server.api.login import LoginCode, User
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Limit, Page, page
from interlock.state.base.errors import ForbiddenError
from interlock.state.stores.access import api_keys, identities
from interlock.state.stores.access.api_keys import ApiKey, KeySpec, NewKey
from interlock.state.stores.access.identities import Identity


def _forbid_api_key(scope: Scope, operation: str) -> None:
    """Raise ForbiddenError if the request was authenticated with an API key.

    Otherwise whoever finds a key could keep its access after it is revoked. `operation` goes into
    the error, as in "make keys".
    """
    if scope["auth"] == "key":
        raise ForbiddenError(f"An API key cannot {operation}. Use a token.")


@get("/me")
async def me(caller: TheCaller) -> User:
    """Get the user, organisation and roles that your credential stands for."""
    return User.of(caller)


@post("/keys")
async def create_key(
    data: JSONBody[KeySpec], caller: TheCaller, core: TheCore, scope: Scope
) -> NewKey:
    """Create an API key that acts as you, with the roles that you give it.

    Only this response shows the key. An API key cannot do this; use a token.
    """
    _forbid_api_key(scope, "make keys")
    return await core.db.transact(lambda tx: api_keys.create(tx, caller, data))


@get("/keys")
async def list_keys(
    caller: TheCaller, core: TheCore, after: FromQuery[UUID | None] = None, limit: Limit = 100
) -> Page[ApiKey]:
    """List your API keys, oldest first. An admin sees the organisation's."""
    found = await api_keys.search(core.db, caller, after=after, limit=limit + 1)
    return page(found, limit, lambda key: key.id)


@delete("/keys/{key_id:uuid}")
async def revoke_key(key_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> None:
    """Revoke one of your API keys. An admin may revoke any in the organisation."""
    await core.db.transact(lambda tx: api_keys.revoke(tx, caller, key_id))


@get("/identities")
async def list_identities(
    caller: TheCaller, core: TheCore, after: FromQuery[UUID | None] = None, limit: Limit = 100
) -> Page[Identity]:
    """List your accounts at identity providers. An admin sees the organisation's."""
    found = await identities.search(core.db, caller, after=after, limit=limit + 1)
    return page(found, limit, lambda identity: identity.id)


@post("/identities")
async def link_identity(
    data: JSONBody[LoginCode], caller: TheCaller, core: TheCore, scope: Scope
) -> Identity:
    """Link the account whose login gave this code, so that it signs in as you.

    An API key cannot do this; use a token.
    """
    _forbid_api_key(scope, "link accounts")
    identity_id = UUID(core.logins.redeem(data.code, data.verifier).identity_id)
    return await core.db.transact(lambda tx: identities.link(tx, caller, identity_id))


@delete("/identities/{identity_id:uuid}")
async def unlink_identity(
    identity_id: FromPath[UUID], caller: TheCaller, core: TheCore, scope: Scope
) -> None:
    """Unlink an account: make it a user of its own again, and forget its provider's tokens.

    An API key cannot do this; use a token.
    """
    _forbid_api_key(scope, "unlink accounts")
    await core.db.transact(lambda tx: identities.unlink(tx, caller, identity_id))


router = Router(
    "/api",
    route_handlers=[
        me,
        create_key,
        list_keys,
        revoke_key,
        list_identities,
        link_identity,
        unlink_identity,
    ],
    cache_control=CacheControlHeader(no_store=True),
    tags=["identity"],
)
