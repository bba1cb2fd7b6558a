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


def _refuse_a_key(scope: Scope, to: str) -> None:
    """Otherwise whoever finds a key could keep its access after it is revoked."""
    if scope["auth"] == "key":
        raise ForbiddenError(f"An API key cannot {to}. Use a token.")


@get("/me")
async def me(caller: TheCaller) -> User:
    return User.of(caller)


@post("/keys")
async def create_key(
    data: JSONBody[KeySpec], caller: TheCaller, core: TheCore, scope: Scope
) -> NewKey:
    """The key acts as you, with the roles that you give it. Only this answer shows it."""
    _refuse_a_key(scope, "make keys")
    return await core.db.transact(lambda tx: api_keys.create(tx, caller, data))


@get("/keys")
async def list_keys(
    caller: TheCaller, core: TheCore, after: FromQuery[UUID | None] = None, limit: Limit = 100
) -> Page[ApiKey]:
    found = await api_keys.search(core.db, caller, after=after, limit=limit + 1)
    return page(found, limit, lambda key: key.id)


@delete("/keys/{key_id:uuid}")
async def revoke_key(key_id: FromPath[UUID], caller: TheCaller, core: TheCore) -> None:
    await core.db.transact(lambda tx: api_keys.revoke(tx, caller, key_id))


@get("/identities")
async def list_identities(
    caller: TheCaller, core: TheCore, after: FromQuery[UUID | None] = None, limit: Limit = 100
) -> Page[Identity]:
    found = await identities.search(core.db, caller, after=after, limit=limit + 1)
    return page(found, limit, lambda identity: identity.id)


@post("/identities")
async def link_identity(
    data: JSONBody[LoginCode], caller: TheCaller, core: TheCore, scope: Scope
) -> Identity:
    """From now on, the account whose login gave this code signs in as you."""
    _refuse_a_key(scope, "link accounts")
    identity_id = UUID(core.logins.redeem(data.code, data.verifier).identity_id)
    return await core.db.transact(lambda tx: identities.link(tx, caller, identity_id))


@delete("/identities/{identity_id:uuid}")
async def unlink_identity(
    identity_id: FromPath[UUID], caller: TheCaller, core: TheCore, scope: Scope
) -> None:
    """Make the account a user of its own again, and forget its provider's tokens."""
    _refuse_a_key(scope, "unlink accounts")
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
