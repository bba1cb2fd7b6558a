"""Talking to one OpenID Connect provider: discovery, its keys, and the exchange of a code."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

import httpx2
import jwt
import orjson
from pydantic import AfterValidator, BaseModel

from interlock.nodes.clients.outbound import Outbound
from interlock.server.auth.providers import ProviderSpec, check_secure
from interlock.server.auth.tokens import invalid_token
from interlock.state.base.errors import NotSentError, UnauthenticatedError, UnavailableError

log = logging.getLogger(__name__)

# No HMAC: its secret would be the provider's public key.
_ALGORITHMS = (
    "EdDSA",
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
)
_FRESH_SECONDS = 600
_USABLE_SECONDS = 6 * 3600
_CLOCK_SKEW_SECONDS = 30
_TIMEOUT_SECONDS = 10
_MAX_BYTES = 1_000_000
_REQUEST_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, NotSentError, TimeoutError, ValueError)

Endpoint = Annotated[str, AfterValidator(check_secure)]


class Discovery(BaseModel):
    """The fields of a provider's `openid-configuration` that are used here."""

    issuer: str
    jwks_uri: Endpoint
    authorization_endpoint: Endpoint | None = None
    token_endpoint: Endpoint | None = None
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


class _KeySet(BaseModel):
    """A provider's public keys, as a JSON Web Key Set."""

    keys: list[dict[str, Any]]


class Provider:
    """The client of one provider. It caches that provider's endpoints and keys."""

    def __init__(self, name: str, spec: ProviderSpec, outbound: Outbound) -> None:
        self.name = name
        self.spec = spec
        self._outbound = outbound
        self._discovery: Discovery | None = None
        self._keys: list[dict[str, Any]] = []
        self._fetched_at = -math.inf
        self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def discovery(self) -> Discovery:
        """Return the provider's endpoints, fetching them and its keys if they are stale.

        An outage of the provider signs nobody out for some hours: the last answer serves.
        """
        age = time.monotonic() - self._fetched_at
        # While another request fetches, this one does not wait if the last answer is usable.
        max_age = _USABLE_SECONDS if self._fetching.locked() else _FRESH_SECONDS
        if age > max_age:
            await self._refetch()
        if self._discovery is None or time.monotonic() - self._fetched_at > _USABLE_SECONDS:
            raise self._unavailable()
        return self._discovery

    async def verify(self, token: str, audience: str) -> dict[str, Any]:
        """Return the claims of a token that this provider has signed for `audience`, or raise."""
        await self.discovery()
        try:
            claims = self._decode(token, audience)
            if claims is None:
                await self._refetch()  # the provider may have a new key
                claims = self._decode(token, audience)
        except jwt.InvalidTokenError as error:
            raise invalid_token(str(error)) from None
        if claims is None:
            raise invalid_token(f"no key of {self.name} has signed it")
        return claims

    async def redeem(self, code: str, verifier: str, redirect_uri: str) -> dict[str, Any]:
        """Exchange an authorization code for the provider's tokens, with an ID token among them."""
        discovery = await self.discovery()
        client_id = self.spec.client_id or ""
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": redirect_uri,
        }
        secret = self.spec.client_secret
        auth = None
        if secret and "client_secret_basic" in discovery.token_endpoint_auth_methods_supported:
            auth = quote(client_id, safe=""), quote(secret, safe="")
        else:
            form["client_id"] = client_id
            if secret:
                form["client_secret"] = secret
        try:
            tokens = await self._request_json(
                "POST", discovery.token_endpoint or "", data=form, auth=auth
            )
        except _REQUEST_ERRORS as error:
            log.warning("The provider %s gave no tokens: %r", self.name, error)
            raise self._unavailable() from None
        if not isinstance(tokens.get("id_token"), str):
            cause = str(tokens.get("error", "no ID token"))[:100]
            raise UnauthenticatedError(f"{self.name} refused the login ({cause}). Start again.")
        return tokens

    def _decode(self, token: str, audience: str) -> dict[str, Any] | None:
        """Return a token's verified claims, or None if no cached key has signed it."""
        for key in self._candidate_keys(jwt.get_unverified_header(token)):
            with suppress(jwt.InvalidSignatureError):
                return jwt.decode(
                    token,
                    key,
                    algorithms=_ALGORITHMS,
                    audience=audience,
                    issuer=self.spec.issuer,
                    leeway=_CLOCK_SKEW_SECONDS,
                    options={"require": ["exp", "sub"]},
                )
        return None

    def _candidate_keys(self, header: dict[str, Any]) -> Iterator[jwt.PyJWK]:
        """Yield the cached signing keys that fit the algorithm and key id in a token's header."""
        algorithm = header.get("alg")
        if algorithm not in _ALGORITHMS:
            raise jwt.InvalidAlgorithmError("it is not signed with a public-key algorithm")
        for jwk in self._keys:
            fits = jwk.get("alg", algorithm) == algorithm and jwk.get("use", "sig") == "sig"
            if fits and header.get("kid") in (None, jwk.get("kid")):
                with suppress(jwt.PyJWTError, ValueError, TypeError):  # a key of another kind
                    yield jwt.PyJWK(jwk, algorithm)

    async def _refetch(self) -> None:
        """Fetch the provider's endpoints and keys. A failure is logged, and the old ones stay.

        It tries at most once in `refetch_seconds`, since anyone can send a token with an unknown
        key.
        """
        async with self._fetching:
            if time.monotonic() - self._tried_at < self.spec.refetch_seconds:
                return
            try:
                url = f"{self.spec.issuer.rstrip('/')}/.well-known/openid-configuration"
                discovery = Discovery.model_validate(await self._request_json("GET", url))
                if discovery.issuer != self.spec.issuer:
                    raise ValueError(f"it calls its issuer {discovery.issuer!r}")
                key_set = await self._request_json("GET", discovery.jwks_uri)
                self._keys = _KeySet.model_validate(key_set).keys
                self._discovery = discovery
                self._fetched_at = time.monotonic()
            except _REQUEST_ERRORS as error:
                log.warning("Cannot get the keys of the provider %s: %r", self.name, error)
            self._tried_at = time.monotonic()

    async def _request_json(self, method: str, url: str, **options: Any) -> dict[str, Any]:
        """Return the JSON object that the provider answers, within a limit of time and size."""
        client = self._outbound.client(trusted=True)
        body = bytearray()
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            client.stream(method, url, timeout=_TIMEOUT_SECONDS, **options) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES:
                    raise ValueError(f"{url} answered with more than {_MAX_BYTES} bytes")
        # A token endpoint explains a refusal in JSON.
        if response.is_success or (method == "POST" and response.is_client_error):
            if isinstance(answer := orjson.loads(body), dict):
                return answer
        raise ValueError(f"{url} answered {response.status_code}, not with a JSON object")

    def _unavailable(self) -> UnavailableError:
        """Return the error for a provider that is out of reach or answers nonsense."""
        return UnavailableError(
            f"The provider {self.name} gives no usable answer. The server's log has the cause."
        )
