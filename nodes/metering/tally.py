"""One attempt's calls of users' own models and tools: admitted, priced and recorded."""

import asyncio
import concurrent.futures
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID, uuid4

from langchain_core.messages import AIMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from pydantic import ValidationError

from interlock.nodes.actions.budgets import RunMeter
from interlock.nodes.actions.caught_pauses import insist_on
from interlock.nodes.actions.questions import pass_own_answers
from interlock.nodes.actions.server_loop import block_on, can_block_on
from interlock.nodes.clients.models.adapters.reply_limit import ReplyLimit
from interlock.nodes.clients.models.context_window import count_tokens
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.replies import reported_tokens
from interlock.nodes.clients.models.reservations import LongestReply, Reservation
from interlock.nodes.clients.models.traced import traced_reply
from interlock.nodes.run_context import RunContext, run_context_if_any
from interlock.nodes.trace import add_long_entry, add_to_trace, model_entry, tool_entry
from interlock.state.base.errors import BudgetError
from interlock.state.base.loops import await_on_server, is_running_on
from interlock.state.records.traces import Exchange, ModelReply, ModelRequest
from interlock.state.specs.models import A_MILLION_OUT, TokenCounts
from interlock.state.stores.agents import model_facts
from interlock.state.stores.runs import model_calls, tool_calls
from interlock.state.stores.runs.model_calls import ModelCall
from interlock.state.stores.runs.tool_calls import ToolCall
from interlock.state.stores.runs.traces import NewEntry

# Not the loop's own threads, all of which may be in calls that wait for a price.
_PRICING = concurrent.futures.ThreadPoolExecutor(1, "pricing")
_LONG_PROMPT_TOKENS = 250_000
_UNREAD_SECONDS = 1


@dataclass(kw_only=True, eq=False)
class OwnModelCall:
    """A call of a user's own model that is under way."""

    run_id: UUID
    """LangChain's id for it."""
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
    has_begun: bool = False
    """It has asked to be admitted."""
    has_ended: bool = False
    estimate: ModelCall | None = None
    """What it has been counted as, once it is admitted."""
    reservation: Reservation = field(default_factory=Reservation)
    unread_since: float | None = None
    """When its stream gave out a part, if the next has not been asked for."""

    @property
    def was_sent(self) -> bool:
        return self.estimate is not None or not self.has_begun

    def use_of(self, replies: Sequence[AIMessage]) -> tuple[TokenCounts, bool]:
        """Return the tokens of the call with these replies, and whether they are an estimate."""
        if replies and dict(replies[0].usage_metadata or {}).get("total_cost") == 0:
            return TokenCounts(input=0, output=0), False  # LangChain's mark on a cached reply
        reported = reported_tokens(replies[0]) if replies and not self.limit.is_passed else None
        if reported:
            return reported, False
        output = max(count_tokens(replies), self.limit.tokens_if_passed)
        return TokenCounts(input=self.prompt_tokens, output=output), True


