"""What the model calls of a sandbox really cost: held to a budget, and charged to a builder."""

from dataclasses import dataclass, field
from uuid import UUID

from interlock.nodes.clients.models.limits import LimitMeter, SpendingLimits
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.reservations import Balance, LongestReply, Reservation
from interlock.state.base.caller import Caller
from interlock.state.base.errors import BudgetError
from interlock.state.db.pool import Database
from interlock.state.specs.budgets import Budget
from interlock.state.stores.agents.spending import Payer
from interlock.state.stores.runs import model_calls
from interlock.state.stores.runs.model_calls import ModelCall


@dataclass
class Spending:
    """One budget, for all the tasks of a rehearsal or a test."""

    db: Database
    payer: Caller
    id: UUID
    """What the calls are recorded under."""
    budget: Budget
    limits: SpendingLimits
    """The organisation's, which hold beside the budget."""
    tokens: int = 0
    """With `usd`: what has been spent."""
    usd: float = 0
    _in_flight: dict[UUID, ModelCall] = field(default_factory=dict)
    _limit_meters: dict[str, LimitMeter] = field(default_factory=dict)

    async def admit(self, estimate: ModelCall, longest: LongestReply, agent: str) -> Reservation:
        """Wait until the budget and the limits cover a call, or raise BudgetError."""
        return await self._under_limits(agent).admit(estimate, longest, self)

    @property
    def pots(self) -> list[UUID]:
        return [self.id]

    async def balances(self, estimate: ModelCall) -> list[Balance]:
        budget = self.budget
        if budget.usd and estimate.usd is None:
            raise BudgetError(
                f"The budget is in usd, but the model {estimate.model} has no price. Give the "
                f"budget in tokens, or have an admin set one with PUT /api/models/{estimate.model}."
            )
        expected = [*self._in_flight.values(), estimate]
        left = budget.left_after(
            tokens=self.tokens + sum(call.input_tokens for call in expected),
            usd=self.usd + sum(call.usd or 0 for call in expected),
        )
        amounts = []
        if budget.tokens:
            amounts.append(f"{budget.tokens:,} tokens")
        if budget.usd:
            amounts.append(f"${budget.usd:g}")
        refusal = BudgetError(f"The budget of {' and '.join(amounts)} allows no further call.")
        return [Balance(self.id, left, refusal)]

    async def count(self, estimate: ModelCall) -> None:
        self._in_flight[estimate.id] = estimate

    def _under_limits(self, agent: str) -> LimitMeter:
        payer = Payer(self.payer.org, self.payer.id, agent)
        return self._limit_meters.setdefault(agent, LimitMeter(self.limits, payer))

    async def release(self, estimate: ModelCall, agent: str) -> None:
        """Take back the estimate of a call that has failed."""
        self._in_flight.pop(estimate.id, None)
        await self._under_limits(agent).release(estimate)

    async def record(self, call: ModelCall, agent: str) -> None:
        """Charge a call that has been made."""
        self._in_flight.pop(call.id, None)
        self.tokens += call.input_tokens + call.output_tokens
        self.usd += call.usd or 0
        await model_calls.add_of_sandbox(self.db, call, self.id, self.payer, agent)
        await self._under_limits(agent).record(call)

    def meter(self, agent: str) -> Meter:
        """Return the meter for model calls that are made in this name."""
        return _SpendingMeter(self, agent)


@dataclass
class _SpendingMeter(Meter):
    spending: Spending
    agent: str

    async def admit(self, estimate: ModelCall, longest: LongestReply) -> Reservation:
        return await self.spending.admit(estimate, longest, self.agent)

    async def record(self, call: ModelCall) -> None:
        await self.spending.record(call, self.agent)

    async def release(self, estimate: ModelCall) -> None:
        await self.spending.release(estimate, self.agent)
