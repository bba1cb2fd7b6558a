"""Budgets: what the model calls of one task may use."""

from typing import Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field, model_validator

from interlock.state.base.json_data import Strict
from interlock.state.specs.policy import ApprovalPolicy


class Budget(Strict):
    """A limit on the tokens or US dollars of model calls, and what happens when it is reached."""

    tokens: int | None = Field(default=None, ge=1, le=10**12)
    usd: float | None = Field(default=None, gt=0)
    on_exceeded: Literal["ask", "stop"] = "ask"
    approval: ApprovalPolicy = ApprovalPolicy()
    """Who may grant as much again."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        """Require a limit, and refuse an approval policy with `when` or `tools`."""
        if self.tokens is None and self.usd is None:
            raise ValueError("needs tokens, usd or both")
        if self.approval.when or self.approval.tools:
            raise ValueError("its approval takes no `when` or `tools`")
        return self


class Allowance(BaseModel, frozen=True):
    """An agent's budget, as a run carries it."""

    agent: str
    budget: Budget
    covers: tuple[str, ...] | None = None
    """The agents whose calls count: this one and its team. None: every call of the task."""
    task_id: UUID | None = None
    """The task that it was granted to, if that is not the run's own."""
