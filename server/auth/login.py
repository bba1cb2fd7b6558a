"""The authorization-code login. It ends in a verified account; what that gets is the route's job.

A login in progress lives in an encrypted cookie, so any server can finish it, and someone who is
not signed in can make the database store nothing.
"""

import base64
import secrets
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import httpx2
import orjson

from interlock.server.auth.oidc import Provider
from interlock.server.auth.pkce import challenge_of, new_verifier
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError, SetupError, UnauthenticatedError
from interlock.state.base.secrets import Vault
from interlock.state.db.pool import Database
from interlock.state.stores.access import identities

LOGIN_SECONDS = 600
_CODE_SECONDS = 60


@dataclass(frozen=True)
class StartedLogin:
    url: str
    state: str
    ticket: str
    """For a cookie, which ties the login to the browser that started it."""


@dataclass(frozen=True)
class SignedIn:
    caller: Caller
    identity_id: str
    seconds: int
    """How long the operator lets this provider's logins last."""
    then: dict[str, Any]
    """What was given to `start`."""


class Logins:
    def __init__(self, providers: Mapping[str, Provider], db: Database, vault: Vault) -> None:
        self.providers = {name: each for name, each in providers.items() if each.spec.client_id}
        self._db = db
        self._vault = vault

    async def start(self, name: str, redirect_uri: str, then: dict[str, Any]) -> StartedLogin:
        provider = self._provider(name)
        endpoint = (await provider.discovery()).authorization_endpoint
        if endpoint is None:
            raise NotFoundError(f"The provider {name} offers no login.")
        state, nonce, verifier = secrets.token_hex(16), secrets.token_hex(16), new_verifier()
        query = {
            "response_type": "code",
            "client_id": provider.spec.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(provider.spec.scopes),
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge_of(verifier),
            "code_challenge_method": "S256",
        }
        kept = {"nonce": nonce, "verifier": verifier, "redirect_uri": redirect_uri, "then": then}
        ticket = self._wrap(kept, f"login {name} {state}", LOGIN_SECONDS)
        return StartedLogin(str(httpx2.URL(endpoint).copy_merge_params(query)), state, ticket)

    async def finish(self, name: str, answer: Mapping[str, str], ticket: str) -> SignedIn:
        """`answer` is the query with which the provider sent the browser back."""
        provider = self._provider(name)
        spec = provider.spec
        kept = self._unwrap(ticket, f"login {name} {answer.get('state')}")
        if answer.get("iss", spec.issuer) != spec.issuer:
            raise _failed("another provider answered it")
        if "code" not in answer:
            raise _failed(f"{name} answered {answer.get('error', 'with no code')[:100]}")
        tokens = await provider.redeem(answer["code"], kept["verifier"], kept["redirect_uri"])
        claims = await provider.verify(tokens["id_token"], spec.client_id or "")
        if claims.get("nonce") != kept["nonce"]:
            raise _failed("the ID token has the nonce of another login")
        if claims.get("azp", spec.client_id) != spec.client_id:
            raise _failed("the ID token was made for another client")
        account = spec.account(name, claims)
        identity = await self._db.transact(
            lambda tx: identities.sign_in(tx, self._vault, account, tokens)
        )
        return SignedIn(identity.caller, str(identity.id), spec.token_seconds, kept["then"])

    def code_for(self, signed_in: SignedIn, challenge: str) -> str:
        """Carries a finished login through the browser to the program that made `challenge`."""
        return self._wrap(asdict(signed_in), f"code {challenge}", _CODE_SECONDS)

    def redeem(self, code: str, verifier: str) -> SignedIn:
        kept = self._unwrap(code, f"code {challenge_of(verifier)}")
        return SignedIn(**kept | {"caller": Caller.of(kept["caller"])})

    def _provider(self, name: str) -> Provider:
        if name not in self.providers:
            raise NotFoundError(f"There is no provider {name!r}. GET /auth/providers lists them.")
        return self.providers[name]

    def _wrap(self, value: dict[str, Any], place: str, seconds: int) -> str:
        sealed = self._vault.seal(orjson.dumps([time.time() + seconds, value]), place)
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def _unwrap(self, text: str, place: str) -> Any:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            expires, value = orjson.loads(self._vault.open(sealed, place))
        except (SetupError, ValueError):
            raise _failed("it is over, or was started somewhere else") from None
        if expires < time.time():
            raise _failed("it took too long")
        return value


def _failed(cause: str) -> UnauthenticatedError:
    return UnauthenticatedError(f"The login failed: {cause}. Start again.")
