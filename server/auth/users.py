"""The caller, in the form that code written for LangGraph's server expects."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from pydantic import BaseModel

from interlock.server.auth.providers import HANDLER_USER_PREFIX
from interlock.server.auth.tokens import is_name
from interlock.state.base.caller import Caller
from interlock.state.base.errors import SetupError, UnauthenticatedError
from interlock.state.base.json_data import dumps
from interlock.state.base.secrets import Vault

_DEFAULT_ORG = "demo"
_PROPERTIES = (
    "identity", "display_name", "permissions", "is_authenticated", "interlock_org",
    "interlock_roles",
)  # fmt: skip


class AuthUser:
    """Its fields read both as keys and as attributes.

    It is no Mapping, so that a stream that quotes the config shows its repr and not its fields.
    """

    identity: str
    display_name: str
    permissions: list[str]
    is_authenticated: bool

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = {"display_name": fields["identity"], "is_authenticated": True, **fields}
        self._fields.setdefault("permissions", [])
        for name in _PROPERTIES[:4]:  # a runtime-checked protocol does not ask __getattr__
            setattr(self, name, self._fields[name])

    def __getattr__(self, name: str) -> Any:
        if name in {"get", "keys", "values", "items"}:
            return getattr(self._fields, name)
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(name)
        return self._fields[name]

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __repr__(self) -> str:
        return f"AuthUser({self.identity!r})"


def _place(org: str, user: str) -> str:
    return f"the profile of {org}/{user}"


def user_of(vault: Vault, caller: Caller) -> AuthUser:
    if caller.profile:
        return AuthUser(orjson.loads(vault.open(caller.profile, _place(caller.org, caller.id))))
    return AuthUser({"identity": caller.id, "org": caller.org, "permissions": list(caller.roles)})


def user_config(vault: Vault, caller: Caller) -> dict[str, Any]:
    """For a graph's `configurable`."""
    user = user_of(vault, caller)
    return {
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": user.permissions,
    }


def caller_of(vault: Vault, user: Any) -> Caller:
    """From what `@auth.authenticate` returned, which often holds the user's own credentials.

    A project's `permissions` were not written with Interlock's roles in mind, so they grant none.
    """
    fields = _fields(user)
    identity, roles = fields.get("identity"), fields.get("interlock_roles", [])
    org, name = fields.get("interlock_org", _DEFAULT_ORG), f"{HANDLER_USER_PREFIX}:{identity}"
    if not identity or not fields.get("is_authenticated", True):
        raise UnauthenticatedError("The project's authenticate handler recognised no user.")
    if not (isinstance(roles, list | tuple) and all(map(is_name, (identity, name, org, *roles)))):
        raise SetupError(
            "The authenticate handler must give names as identity and interlock_org, and a list "
            "of names as interlock_roles."
        )
    return Caller(name, org, tuple(roles), vault.seal(dumps(fields), _place(org, name)))


def _fields(user: Any) -> dict[str, Any]:
    if isinstance(user, str):
        return {"identity": user}
    if isinstance(user, Mapping):
        return dict(user)
    own = dict(user) if isinstance(user, BaseModel) else getattr(user, "__dict__", {})
    names = (name for name in (*own, *_PROPERTIES) if not name.startswith("_"))
    return {name: getattr(user, name) for name in names if hasattr(user, name)}