class Tally:
    """Records calls without making their callers wait. Any thread may use its plain methods."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.is_stopped = False
        """The attempt has been cancelled, so no model may go on streaming for it."""
        self.is_over = False
        """The attempt's graph has ended, so a call that it left behind keeps no reservation."""
        self._writes: set[concurrent.futures.Future[None]] = set()
        self._unreserved: set[OwnModelCall] = set()
        self._why_cut: str | None = None
        self._has_calls = False

    @property
    def is_limited(self) -> bool:
        """Whether the run's organisation has a spending limit."""
        return self.context.clients.limits.applied_when_last_read(self.context.run.caller.org)

    async def wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        """Await one of this tally's coroutines, from any loop."""
        loop = self.context.loop
        await (
            work if is_running_on(loop) else await_on_server(loop, self.context.visits.host(work))
        )

    def block_on(self, work: Coroutine[Any, Any, None]) -> None:
        """Run one of this tally's coroutines from blocking code.

        That cannot be done on the server's loop in a run that began before there was a limit.
        """
        loop = self.context.loop
        if not can_block_on(loop):
            work.close()
        elif is_running_on(loop):
            block_on(loop, lambda _: work)
        else:
            block_on(loop, lambda _: self.context.visits.host(work))

    async def admit(self, call: OwnModelCall, longest: float, cut_at: float | None = None) -> None:
        """Reserve a call's cost once budgets and limits cover it, or pause to ask for more."""
        if self._why_cut:  # the graph's own retry would pay for that reply again
            raise BudgetError(self._why_cut)
        if call.meter.allowances and run_context_if_any():
            pass_own_answers()
        await self._wait_for_writes()
        prompt = TokenCounts(input=call.prompt_tokens, output=0)
        with_reply = replace(A_MILLION_OUT, input=call.prompt_tokens)
        usd, usd_with_reply = await self._costs(call.model, prompt, with_reply)
        estimate = _record_of(call, prompt, usd, estimated=True, seconds=0)
        price = (usd_with_reply or 0) - (usd or 0)
        try:
            reply = LongestReply(longest, lambda: price, cut_at)
            call.reservation = await call.meter.admit(estimate, reply)
        except GraphInterrupt as pause:
            insist_on(pause)
            raise
        call.estimate = estimate
        call.limit.hold_to_budget(call.reservation.tokens)
        call.started = time.monotonic()
        if call.has_ended:  # it was cancelled on another loop just now
            await self._release(call)
        self._give_way_once_left(call)

    async def refuse_cut_reply(self, call: OwnModelCall) -> None:
        """Raise for a reply that our cap has cut, or pause if more can be asked for.

        The graph's code would take the reply for whole, and LangChain completes cut-off calls.
        """
        reservation = call.reservation
        if not reservation.is_share:
            again = replace(call, id=uuid4())  # having ended, it is let go if it is admitted
            await self.admit(again, reservation.tokens + 1, cut_at=reservation.tokens)
        raise self.cut_off(call)

    def cut_off(self, call: OwnModelCall) -> BudgetError:
        """Return the error for a reply that has outgrown its reservation."""
        if call.reservation.is_share:
            self._why_cut = call.reservation.why_cut
        return BudgetError(call.reservation.why_cut)

    def give_way(self, call: OwnModelCall) -> None:
        """End the reservation of a call that may be waiting for code which waits for that."""
        self._unreserved.add(call)
        self.context.loop.call_soon_threadsafe(call.reservation.end)

    def _give_way_once_left(self, call: OwnModelCall) -> None:
        if call.has_ended:
            return
        since = call.unread_since
        if self.is_over or (since and time.monotonic() - since > _UNREAD_SECONDS):
            self.give_way(call)
        else:
            self.context.loop.call_later(_UNREAD_SECONDS, self._give_way_once_left, call)

    def end_model_call(
        self, call: OwnModelCall, replies: Sequence[AIMessage], cut_at: int | None = None
    ) -> None:
        """Store a call that has given these replies, unless that is done. `cut_at` is our cap."""
        if call.has_ended:
            return
        used, estimated = call.use_of(replies)
        if cut_at and estimated:
            used = replace(used, output=max(used.output, cut_at))
        self._trace_model_call(call, reply=traced_reply(replies[0]) if replies else None)
        self._record(call, used, estimated=estimated)

    def fail_model_call(
        self, call: OwnModelCall, error: BaseException, replies: Sequence[AIMessage]
    ) -> None:
        """Store a call that has ended with an error after these replies, unless that is done."""
        if call.has_ended:
            return
        if call.limit.is_passed or any(reply.text or reply.tool_calls for reply in replies):
            self.end_model_call(call, replies)  # a stream that was left is paid for
            return
        was_sent = call.was_sent
        if used := _tokens_of_unusable_reply(error):
            self._record(call, used, estimated=False)
        elif call.limit.tokens_so_far or (was_sent and isinstance(error, asyncio.CancelledError)):
            used = TokenCounts(input=call.prompt_tokens, output=call.limit.tokens_so_far)
            self._record(call, used, estimated=True)
        else:
            call.has_ended = True
            self._write(self._release(call))
        # A pause, a cancel and a budget's refusal are no failures of the model.
        is_ours = not was_sent or isinstance(error, GraphBubbleUp | BudgetError)
        if isinstance(error, Exception) and not is_ours:
            status = ProviderError.of(error).status
            self._trace_model_call(call, http_status=status)
            seconds = time.monotonic() - call.started
            self._write(call.meter.record_failure(call.model, status, seconds))

    def record_left_behind(self, call: OwnModelCall) -> None:
        """Store an estimate of a call that outlives the graph, as one in a cancelled sync node.

        Its end counts towards spending limits, but may come too late to be stored for its task.
        """
        if call.has_ended or not call.was_sent:
            return
        used = TokenCounts(input=call.prompt_tokens, output=call.limit.tokens_so_far)
        seconds = time.monotonic() - call.started
        run = self.context.run

        async def record() -> None:
            [usd] = await self._costs(call.model, used)
            priced = _record_of(call, used, usd, estimated=True, seconds=seconds)
            rows = [(model_calls.TABLE, [model_calls.row_of(priced, run, call.agent)])]
            self.context.journal.write(run.fence, rows, urgent=False)

        self._write(record())

    def _record(self, call: OwnModelCall, used: TokenCounts, *, estimated: bool) -> None:
        """Store what a call has used, and then end its reservation."""
        call.has_ended = True
        seconds = time.monotonic() - call.started
        self._unreserved.discard(call)
        for other in self._unreserved.copy():
            other.limit.make_room_for(used.input + used.output)

        async def record() -> None:
            try:
                [usd] = await self._costs(call.model, used)
                priced = _record_of(call, used, usd, estimated=estimated, seconds=seconds)
                await call.meter.record(priced)
            finally:
                call.reservation.end()

        self._write(record())

    async def _release(self, call: OwnModelCall) -> None:
        """Take back the estimate and the reservation of a call that has cost nothing."""
        try:
            if call.estimate:
                await call.meter.release(call.estimate)
        finally:
            call.reservation.end()

    def _trace_model_call(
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
        entry = model_entry(self.context, exchange, agent=call.agent, node=call.node)
        if call.prompt_tokens > _LONG_PROMPT_TOKENS:
            self._write(add_long_entry(self.context, entry))
        else:
            self._trace(entry)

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

    async def _costs(self, model: str, *uses: TokenCounts) -> list[float | None]:
        """Return what each use costs, at an admin's price for the model or the published one."""
        recorded = await model_facts.by_name(self.context.db, self.context.run.caller.org, model)
        facts = recorded.get(model)
        if facts and facts.price:
            return [facts.price.of(tokens) for tokens in uses]
        pricing = _PRICING.submit(lambda: [_published_cost(model, tokens) for tokens in uses])
        return await asyncio.wrap_future(pricing)


def _tokens_of_unusable_reply(error: BaseException) -> TokenCounts | None:
    """Return the usage of structured output that OpenAI's SDK has found cut off or invalid."""
    if usage := getattr(getattr(error, "completion", None), "usage", None):
        return TokenCounts(input=usage.prompt_tokens, output=usage.completion_tokens)
    if isinstance(error, ValidationError) and (response := getattr(error, "response", None)):
        usage = response.json().get("usage") or {}
        return TokenCounts(  # in the words of either of its APIs
            input=usage.get("prompt_tokens") or usage.get("input_tokens") or 0,
            output=usage.get("completion_tokens") or usage.get("output_tokens") or 0,
        )
    return None


def _record_of(
    call: OwnModelCall, tokens: TokenCounts, usd: float | None, *, estimated: bool, seconds: float
) -> ModelCall:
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
