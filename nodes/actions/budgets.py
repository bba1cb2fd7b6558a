"""Counting a run's model calls, and holding them to the task's budgets."""

import uuid
from dataclasses import dataclass

from interlock.nodes.actions.questions import ask_and_wait
from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.run_context import RunContext, current_run_context
from interlock.state.base.errors import BudgetError
from interlock.state.db.pool import Transaction
from interlock.state.records.approvals import Question
from interlock.state.specs.budgets import Allowance
from interlock.state.specs.models import ModelSpec
from interlock.state.specs.policy import Action
from interlock.state.stores.runs import model_calls
from interlock.state.stores.runs.model_calls import ModelCall, Usage


@dataclass(frozen=True)
class _Shortfall:
    """A budget that does not cover the next model call."""

    allowance: Allowance
    grants: int
    """How many times the task has been given this budget."""
    used: Usage

    def __str__(self) -> str:
        budget = self.allowance.budget
        limits = []
        if budget.tokens:
            limits.append(f"{self.used.total_tokens} of {budget.tokens * self.grants} tokens")
        if budget.usd:
            limits.append(f"${self.used.usd or 0:.4g} of ${budget.usd * self.grants:.4g}")
        return (
            f"The budget of {self.allowance.agent} does not cover the next model call: the task "
            f"has used {' and '.join(limits)}."
        )


class RunMeter(Meter):
    """Counts one agent's model calls in a run, against every budget that covers that agent."""

    def __init__(self, context: RunContext, agent: str) -> None:
        self._context = context
        self._agent = agent
        self._allowances = [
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

    async def admit(self, estimate: ModelCall) -> None:
        """Return once every budget covers the call, after asking for more where one does not."""
        granted: dict[str, int] = {}
        while self._allowances:
            shortfall = await self._context.db.transact(
                lambda tx: self._reserve(tx, estimate, granted)
            )
            if shortfall is None:
                return
            await self._ask_for_more(shortfall)
            granted[shortfall.allowance.agent] = shortfall.grants + 1

    async def _reserve(
        self, tx: Transaction, call: ModelCall, granted: dict[str, int]
    ) -> _Shortfall | None:
        """Reserve the call's cost, or return the first budget that does not cover it.

        Calls in flight count by their prompts, so parallel agents cannot all slip under.
        """
        run = self._context.run
        for allowance in self._allowances:
            budget = allowance.budget
            if budget.usd and call.usd is None:
                raise BudgetError(
                    f"The budget of {allowance.agent} cannot be checked, so it cannot answer.",
                    detail=f"It has a budget in usd, but the model {call.model} has no "
                    f"price. An admin sets one with PUT /api/models/{call.model}.",
                )
            at_least = granted.get(allowance.agent, 1)
            grants = await model_calls.lock_budget(tx, run, allowance, at_least)
            used = await model_calls.usage(tx, allowance.task_id or run.task_id, allowance.covers)
            tokens = used.total_tokens + call.input_tokens
            usd = (used.usd or 0) + (call.usd or 0)
            over_in_tokens = budget.tokens and tokens > budget.tokens * grants
            over_in_usd = budget.usd and usd > budget.usd * grants
            if over_in_tokens or over_in_usd:
                return _Shortfall(allowance, grants, used)
        await model_calls.reserve(tx, run, self._agent, call)
        return None

    async def _ask_for_more(self, shortfall: _Shortfall) -> None:
        """Wait until people grant the budget once more. Raise BudgetError if they do not."""
        run = self._context.run
        agent = shortfall.allowance.agent
        budget = shortfall.allowance.budget
        if budget.on_exceeded == "stop":
            raise BudgetError(str(shortfall))
        # Not a key of this step: agents that run out side by side share one question.
        key = uuid.uuid5(run.task_id, f"budget {agent} {shortfall.grants}")
        action: Action = {
            "name": "more budget",
            "args": budget.model_dump(include={"tokens", "usd"}, exclude_none=True),
            "context": {"used": shortfall.used.model_dump()},
        }
        approval = await ask_and_wait(
            Question(id=key, kind="budget", agent=agent, action=action, policy=budget.approval)
        )
        if approval.status != "approved":
            raise BudgetError(f"{shortfall} The request for more was {approval.status}.")

    async def record(self, call: ModelCall) -> None:
        """Store what a call has used. Under a budget, wait until that is committed."""
        run = self._context.run
        budgeted = bool(self._allowances)
        rows = [(model_calls.TABLE, [model_calls.row_of(call, run, self._agent)])]
        written = self._context.journal.write(run.fence, rows, urgent=budgeted)
        if budgeted:
            await written

    async def release(self, estimate: ModelCall) -> None:
        """Give back what was reserved for a call."""
        if self._allowances:
            await model_calls.release(self._context.db, estimate)


def metered_chat(agent: str | None, spec: ModelSpec | None) -> Chat:
    """Return the agent's model, with its calls counted against the run's task and budgets."""
    context = current_run_context()
    meter = RunMeter(context, agent or context.run.target.name)
    return Chat(context.clients.models, context.run.caller.org, spec or ModelSpec(), meter)
