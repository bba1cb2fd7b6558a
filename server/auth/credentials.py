"""Who a credential stands for: a token of ours, an API key, or a provider's token."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal

import jwt

from interlock.server.auth.oidc import Provider
from interlock.server.auth.tokens import Tokens, invalid_token
from interlock.state.base.caller import Caller
from interlock.state.db.pool import Database
from interlock.state.stores.access import api_keys, identities

Kind = Literal["token", "key", "provider"]
_RECHECK_SECONDS = 10


class Credentials:
    def __init__(self, tokens: Tokens, providers: Mapping[str, Provider], db: Database) -> None:
        self._tokens = tokens
        self._providers = [each for each in providers.values() if each.spec.audience]
        self._db = db

    async def identify(self, credential: str) -> tuple[Caller, Kind]:
        if credential.startswith(api_keys.PREFIX):
            return await api_keys.authenticate(self._db, credential), "key"
        if provider := self._issuer(credential):
            claims = await provider.verify(credential, provider.spec.audience or "")
            account = provider.spec.account(provider.name, claims)
            return (await identities.recognise(self._db, account)).caller, "provider"
        return self._tokens.verify(credential), "token"

    def validity_check(self, credential: str) -> Callable[[], Awaitable[float]]:
        """For a long connection: a check that raises once an identified credential has ended.

        It returns the seconds until it is worth calling again.
        """
        is_key = credential.startswith(api_keys.PREFIX)
        claims = {} if is_key else jwt.decode(credential, options={"verify_signature": False})
        expires_at, checked_at = float(claims.get("exp", "inf")), time.time()

        async def check() -> float:
            nonlocal checked_at
            if (now := time.time()) >= expires_at:
                raise invalid_token("it has expired")
            if now >= checked_at + _RECHECK_SECONDS:
                checked_at = now
                await self.identify(credential)
            return min(expires_at, checked_at + _RECHECK_SECONDS) - now

        return check

    async def raise_when_invalid(self, credential: str) -> None:
        """Raise when it expires or is revoked."""
        check = self.validity_check(credential)
        while True:
            seconds = await check()
            await asyncio.sleep(seconds)

    def _issuer(self, token: str) -> Provider | None:
        """The unverified claim only picks whose keys must have signed the token."""
        if not self._providers:
            return None
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
        except (jwt.InvalidTokenError, UnicodeError) as error:
            raise invalid_token(str(error)) from None
        return next((each for each in self._providers if each.spec.issuer == issuer), None)
