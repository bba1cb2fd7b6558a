"""Counting a run's model calls, and holding them to the task's budgets."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from interlock.nodes.actions.questions import ask_and_wait
from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.limits import EmbeddingMeter, LimitMeter
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.reservations import Balance, LongestReply, Reservation
from interlock.nodes.run_context import RunContext, current_run_context
from interlock.nodes.trace import add_to_trace, current_node, embedding_entry, model_entry
from interlock.state.base.errors import BudgetError
from interlock.state.records.approvals import Question
from interlock.state.records.traces import EmbeddingRequest, Exchange
from interlock.state.specs.budgets import Allowance, Headroom
from interlock.state.specs.models import ModelSpec
from interlock.state.specs.policy import Action
from interlock.state.stores.agents.spending import Payer
from interlock.state.stores.runs import model_calls, model_failures
from interlock.state.stores.runs.model_calls import ModelCall, Usage
from interlock.state.stores.runs.model_failures import ModelFailure


@dataclass(frozen=True)
class BudgetUse:
    """How much of a budget a task has used. As text, it says that this is not enough."""

    allowance: Allowance
    grants: int
    """How many times the task has been given this budget."""
    used: Usage

    @classmethod
    async def read(cls, context: RunContext, allowance: Allowance, at_least: int = 1) -> Self:
        """Return the use of a budget that has been granted `at_least` times."""
        run = context.run
        grants = await model_calls.grants_of(context.db, run, allowance, at_least)
        task_id = allowance.task_id or run.task_id
        return cls(
            allowance, grants, await model_calls.usage(context.db, task_id, allowance.covers)
        )

    def left_after(self, tokens: int, usd: float) -> Headroom:
        """Return what the budget leaves after this much more."""
        return self.allowance.budget.left_after(
            tokens=self.used.total_tokens + tokens,
            usd=(self.used.usd or 0) + usd,
            grants=self.grants,
        )

    def why_short_for(self, prompt_tokens: int) -> str:
        """Return a sentence on why the budget does not cover a call."""
        budget = self.allowance.budget
        limits = []
        if budget.tokens:
            limits.append(f"{self.used.total_tokens} of {budget.tokens * self.grants} tokens")
        if budget.usd:
            limits.append(f"${self.used.usd or 0:.4g} of ${budget.usd * self.grants:.4g}")
        return (
            f"The budget of {self.allowance.agent} does not cover the next model call: the task "
            f"has used {' and '.join(limits)}, and the prompt has about {prompt_tokens} tokens."
        )


class _ShortfallError(Exception):
    """A budget does not cover a call, unless more is granted."""

    def __init__(self, use: BudgetUse) -> None:
        self.use = use


@dataclass(frozen=True)
class _Budgets:
    """The account of the budgets that cover one call."""

    context: RunContext
    agent: str
    allowances: Sequence[Allowance]
    granted: dict[str, int] = field(default_factory=dict)
    """How many times each agent's budget is known to have been granted."""

    @property
    def pots(self) -> list[uuid.UUID]:
        own_task = self.context.run.task_id
        return [uuid.uuid5(each.task_id or own_task, each.agent) for each in self.allowances]

    async def balances(self, estimate: ModelCall) -> list[Balance]:
        balances = []
        for pot, allowance in zip(self.pots, self.allowances, strict=True):
            if allowance.budget.usd and estimate.usd is None:
                raise BudgetError(
                    f"The budget of {allowance.agent} cannot be checked, so it cannot answer.",
                    detail=f"It has a budget in usd, but the model {estimate.model} has no "
                    f"price. An admin sets one with PUT /api/models/{estimate.model}.",
                )
            at_least = self.granted.get(allowance.agent, 1)
            use = await BudgetUse.read(self.context, allowance, at_least)
            left = use.left_after(estimate.input_tokens, estimate.usd or 0)
            balances.append(Balance(pot, left, _ShortfallError(use)))
        return balances

    async def count(self, estimate: ModelCall) -> None:
        await model_calls.add_estimate(self.context.db, self.context.run, self.agent, estimate)


