"""JWTs signed with the installation's secret key."""

import time
from functools import lru_cache
from typing import Any

import jwt

from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError, UnauthenticatedError
from interlock.state.base.json_data import UNSTORABLE

AUDIENCE = "interlock"
DEFAULT_SECONDS = 30 * 24 * 3600
_ALGORITHM = "HS256"
_MAX_NAME = 200
_REMEMBERED = 1024


def is_name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_NAME and not UNSTORABLE.search(value)


class Tokens:
    def __init__(self, key: str, *old_keys: str) -> None:
        self._key = key
        self._old_keys = old_keys
        # The keys never change, so all that can become untrue of a token is its time.
        self._known = lru_cache(_REMEMBERED)(self._check)

    def issue(self, caller: Caller, seconds: int = DEFAULT_SECONDS) -> str:
        if not all(map(is_name, (caller.id, caller.org, *caller.roles))):
            raise InvalidError("", f"A user, organisation or role has 1 to {_MAX_NAME} characters.")
        claims = {"sub": caller.id, "org": caller.org, "roles": list(caller.roles), "aud": AUDIENCE}
        return jwt.encode(claims | {"exp": int(time.time()) + seconds}, self._key, _ALGORITHM)

    def verify(self, token: str) -> Caller:
        caller, expires_at = self._known(token)
        if time.time() >= expires_at:
            raise invalid_token("it has expired")
        return caller

    def _check(self, token: str) -> tuple[Caller, int]:
        try:
            claims = _decode(token, self._key, *self._old_keys)
        except (jwt.InvalidTokenError, UnicodeError) as error:
            raise invalid_token(str(error)) from None
        audience, roles = claims.get("aud", AUDIENCE), claims.get("roles", [])
        if AUDIENCE not in (audience if isinstance(audience, list) else [audience]):
            raise invalid_token("it is meant for another audience")
        if not (
            isinstance(roles, list) and all(map(is_name, (claims["sub"], claims["org"], *roles)))
        ):
            raise invalid_token("sub and org must be names, and roles a list of names")
        return Caller(claims["sub"], claims["org"], tuple(roles)), int(claims["exp"])


def _decode(token: str, key: str, *other_keys: str) -> dict[str, Any]:
    try:
        return jwt.decode(
            token,
            key,
            algorithms=[_ALGORITHM],
            options={"require": ["exp", "sub", "org"], "verify_aud": False},
        )
    except jwt.InvalidSignatureError:
        if other_keys:
            return _decode(token, *other_keys)
        raise


def invalid_token(cause: str) -> UnauthenticatedError:
    return UnauthenticatedError(f"The token is not valid: {cause}. `interlock token` prints one.")
