"""Who a credential stands for: a token of ours, an API key, or a provider's token."""

from collections.abc import Mapping
from typing import Literal

import jwt

from interlock.server.auth.oidc import Provider
from interlock.server.auth.tokens import Tokens, refused
from interlock.state.caller import Caller
from interlock.state.db.pool import Database
from interlock.state.stores import api_keys, identities

Kind = Literal["token", "key", "provider"]


class Credentials:
    def __init__(self, tokens: Tokens, providers: Mapping[str, Provider], db: Database) -> None:
        self._tokens = tokens
        self._providers = [each for each in providers.values() if each.spec.audience]
        self._db = db

    async def identify(self, credential: str) -> tuple[Caller, Kind]:
        if credential.startswith(api_keys.PREFIX):
            return await api_keys.holder(self._db, credential), "key"
        if provider := self._issuer(credential):
            claims = await provider.verify(credential, provider.spec.audience or "")
            account = provider.spec.account(provider.name, claims)
            return (await identities.recognise(self._db, account)).caller, "provider"
        return self._tokens.verify(credential), "token"

    def _issuer(self, token: str) -> Provider | None:
        """The unverified claim only picks whose keys must have signed the token."""
        if not self._providers:
            return None
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
        except (jwt.InvalidTokenError, UnicodeError) as error:
            raise refused(str(error)) from None
        return next((each for each in self._providers if each.spec.issuer == issuer), None)
