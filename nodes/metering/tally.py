"""One attempt's calls of users' own models and tools: admitted, priced and recorded."""

import asyncio
import concurrent.futures
import math
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from langgraph.errors import GraphInterrupt

from interlock.nodes.actions.budgets import BudgetUse, RunMeter
from interlock.nodes.actions.caught_pauses import insist_on
from interlock.nodes.actions.server_loop import block_on, can_block_on
from interlock.nodes.clients.models.adapters.reply_limit import ReplyLimit
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.run_context import RunContext
from interlock.nodes.trace import add_to_trace, model_entry, tool_entry
from interlock.state.base.errors import BudgetError
from interlock.state.records.traces import Exchange, ModelReply, ModelRequest
from interlock.state.specs.budgets import Headroom
from interlock.state.specs.models import A_MILLION_OUT, TokenCounts
from interlock.state.stores.agents import model_facts
from interlock.state.stores.runs import tool_calls
from interlock.state.stores.runs.model_calls import ModelCall
from interlock.state.stores.runs.tool_calls import ToolCall
from interlock.state.stores.runs.traces import NewEntry

# Not the loop's own threads, all of which may be in calls that wait for a price.
_PRICING = concurrent.futures.ThreadPoolExecutor(1, "pricing")


@dataclass(kw_only=True)
class OwnModelCall:
    """A call of a user's own model that is under way."""

    meter: RunMeter
    model: str
    """As `provider:name`."""
    prompt_tokens: int
    """An estimate."""
    agent: str
    node: str | None
    request: ModelRequest
    limit: ReplyLimit
    id: UUID = field(default_factory=uuid4)
    started: float = field(default_factory=time.monotonic)
    estimate: ModelCall | None = None
    """What it has been counted as, once it is admitted."""


