"""Counting a run's model calls, and holding them to the task's budgets."""

import uuid
from dataclasses import dataclass

from interlock.nodes.actions.asking import ask
from interlock.nodes.clients.models.chat import Chat
from interlock.nodes.clients.models.gateway import Meter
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
    allowance: Allowance
    grants: int
    used: Usage

    def __str__(self) -> str:
        budget, used = self.allowance.budget, self.used
        limits = [
            *(
                [f"{used.total_tokens} of {budget.tokens * self.grants} tokens"]
                if budget.tokens
                else []
            ),
            *([f"${used.usd or 0:.4g} of ${budget.usd * self.grants:.4g}"] if budget.usd else []),
        ]
        return (
            f"The budget of {self.allowance.agent} does not cover the next model call: the task "
            f"has used {' and '.join(limits)}."
        )


class RunMeter(Meter):
    def __init__(self, scope: RunContext, agent: str) -> None:
        self._scope = scope
        self._agent = agent
        self._allowances = [
            each for each in scope.budgets if each.covers is None or agent in each.covers
        ]

    def notice(self, text: str, detail: str = "") -> None:
        step = {"agent": self._agent, "node": "model", "notice": text}
        self._scope.emit("step", step | {"detail": detail} if detail else step)

    async def admit(self, estimate: ModelCall) -> None:
        granted: dict[str, int] = {}
        while self._allowances:
            short = await self._scope.db.transact(lambda tx: self._reserve(tx, estimate, granted))
            if short is None:
                return
            await self._ask_for_more(short)
            granted[short.allowance.agent] = short.grants + 1

    async def _reserve(
        self, tx: Transaction, call: ModelCall, granted: dict[str, int]
    ) -> _Shortfall | None:
        """Calls in flight count by their prompts, so parallel agents cannot all slip under."""
        run = self._scope.run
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
            tokens, usd = used.total_tokens + call.input_tokens, (used.usd or 0) + (call.usd or 0)
            if tokens > (budget.tokens or tokens) * grants or usd > (budget.usd or usd) * grants:
                return _Shortfall(allowance, grants, used)
        await model_calls.reserve(tx, run, self._agent, call)
        return None

    async def _ask_for_more(self, short: _Shortfall) -> None:
        run, agent, budget = self._scope.run, short.allowance.agent, short.allowance.budget
        if budget.on_exceeded == "stop":
            raise BudgetError(str(short))
        # Not a key of this step: agents that run out side by side share one question.
        key = uuid.uuid5(run.task_id, f"budget {agent} {short.grants}")
        action: Action = {
            "name": "more budget",
            "args": budget.model_dump(include={"tokens", "usd"}, exclude_none=True),
            "context": {"used": short.used.model_dump()},
        }
        approval = await ask(
            Question(id=key, kind="budget", agent=agent, action=action, policy=budget.approval)
        )
        if approval.status != "approved":
            raise BudgetError(f"{short} The request for more was {approval.status}.")

    async def record(self, call: ModelCall) -> None:
        run, budgeted = self._scope.run, bool(self._allowances)
        rows = [(model_calls.TABLE, [model_calls.row_of(call, run, self._agent)])]
        written = self._scope.journal.write(run.fence, rows, urgent=budgeted)
        if budgeted:
            await written

    async def release(self, estimate: ModelCall) -> None:
        if self._allowances:
            await model_calls.release(self._scope.db, estimate)


def metered_chat(agent: str | None, spec: ModelSpec | None) -> Chat:
    """The agent's model, with its calls counted against the run's task and budgets."""
    scope = current_run_context()
    meter = RunMeter(scope, agent or scope.run.target.name)
    return Chat(scope.clients.models, scope.run.caller.org, spec or ModelSpec(), meter)
