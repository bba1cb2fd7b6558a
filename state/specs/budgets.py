"""Budgets: what the model calls of one task may use."""

import math
from typing import Literal, NamedTuple, Self
from uuid import UUID

from pydantic import BaseModel, Field, model_validator

from interlock.state.base.json_data import Strict
from interlock.state.specs.policy import ApprovalPolicy

SMALLEST_CAP = 16
"""No reply is capped at fewer tokens, which the Responses API refuses."""


class Headroom(NamedTuple):
    """What budgets and spending limits leave for a call's reply. By default it has no end."""

    tokens: float = math.inf
    usd: float = math.inf

    @property
    def is_overdrawn(self) -> bool:
        return self.tokens < 0 or self.usd < 0

    def without(self, amount: "Headroom") -> "Headroom":
        """Return what is left after this amount."""
        return Headroom(self.tokens - amount.tokens, self.usd - amount.usd)

    def covers(self, tokens: float, usd_per_million: float) -> bool:
        """Return whether a reply can have this many tokens at this price."""
        return not self.is_overdrawn and self.in_tokens(usd_per_million) >= tokens

    def in_tokens(self, usd_per_million: float) -> float:
        """Return how many tokens a reply can have at this price."""
        paid_for = self.usd * 1e6 / usd_per_million if usd_per_million > 0 else math.inf
        return max(min(self.tokens, paid_for), 0)


class Budget(Strict):
    """A limit on the tokens or US dollars of model calls, and what happens when it is reached."""

    tokens: int | None = Field(default=None, ge=1, le=10**12)
    usd: float | None = Field(default=None, gt=0)
    on_exceeded: Literal["ask", "stop"] = "ask"
    approval: ApprovalPolicy = ApprovalPolicy()
    """Who may grant more."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        """Require a limit, and refuse an approval policy with `when` or `tools`."""
        if self.tokens is None and self.usd is None:
            raise ValueError("needs tokens, usd or both")
        if self.approval.when or self.approval.tools:
            raise ValueError("its approval takes no `when` or `tools`")
        return self

    def left_after(self, *, tokens: int, usd: float, grants: int = 1) -> Headroom:
        """Return what is left once this much is spent."""
        return Headroom(
            self.tokens * grants - tokens if self.tokens else math.inf,
            self.usd * grants - usd if self.usd else math.inf,
        )


class Allowance(BaseModel, frozen=True):
    """An agent's budget, as a run carries it."""

    agent: str
    budget: Budget
    covers: tuple[str, ...] | None = None
    """The agents whose calls count: this one and its team. None: every call of the task."""
    task_id: UUID | None = None
    """The task that it was granted to, if that is not the run's own."""