class RunMeter(Meter):
    """Counts one agent's model calls in a run, against every budget that covers that agent."""

    def __init__(self, context: RunContext, agent: str) -> None:
        self._context = context
        self._agent = agent
        caller = context.run.caller
        self.limits = LimitMeter(context.clients.limits, Payer(caller.org, caller.id, agent))
        self.needs_whole_replies = context.run.request.step_of is not None
        self.allowances = [
            allowance
            for allowance in context.budgets
            if allowance.covers is None or agent in allowance.covers
        ]

    def notice(self, text: str, detail: str = "") -> None:
        """Add a remark about the model to the run's log."""
        step = {"agent": self._agent, "node": "model", "notice": text}
        if detail:
            step["detail"] = detail
        self._context.emit("step", step)

    async def admit(self, estimate: ModelCall, longest: LongestReply) -> Reservation:
        """Return once the budgets and the spending limits cover the call, or raise BudgetError.

        Where a budget does not, it asks for more.
        """
        if not self.allowances:
            return await self.limits.admit(estimate, longest, notice=self.notice)
        budgets = _Budgets(self._context, self._agent, self.allowances)
        while True:
            try:
                return await self.limits.admit(estimate, longest, budgets, self.notice)
            except _ShortfallError as shortfall:
                use = shortfall.use
            more = await self._ask_for_more(use, estimate)
            budgets.granted[use.allowance.agent] = use.grants + more

    async def _ask_for_more(self, shortfall: BudgetUse, call: ModelCall) -> int:
        """Wait until people grant the budget again, and return how many times over they did.

        A step pays for its calls again after a grant. So if one was too little for it, it asks for
        twice that, or it might never finish. Raise BudgetError if they grant nothing.
        """
        run = self._context.run
        agent = shortfall.allowance.agent
        budget = shortfall.allowance.budget
        if budget.on_exceeded == "stop":
            raise BudgetError(shortfall.why_short_for(call.input_tokens))
        # Not a key of this step: agents that run out side by side share one question.
        key = uuid.uuid5(run.task_id, f"budget {agent} {shortfall.grants}")
        step = str(self._context.step_key("budget", agent))
        times = 2 * self._context.last_grants.get(step, 0) or 1
        once = budget.model_dump(include={"tokens", "usd"}, exclude_none=True)
        action: Action = {
            "name": "more budget",
            "args": {unit: amount * times for unit, amount in once.items()},
            "context": {"used": shortfall.used.model_dump()},
        }
        approval = await ask_and_wait(
            Question(id=key, kind="budget", agent=agent, action=action, policy=budget.approval)
        )
        if approval.status != "approved":
            why = shortfall.why_short_for(call.input_tokens)
            raise BudgetError(f"{why} The request for more was {approval.status}.")
        # An earlier attempt may have worded the question.
        granted = approval.action["args"]
        times = max(min((round(granted.get(unit, 0) / once[unit]) for unit in once), default=1), 1)
        self._context.last_grants[step] = times
        return times

    async def record(self, call: ModelCall) -> None:
        """Store what a call has used. Under a budget, wait until that is committed."""
        run = self._context.run
        budgeted = bool(self.allowances)
        rows = [(model_calls.TABLE, [model_calls.row_of(call, run, self._agent)])]
        written = self._context.journal.write(run.fence, rows, urgent=budgeted)
        await self.limits.record(call)
        if budgeted:
            await written

    async def record_failure(self, model: str, http_status: int | None, seconds: float) -> None:
        """Store a call that gave no reply, and wait for the commit: the run may end with it."""
        failure = ModelFailure(uuid.uuid4(), self._agent, model, http_status, seconds)
        rows = [(model_failures.TABLE, [failure])]
        await self._context.journal.write(self._context.run.fence, rows)

    def trace(self, exchange: Exchange) -> None:
        """Add a call to the task's trace."""
        node = current_node()  # `review` is that in which a context agent drafts its answer
        entry = model_entry(
            self._context, exchange, agent=self._agent, node=node, is_draft=node == "review"
        )
        # No checkpoint follows a call that was cancelled.
        add_to_trace(self._context, entry, urgent=exchange.reply is None)

    def for_embeddings(self) -> Meter:
        return _RunEmbeddingMeter(self._context, self._agent)

    async def release(self, estimate: ModelCall) -> None:
        """Take back the estimate of a call that has failed."""
        await self.limits.release(estimate)
        if self.allowances:
            await model_calls.release(self._context.db, estimate)


class _RunEmbeddingMeter(EmbeddingMeter):
    """Counts one agent's calls to embedding models in a run, and adds them to its trace."""

    def __init__(self, context: RunContext, agent: str) -> None:
        caller = context.run.caller
        super().__init__(context.clients.limits, Payer(caller.org, caller.id, agent))
        self._context = context

    def trace_embedding(self, request: EmbeddingRequest, seconds: float) -> None:
        add_to_trace(self._context, embedding_entry(request, seconds, agent=self._payer.agent))


def meter_of(context: RunContext, agent: str | None) -> Meter:
    """Return the meter of an agent in this run, by default of the one that it was started on."""
    agent = agent or context.run.target.name
    sandbox = context.sandbox
    return sandbox.meter_for(sandbox, agent) if sandbox else RunMeter(context, agent)


def metered_chat(agent: str | None, spec: ModelSpec | None) -> Chat:
    """Return the agent's model, with its calls counted against the run's task and budgets."""
    context = current_run_context()
    meter = meter_of(context, agent)
    facts = context.surroundings.model_facts if context.surroundings else None
    return Chat(context.clients.models, context.run.caller.org, spec or ModelSpec(), meter, facts)
