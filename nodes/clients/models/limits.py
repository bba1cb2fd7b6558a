"""Holding model calls to their organisation's spending limits."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC
from functools import cached_property
from uuid import NAMESPACE_OID, UUID, uuid5

from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.reservations import (
    Account,
    Balance,
    LongestReply,
    Reservation,
    Reservations,
)
from interlock.state.base.errors import BudgetError
from interlock.state.db.pool import Database
from interlock.state.db.signals import Signals
from interlock.state.specs.budgets import Headroom
from interlock.state.stores.agents import spending
from interlock.state.stores.agents.spending import Payer, Standing
from interlock.state.stores.runs import model_calls
from interlock.state.stores.runs.model_calls import ModelCall

# A change is announced at once. This is for an announcement that is lost.
_TRUST_SECONDS = 60


class SpendingLimits:
    """This process's copy of which organisations have limits, so that the others need no query."""

    def __init__(self, db: Database, reservations: Reservations) -> None:
        self.db = db
        self.reservations = reservations
        self._limited: frozenset[str] = frozenset()
        self._changes_heard = 1
        self._changes_read = 0
        self._reading = asyncio.Lock()

    async def follow(self, signals: Signals) -> None:
        """Have the copy read again after each change, until cancelled."""
        with signals.watch(spending.TOPIC) as watch:
            while True:
                await watch.wait(_TRUST_SECONDS)
                self._changes_heard += 1

    async def apply_to(self, org: str) -> bool:
        """Return whether the organisation has any limit."""
        heard = self._changes_heard
        if self._changes_read < heard:
            async with self._reading:
                if self._changes_read < heard:
                    self._limited = await spending.limited_orgs(self.db)
                    self._changes_read = heard
        return self.applied_when_last_read(org)

    def applied_when_last_read(self, org: str) -> bool:
        """Answer as `apply_to` does, by the copy as it is."""
        return org in self._limited


class LimitMeter(Meter):
    """Counts one payer's calls under the spending limits, and refuses those that do not fit."""

    def __init__(self, limits: SpendingLimits, payer: Payer) -> None:
        self._limits = limits
        self._payer = payer
        self._estimates: dict[UUID, ModelCall] = {}

    async def admit(
        self,
        estimate: ModelCall,
        longest: LongestReply,
        budgets: Account | None = None,
        notice: Callable[[str], None] | None = None,
    ) -> Reservation:
        """Wait until the limits and these budgets cover a call, or raise the refusal of one."""
        org = self._payer.org
        # Limits come first: nobody is to be asked for more budget that a limit then withholds.
        accounts: list[Account] = [self] if await self._limits.apply_to(org) else []
        if budgets:
            accounts.append(budgets)
        if not accounts:
            return Reservation()
        reservations = self._limits.reservations
        return await reservations.take(org, accounts, estimate, longest, notice or self.notice)

    @cached_property
    def _pot_of_scope(self) -> dict[str, UUID]:
        return {
            scope: uuid5(NAMESPACE_OID, repr((self._payer.org, scope, spender)))
            for scope, spender in asdict(self._payer).items()
        }

    @property
    def pots(self) -> list[UUID]:
        return list(self._pot_of_scope.values())

    async def balances(self, estimate: ModelCall) -> list[Balance]:
        balances = []
        for limit in await spending.standings(self._limits.db, self._payer):
            if limit.usd is not None and estimate.usd is None and not limit.is_used_up:
                raise _no_price(limit, estimate.model)
            refusal = _refusal(limit, self._payer, estimate)
            pot = self._pot_of_scope[limit.scope]
            is_shared = limit.scope != "user"
            balances.append(Balance(pot, _left(limit, estimate), refusal, is_shared))
        return balances

    async def count(self, estimate: ModelCall) -> None:
        tokens = estimate.input_tokens
        await spending.add(self._limits.db, self._payer, tokens=tokens, usd=estimate.usd or 0)
        self._estimates[estimate.id] = estimate

    async def record(self, call: ModelCall) -> None:
        """Count what a call has used, in place of its estimate."""
        await self._replace_estimate(call.id, call.input_tokens + call.output_tokens, call.usd or 0)

    async def release(self, estimate: ModelCall) -> None:
        """Take back the estimate of a call that has failed."""
        await self._replace_estimate(estimate.id, 0, 0)

    async def _replace_estimate(self, call_id: UUID, tokens: int, usd: float) -> None:
        if estimate := self._estimates.pop(call_id, None):
            tokens -= estimate.input_tokens
            usd -= estimate.usd or 0
        if (tokens or usd) and await self._limits.apply_to(self._payer.org):
            await spending.add(self._limits.db, self._payer, tokens=tokens, usd=usd)


class EmbeddingMeter(LimitMeter):
    """Also stores each call, as one that belongs to no task.

    An index is built by whichever task first needs it and then serves all, so a task's own budget
    must not pay for it.
    """

    async def record(self, call: ModelCall) -> None:
        await super().record(call)
        await model_calls.add_without_task(self._limits.db, call, **asdict(self._payer))


def _left(limit: Standing, estimate: ModelCall) -> Headroom:
    """Return what a limit leaves after a call's prompt."""
    if limit.is_used_up:  # then not even a free model is called
        return Headroom(-1, -1)
    return Headroom(
        math.inf if limit.tokens_left is None else limit.tokens_left - estimate.input_tokens,
        math.inf if limit.usd_left is None else limit.usd_left - (estimate.usd or 0),
    )


def _no_price(limit: Standing, model: str) -> BudgetError:
    return BudgetError(
        f"The spending limit {limit.name} cannot be checked, because the model has no price. "
        "Ask an admin to give it one.",
        detail=f"The limit is in usd. An admin sets the price with PUT /api/models/{model}.",
    )


def _refusal(limit: Standing, payer: Payer, estimate: ModelCall) -> BudgetError:
    """Return why a call is not made. Only builders are told the amounts."""
    who, whose = {
        "org": ("Your organisation has", "its"),
        "user": ("You have", "your"),
        "agent": (f"The agent {payer.agent} has", "its"),
    }[limit.scope]
    how = "reached" if limit.is_used_up else "too little left of"
    period = "today" if limit.per == "day" else "this month"
    amounts = []
    if limit.usd is not None:
        amounts.append(f"${limit.usd:,.10g}")
    if limit.tokens is not None:
        amounts.append(f"{limit.tokens:,} tokens")
    return BudgetError(
        f"{who} {how} {whose} spending limit for {period} ({limit.name}). It starts again on "
        f"{limit.resets_at.astimezone(UTC):%Y-%m-%d at %H:%M} UTC, or an admin can raise it.",
        detail=f"The limit is {' or '.join(amounts)} a {limit.per}, and the prompt has about "
        f"{estimate.input_tokens:,} tokens.",
    )