class Tally:
    """Records calls without making their callers wait. Any thread may use its plain methods."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.is_stopped = False
        """The attempt has been cancelled, so no model may go on streaming for it."""
        self._writes: set[concurrent.futures.Future[None]] = set()
        self._unrecorded_tokens: dict[UUID, int] = {}
        self._last_known_use: dict[str, BudgetUse] = {}
        self._has_calls = False

    async def read_budgets(self, meter: RunMeter | None = None) -> None:
        """Note what is left of the meter's budgets, by default of all the run's, for `check`."""
        context = self.context
        for allowance in meter.allowances if meter else context.budgets:
            use = await BudgetUse.read(context, allowance)
            self._last_known_use[allowance.agent] = use

    async def admit(self, call: OwnModelCall) -> None:
        """Return once every budget covers the call. This pauses where more must be asked for."""
        await self._admit_by(call.meter, call, Headroom())

    async def _admit_by(self, meter: Meter, call: OwnModelCall, headroom: Headroom) -> None:
        """Have the meter admit the call, and hold its reply to what that and `headroom` leave.

        Nothing is reserved for the reply. A callback cannot cap it, and code that calls one model
        while it reads another's stream would wait for itself.
        """
        await self._wait_for_writes()
        expected = TokenCounts(input=call.prompt_tokens, output=0)
        estimate = await self._priced(call, expected, estimated=True, seconds=0)
        try:
            with await meter.admit(estimate, None) as left:
                headroom = headroom.within(left)
        except GraphInterrupt as pause:
            insist_on(pause)
            raise
        call.estimate = estimate
        price = None
        if headroom.usd < math.inf:
            price = (await self._priced(call, A_MILLION_OUT, estimated=True, seconds=0)).usd
        call.limit.hold_to_budget(headroom.in_tokens(price or 0))
        call.started = time.monotonic()

    def check(self, call: OwnModelCall) -> None:
        """Raise BudgetError if a budget is known not to cover a call that cannot wait to ask.

        A spending limit asks nobody, so the call does wait to be counted under that. It also
        waits for its model's price, if a budget is in dollars.
        """
        tokens = call.prompt_tokens + sum(self._unrecorded_tokens.copy().values())
        headroom = Headroom()
        for allowance in call.meter.allowances:
            use = self._last_known_use.get(allowance.agent) or BudgetUse.untouched(allowance)
            headroom = headroom.within(use.left_after(tokens, usd=0))
            if headroom.is_overdrawn:
                detail = "Nobody could be asked for more. That needs `await model.ainvoke(...)`."
                raise BudgetError(use.why_short_for(call.prompt_tokens), detail=detail)
        call.limit.hold_to_budget(headroom.tokens)
        if (self.is_limited or headroom.usd < math.inf) and can_block_on(self.context.loop):
            block_on(self.context.loop, lambda _: self._admit_by(call.meter.limits, call, headroom))

    @property
    def is_limited(self) -> bool:
        """Whether the run's organisation has a spending limit."""
        return self.context.clients.limits.applied_when_last_read(self.context.run.caller.org)

    def record_model_call(self, call: OwnModelCall, used: TokenCounts, *, estimated: bool) -> None:
        """Store what a call has used."""
        seconds = time.monotonic() - call.started
        self._unrecorded_tokens[call.id] = used.input + used.output

        async def record() -> None:
            priced = await self._priced(call, used, estimated=estimated, seconds=seconds)
            await call.meter.record(priced)
            await self.read_budgets(call.meter)
            del self._unrecorded_tokens[call.id]

        self._write(record())

    def release(self, call: OwnModelCall) -> None:
        """Take back the estimate of a call that has failed."""
        if call.estimate:
            self._write(call.meter.release(call.estimate))

    def record_model_failure(self, call: OwnModelCall, error: Exception) -> None:
        """Store a call that gave no reply, for the task's timeline."""
        seconds = time.monotonic() - call.started
        self._write(call.meter.record_failure(call.model, ProviderError.of(error).status, seconds))

    def trace_model_call(
        self, call: OwnModelCall, *, reply: ModelReply | None = None, http_status: int | None = None
    ) -> None:
        """Add a call that has just ended to the task's trace."""
        exchange = Exchange(
            id=call.id,
            request=call.request,
            seconds=time.monotonic() - call.started,
            reply=reply,
            http_status=http_status,
        )
        self._trace(model_entry(self.context, exchange, agent=call.agent, node=call.node))

    def _trace(self, entry: NewEntry) -> None:
        async def record() -> None:
            add_to_trace(self.context, entry)

        self._write(record())

    def record_tool_call(self, call: ToolCall, args: Any, result: Any) -> None:
        """Store a call for the task's timeline, and with what it took and gave for its trace."""
        context = self.context
        self._trace(tool_entry(call, args, result))

        async def record() -> None:
            context.journal.write(context.run.fence, [(tool_calls.TABLE, [call])], urgent=False)

        self._write(record())

    async def flush(self) -> None:
        """Wait until every call so far is committed. A run that has ended can store no more."""
        if self._has_calls:
            await self._wait_for_writes()
            await self.context.journal.write(self.context.run.fence, [])

    def _write(self, work: Coroutine[Any, Any, None]) -> None:
        self._has_calls = True
        self._writes.add(asyncio.run_coroutine_threadsafe(work, self.context.loop))

    async def _wait_for_writes(self) -> None:
        for write in self._writes.copy():
            await asyncio.shield(asyncio.wrap_future(write))
            self._writes.discard(write)

    async def _priced(
        self, call: OwnModelCall, tokens: TokenCounts, *, estimated: bool, seconds: float
    ) -> ModelCall:
        """Return the call's record, at an admin's price for its model or else the published one."""
        recorded = await model_facts.by_name(
            self.context.db, self.context.run.caller.org, call.model
        )
        facts = recorded.get(call.model)
        if facts and facts.price:
            usd: float | None = facts.price.of(tokens)
        else:
            usd = await asyncio.wrap_future(_PRICING.submit(_published_cost, call.model, tokens))
        return ModelCall(
            id=call.id,
            model=call.model,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cached_tokens=tokens.cached,
            reasoning_tokens=tokens.reasoning,
            usd=usd,
            estimated=estimated,
            seconds=seconds,
        )


def _published_cost(model: str, tokens: TokenCounts) -> float | None:
    """Return what the tokens cost at list prices, or None. The first call loads those."""
    from interlock.nodes.clients.models.published import find_listing_by_name

    provider, _, name = model.partition(":")
    if provider == "ollama" and not name.endswith("cloud"):
        return 0.0
    listing = find_listing_by_name(provider, name)
    return listing.cost(tokens) if listing else None
