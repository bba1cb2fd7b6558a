"""Counting the model calls of one task in a sandbox, and holding them to its agents' budgets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from uuid import UUID, uuid4

from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.reservations import LongestReply, Reservation
from interlock.nodes.sandbox_task import SandboxTask
from interlock.server.sandbox.known_replies import KnownReply, ReplyCursor
from interlock.server.sandbox.spending import Spending
from interlock.state.base.errors import BudgetError
from interlock.state.records.approvals import Question
from interlock.state.records.traces import Exchange, ModelReply, ModelRequest
from interlock.state.specs.budgets import Allowance
from interlock.state.specs.policy import Action
from interlock.state.stores.runs.model_calls import ModelCall


@dataclass
class TaskUsage:
    """What a task would have cost outside the sandbox."""

    spending: Spending
    allowances: Sequence[Allowance]
    replies: ReplyCursor | None
    calls: list[tuple[str, ModelCall]] = field(default_factory=list)
    """Each with its agent."""
    extra_grants: Counter[str] = field(default_factory=Counter)
    refusal: BudgetError | None = None
    """`spending` has refused or cut off a call. Nodes may go on, and the task would mislead."""

    @property
    def tokens(self) -> int:
        return sum(call.input_tokens + call.output_tokens for _, call in self.calls)

    @property
    def usd(self) -> float | None:
        """None if some model has no price."""
        costs = [call.usd for _, call in self.calls]
        return None if None in costs else sum(filter(None, costs))

    def covers(self, allowance: Allowance, estimate: ModelCall) -> bool:
        """Return whether an agent's own budget has room for a call."""
        agents = allowance.covers
        calls = [call for agent, call in self.calls if agents is None or agent in agents]
        calls.append(estimate)
        headroom = allowance.budget.left_after(
            tokens=sum(call.input_tokens + call.output_tokens for call in calls),
            usd=sum(call.usd or 0 for call in calls),
            grants=1 + self.extra_grants[allowance.agent],
        )
        return not headroom.is_overdrawn

    async def admit(self, estimate: ModelCall, longest: LongestReply, agent: str) -> Reservation:
        """Return what `spending` leaves for a call, and note if it refuses that."""
        try:
            return await self.spending.admit(estimate, longest, agent)
        except BudgetError as error:
            self.refusal = error
            raise

    def meter(self, task: SandboxTask, agent: str) -> Meter:
        return _TaskMeter(self, task, agent)


@dataclass
class _EmbeddingMeter(Meter):
    """Charges an agent's calls to embedding models. As in a real run, they are not its task's."""

    usage: TaskUsage
    agent: str

    async def admit(self, estimate: ModelCall, longest: LongestReply) -> Reservation:
        return await self.usage.admit(estimate, longest, self.agent)

    async def record(self, call: ModelCall) -> None:
        await self.usage.spending.record(call, self.agent)

    async def release(self, estimate: ModelCall) -> None:
        await self.usage.spending.release(estimate, self.agent)


@dataclass
class _TaskMeter(Meter):
    """Hears one agent's model calls."""

    usage: TaskUsage
    task: SandboxTask
    agent: str
    _exchanges: dict[UUID, Exchange] = field(default_factory=dict)
    """Those that have a reply, until their cost is known."""

    def known_reply(self, request: ModelRequest, pool: Sequence[str]) -> ModelReply | None:
        replies = self.usage.replies
        for model in dict.fromkeys([request.model, *pool]) if replies else ():
            if known := replies and replies.take(replace(request, model=model).digest):
                self._hold_to_own_budgets(replace(known.call, output_tokens=0))
                self.usage.calls.append((self.agent, known.call))
                return known.reply
        return None

    def trace(self, exchange: Exchange) -> None:
        if exchange.reply:
            self._exchanges[exchange.id] = exchange

    async def admit(self, estimate: ModelCall, longest: LongestReply) -> Reservation:
        """Return what `spending` leaves. An agent's own budget cuts no reply, which is reused."""
        self._hold_to_own_budgets(estimate)
        return await self.usage.admit(estimate, longest, self.agent)

    def for_embeddings(self) -> Meter:
        return _EmbeddingMeter(self.usage, self.agent)

    def note_cut(self, why: str) -> None:
        self.usage.refusal = BudgetError("The budget or a spending limit ran out during a reply.")

    def _hold_to_own_budgets(self, estimate: ModelCall) -> None:
        """Ask for more of each budget that does not cover the call, or raise BudgetError."""
        for allowance in self.usage.allowances:
            applies = allowance.covers is None or self.agent in allowance.covers
            if not applies or self.usage.covers(allowance, estimate):
                continue
            if allowance.budget.on_exceeded == "stop" or not self._is_granted_more(allowance):
                raise BudgetError(f"The budget of {allowance.agent} does not cover the task.")
            self.usage.extra_grants[allowance.agent] += 1

    def _is_granted_more(self, allowance: Allowance) -> bool:
        budget = allowance.budget
        args = budget.model_dump(include={"tokens", "usd"}, exclude_none=True)
        action: Action = {"name": "more budget", "args": args}
        question = Question(
            id=uuid4(), kind="budget", agent=allowance.agent, action=action, policy=budget.approval
        )
        return self.task.ask(question).status == "approved"

    async def record(self, call: ModelCall) -> None:
        self.usage.calls.append((self.agent, call))
        exchange = self._exchanges.pop(call.id, None)
        if self.usage.replies and exchange and exchange.reply and not self.usage.refusal:
            self.usage.replies.add(exchange.request.digest, KnownReply(exchange.reply, call))
        await self.usage.spending.record(call, self.agent)

    async def release(self, estimate: ModelCall) -> None:
        await self.usage.spending.release(estimate, self.agent)
