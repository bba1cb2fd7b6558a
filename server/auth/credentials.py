"""Who a credential stands for: a token of ours, an API key, or a provider's token."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, NamedTuple

import jwt

from interlock.server.auth.oidc import Provider
from interlock.server.auth.tokens import Tokens, invalid_token
from interlock.state.base.caller import Caller
from interlock.state.db.pool import Database
from interlock.state.stores.access import api_keys, identities

_RECHECK_SECONDS = 10


class Identified(NamedTuple):
    """A caller, and the kind of credential by which they were recognised."""

    caller: Caller
    kind: Literal["token", "key", "provider", "auth_handler"]


class Credentials:
    """Identifies credentials of every kind, and notices when one has ended."""

    def __init__(self, tokens: Tokens, providers: Mapping[str, Provider], db: Database) -> None:
        self._tokens = tokens
        self._providers = [provider for provider in providers.values() if provider.spec.audience]
        self._db = db

    async def identify(self, credential: str) -> Identified:
        """Return who a credential stands for, or raise `UnauthenticatedError`."""
        if credential.startswith(api_keys.PREFIX):
            return Identified(await api_keys.authenticate(self._db, credential), "key")
        if provider := self._issuing_provider(credential):
            claims = await provider.verify(credential, provider.spec.audience or "")
            account = provider.spec.account(provider.name, claims)
            identity = await identities.recognise(self._db, account)
            return Identified(identity.caller, "provider")
        return Identified(self._tokens.verify(credential), "token")

    def validity_check(self, credential: str) -> Callable[[], Awaitable[float]]:
        """Return a check that raises once an identified credential has expired or been revoked.

        It is for a long connection, and returns the seconds until it is worth calling again.
        """
        is_key = credential.startswith(api_keys.PREFIX)
        claims = {} if is_key else jwt.decode(credential, options={"verify_signature": False})
        expires_at = float(claims.get("exp", "inf"))
        checked_at = time.time()

        async def check() -> float:
            nonlocal checked_at
            now = time.time()
            if now >= expires_at:
                raise invalid_token("it has expired")
            if now >= checked_at + _RECHECK_SECONDS:
                checked_at = now
                await self.identify(credential)
            return min(expires_at, checked_at + _RECHECK_SECONDS) - now

        return check

    async def raise_when_invalid(self, credential: str) -> None:
        """Wait until the credential expires or is revoked, and then raise."""
        check = self.validity_check(credential)
        while True:
            seconds = await check()
            await asyncio.sleep(seconds)

    def _issuing_provider(self, token: str) -> Provider | None:
        """Return the trusted provider that the token names as its issuer, if there is one.

        The unverified claim only picks whose keys must have signed the token.
        """
        if not self._providers:
            return None
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
        except (jwt.InvalidTokenError, UnicodeError) as error:
            raise invalid_token(str(error)) from None
        for provider in self._providers:
            if provider.spec.issuer == issuer:
                return provider
        return None
