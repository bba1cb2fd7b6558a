"""The sign-on providers that the operator trusts, and what each one may assert."""

import logging
import os
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from interlock.server.auth.tokens import is_name
from interlock.state.base.conditions import UndecidedError, check_condition, judge
from interlock.state.base.documents import read_document
from interlock.state.base.errors import InvalidError, SetupError, UnauthenticatedError
from interlock.state.base.json_data import Strict
from interlock.state.base.templates import check_expression, evaluate
from interlock.state.specs.agents import check_slug
from interlock.state.stores.access.connections import check_url
from interlock.state.stores.access.identities import Account

log = logging.getLogger(__name__)

# Users of a project's own `@auth.authenticate` take this where others take a provider's name.
HANDLER_USER_PREFIX = "auth"


def check_secure(url: str) -> str:
    """Whoever can alter a provider's keys on their way here can sign in as anyone."""
    parts = urlsplit(check_url(url))
    try:
        local = parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        local = False
    if parts.scheme != "https" and not local:
        raise ValueError("must be an https:// URL, unless it is on this machine")
    return url


def _expression(text: str) -> str:
    check_expression(text)
    return text


def _condition(text: str) -> str:
    check_condition(text)
    return text


Expression = Annotated[str, AfterValidator(_expression)]
Condition = Annotated[str, AfterValidator(_condition)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class ProviderSpec(Strict):
    issuer: Annotated[str, AfterValidator(check_secure)]
    client_id: str | None = None
    client_secret_env: str | None = None
    scopes: list[str] = ["openid", "email", "profile"]
    token_seconds: int = Field(default=8 * 3600, ge=1)
    audience: str | None = None
    org: Name | None = None
    org_claim: Expression | None = None
    orgs: dict[str, Name] = {}
    roles_claim: Expression = "groups"
    roles: dict[str, list[Name]] = {}
    default_roles: list[Name] = []
    require: Condition | None = None
    refetch_seconds: float = Field(default=10, gt=0, le=300)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.client_id or self.audience):
            raise ValueError("give client_id for logins, audience for its own tokens, or both")
        if bool(self.org_claim) != bool(self.orgs) or bool(self.org) == bool(self.orgs):
            raise ValueError("give either org, or org_claim and orgs")
        if self.client_secret_env and not self.client_secret:
            raise ValueError(f"client_secret_env: {self.client_secret_env} is not set")
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        return self

    @property
    def client_secret(self) -> str | None:
        return os.environ.get(self.client_secret_env) if self.client_secret_env else None

    def account(self, provider: str, claims: Mapping[str, Any]) -> Account:
        """Claims only pick among the organisations and roles that the operator has listed."""
        if self.require and not _meets(self.require, claims, provider):
            raise UnauthenticatedError(f"This account does not meet what {provider} requires.")
        org = self.org
        if self.org_claim:
            granted = {self.orgs.get(each) for each in _values(self.org_claim, claims)} - {None}
            org = granted.pop() if len(granted) == 1 else None
        if org is None:
            raise UnauthenticatedError(
                f"The claim {self.org_claim} must name exactly one organisation that the "
                f"operator has granted to {provider}."
            )
        groups = _values(self.roles_claim, claims)
        roles = {role for group in groups for role in self.roles.get(group, ())}
        email, name = (
            claims[key] if is_name(claims.get(key)) else None for key in ("email", "name")
        )
        account = Account(
            provider, claims["sub"], org, tuple(sorted({*roles, *self.default_roles})), email, name
        )
        if not (account.subject and is_name(account.own_user_id)):
            raise UnauthenticatedError("The claim sub is empty, too long or not text.")
        return account


def _meets(condition: str, claims: Mapping[str, Any], provider: str) -> bool:
    """Whether the condition can be judged, and gives `true` itself: a text or a list is no yes."""
    try:
        return judge(condition, claims) and _claimed(condition, claims) is True
    except UndecidedError as error:
        log.warning("Refused an account of %s: `require` cannot be judged, as %s.", provider, error)
        return False


def _claimed(expression: str, claims: Mapping[str, Any]) -> Any:
    try:
        return evaluate(expression, claims)
    except InvalidError:  # such as a function of a claim that this account lacks
        return None


def _values(expression: str, claims: Mapping[str, Any]) -> list[str]:
    found = _claimed(expression, claims)
    listed = found if isinstance(found, list) else [found]
    return [each for each in listed if isinstance(each, str)]


def read_providers(path: Path | None) -> dict[str, ProviderSpec]:
    if path is None:
        return {}
    try:
        data = read_document(path).data
    except InvalidError as error:
        raise SetupError(f"INTERLOCK_SSO_FILE: {error}") from None
    if not isinstance(data, dict):
        raise SetupError(f"{path} must map each provider's name to its settings.")
    specs: dict[str, ProviderSpec] = {}
    for name, given in data.items():
        try:
            spec = ProviderSpec.parse(given)
            if check_slug(str(name), "name") == HANDLER_USER_PREFIX:
                raise InvalidError("name", "is reserved; pick another")
            if any(spec.issuer == other.issuer for other in specs.values()):
                raise InvalidError("issuer", "is another provider's too; list it once")
        except InvalidError as error:
            raise SetupError(f"{path}: {name}: {error}") from None
        specs[str(name)] = spec
    return specs
