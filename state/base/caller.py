"""The user behind a request, and what their roles allow."""

import base64
from dataclasses import dataclass, field
from typing import Any, Self

from interlock.state.base.errors import ForbiddenError

GLOBAL = "global"
"""The organisation whose agents every other organisation can see."""


@dataclass(frozen=True, slots=True)
class Caller:
    """A user whose token the server has verified."""

    id: str
    org: str
    roles: tuple[str, ...] = ()
    profile: bytes | None = field(default=None, repr=False, compare=False)
    """What a user's own `@auth.authenticate` handler returned for them, encrypted."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        """Return the caller that a row holds as JSON."""
        profile = base64.b64decode(stored["profile"]) if stored.get("profile") else None
        return cls(stored["id"], stored["org"], tuple(stored["roles"]), profile)

    @property
    def is_admin(self) -> bool:
        return "admin" in self.roles

    @property
    def is_builder(self) -> bool:
        """Whether they may create and change agents.

        Every organisation sees what is in `global`, so only admins build there.
        """
        return self.is_admin or ("builder" in self.roles and self.org != GLOBAL)

    def require_admin(self, to: str) -> None:
        """Raise ForbiddenError unless they are an admin. `to` names the deed, as in "list keys"."""
        if not self.is_admin:
            raise ForbiddenError(f"You need the role admin to {to}.")

    def require_builder(self, to: str) -> None:
        """Raise ForbiddenError unless they may build. `to` names the deed, as in "save agents"."""
        if not self.is_builder:
            roles = "admin" if self.org == GLOBAL else "builder or admin"
            raise ForbiddenError(f"You need the role {roles} to {to}.")
