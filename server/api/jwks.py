"""The public keys with which other services verify the tokens that Interlock sends them."""

from typing import Any

from litestar import get
from litestar.datastructures import CacheControlHeader

from interlock.server.web.dependencies import TheCore
from interlock.server.web.middleware.authentication import PUBLIC


@get(
    "/.well-known/jwks.json",
    opt=PUBLIC,
    security=[{}],
    tags=["identity"],
    cache_control=CacheControlHeader(max_age=60),
)
async def jwks(core: TheCore) -> dict[str, list[dict[str, Any]]]:
    """Get the public keys that verify the tokens which Interlock sends to other services."""
    return {"keys": await core.clients.signing_keys.public_keys()}
