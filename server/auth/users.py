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
_LANGGRAPH_FIELDS = ("identity", "display_name", "permissions", "is_authenticated")
_KNOWN_FIELDS = (*_LANGGRAPH_FIELDS, "interlock_org", "interlock_roles")


class AuthUser:
    """A user as graphs and auth handlers get it, whose fields read as keys and as attributes.

    It is no Mapping, so that a stream that quotes the config shows its repr and not its fields.
    """

    identity: str
    display_name: str
    permissions: list[str]
    is_authenticated: bool

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = {"display_name": fields["identity"], "is_authenticated": True, **fields}
        self._fields.setdefault("permissions", [])
        for name in _LANGGRAPH_FIELDS:  # a runtime-checked protocol does not ask __getattr__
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


def _profile_label(org: str, user: str) -> str:
    """Return the vault's label for a sealed profile, which ties that profile to its user."""
    return f"the profile of {org}/{user}"


def user_of(vault: Vault, caller: Caller) -> AuthUser:
    """Return the caller as an `AuthUser`, with any fields from the authenticate handler."""
    if caller.profile:
        profile = vault.open(caller.profile, _profile_label(caller.org, caller.id))
        return AuthUser(orjson.loads(profile))
    return AuthUser({"identity": caller.id, "org": caller.org, "permissions": list(caller.roles)})


def user_config(vault: Vault, caller: Caller) -> dict[str, Any]:
    """Return the keys of a graph's `configurable` that name its user."""
    user = user_of(vault, caller)
    return {
        "langgraph_auth_user": user,
        "langgraph_auth_user_id": user.identity,
        "langgraph_auth_permissions": user.permissions,
    }


def caller_of(vault: Vault, user: Any) -> Caller:
    """Return the caller for what `@auth.authenticate` returned, or raise if that is no user.

    The fields are sealed, because they often hold the user's own credentials. Their `permissions`
    were not written with Interlock's roles in mind, so they grant none.
    """
    fields = _fields_of(user)
    identity = fields.get("identity")
    user_id = f"{HANDLER_USER_PREFIX}:{identity}"
    org = fields.get("interlock_org", _DEFAULT_ORG)
    roles = fields.get("interlock_roles", [])
    if not identity or not fields.get("is_authenticated", True):
        raise UnauthenticatedError("The project's authenticate handler recognised no user.")
    if not (
        isinstance(roles, list | tuple) and all(map(is_name, (identity, user_id, org, *roles)))
    ):
        raise SetupError(
            "The authenticate handler must give names as identity and interlock_org, and a list "
            "of names as interlock_roles."
        )
    profile = vault.seal(dumps(fields), _profile_label(org, user_id))
    return Caller(user_id, org, tuple(roles), profile)


def _fields_of(user: Any) -> dict[str, Any]:
    """Return a handler's user as a dict, whether it is a name, a mapping, a model or an object."""
    if isinstance(user, str):
        return {"identity": user}
    if isinstance(user, Mapping):
        return dict(user)
    attributes = dict(user) if isinstance(user, BaseModel) else getattr(user, "__dict__", {})
    names = (name for name in (*attributes, *_KNOWN_FIELDS) if not name.startswith("_"))
    return {name: getattr(user, name) for name in names if hasattr(user, name)}
