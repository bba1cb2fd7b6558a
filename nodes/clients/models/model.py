"""One call to one model: fitted to its window, changed until the provider takes it, and counted."""

import asyncio
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from opentelemetry.trace import SpanKind

from interlock.nodes.clients.models import concessions, replies, user_images
from interlock.nodes.clients.models.adapters.base import Adapter
from interlock.nodes.clients.models.adapters.chunks import REASONING
from interlock.nodes.clients.models.adapters.reply_limit import ReplyLimit
from interlock.nodes.clients.models.budget_cap import BudgetCap, has_reached
from interlock.nodes.clients.models.context_window import (
    count_tokens,
    fewest_tokens,
    fit_to_room,
    json_tokens,
    room_in,
)
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.failures import CANNOT_SEE, TOO_LONG, ProviderError
from interlock.nodes.clients.models.known_model import KnownModel, listing_of
from interlock.nodes.clients.models.meter import Meter
from interlock.nodes.clients.models.request import Concession, Output, Request, ToolDefinition
from interlock.nodes.clients.models.reservations import LongestReply
from interlock.nodes.clients.models.traced import message_of, traced_reply, traced_request
from interlock.state.base.errors import BudgetError, FencedError, ModelError
from interlock.state.base.metrics import Metrics
from interlock.state.base.pace import Pace
from interlock.state.base.tracing import span
from interlock.state.records.traces import Exchange, ModelRequest
from interlock.state.specs.models import A_MILLION_OUT, Api, ModelFacts, ModelSpec, TokenCounts
from interlock.state.stores.runs.model_calls import ModelCall

_RETRIES = 2
# Without a cap, a small model that starts to repeat itself fills its whole context. One that does
# stop has often copied out all that earlier steps gave it.
_LOCAL_REPLY_TOKENS = 1024
# Below this, too few tokens reported are no sign of a cut prompt: no window is that small.
_SMALLEST_CUT = 1024
# No tokenizer is this much thriftier than the estimate, except with runs of one character.
_HOPELESS_WINDOWS = 4
_CUT_NOTICE = "Part of the conversation did not fit the model, and was left out."


class NoNativeToolsError(Exception):
    """The model turns out to take no tools. They can still be offered through schemas."""


@dataclass(frozen=True, kw_only=True)
class Model:
    """One model, with one agent's settings."""

    known: KnownModel
    spec: ModelSpec
    facts: ModelFacts
    """What an admin has recorded. It wins over what is published."""
    meter: Meter
    metrics: Metrics
    is_last: bool
    """No other model is left to try if this one fails."""

    @property
    def endpoint(self) -> Endpoint:
        return self.known.endpoint

    @property
    def has_native_tools(self) -> bool:
        """Whether tools are offered through the provider's own API, and not through schemas."""
        is_wanted = (self.spec.tool_calls or self.facts.tool_calls) == "native"
        return is_wanted and "no_native_tools" not in self.known.concessions

    @property
    def window(self) -> int | None:
        """The size of the context window in tokens, if it is known."""
        stated = (
            self.spec.context_tokens or self.facts.context_tokens or self.known.published_window
        )
        return min(filter(None, [stated, self.known.learnt_window]), default=None)

    @property
    def _max_tokens(self) -> int | None:
        """The cap on a reply's tokens: the spec's, or else a small one for a local model."""
        is_local = self.endpoint.provider == "local"
        return self.spec.max_tokens or (_LOCAL_REPLY_TOKENS if is_local else None)

    async def look_up_facts(self) -> None:
        """Make sure that the model's published price and window are known, or raise ModelError."""
        try:
            await self.known.look_up_facts(await self._adapter(self.known.concessions))
        except ProviderError as error:
            raise error.explained(self.endpoint) from None

    def prompt_room(self, beside: Any = None) -> int | None:
        """Return the tokens left for messages, after a reply and the JSON sent `beside` them."""
        if (window := self.window) is None:
            return None
        for_reply = min(self.spec.max_tokens or window // 8, window // 2)
        return room_in(window, reserved=for_reply + json_tokens(beside))

    def fit(self, messages: Sequence[BaseMessage], beside: Any = None) -> list[BaseMessage]:
        """Return the messages cut to `prompt_room`, and tell the user if anything was cut."""
        return self._fit_to(messages, self.prompt_room(beside))

    def _fit_to(self, messages: Sequence[BaseMessage], room: int | None) -> list[BaseMessage]:
        """Return the messages cut to `room` tokens, and tell the user if anything was cut."""
        fitted = list(messages) if room is None else fit_to_room(messages, room)
        if fitted != list(messages):
            detail = f"There is room for about {room} tokens in {self.endpoint.label}."
            self.meter.notice(_CUT_NOTICE, detail)
        return fitted

    async def ask(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig,
        *,
        tools: Sequence[ToolDefinition] = (),
        output: Output | None = None,
        must_be_whole: bool = False,
    ) -> AIMessage:
        """Return the model's reply, or raise ModelError, BudgetError or NoNativeToolsError.

        A request that the provider refuses is sent again for as long as some change could help.
        """
        request = Request(
            messages=self.fit(messages, tools),
            tools=tools,
            output=output,
            sampling=self.spec.model_dump(
                include={"temperature", "top_p", "seed"}, exclude_none=True
            ),
            max_tokens=self._max_tokens,
            reasoning_effort=self.spec.reasoning_effort,
            extra=self.spec.extra,
            window=self.window,
            concessions=self.known.concessions,
        )
        cap = BudgetCap(self.known)
        self._refuse_far_too_long(request)
        while True:
            try:
                reply = await self._call(request, config, cap)
            except ProviderError as error:
                if error.is_filtered:
                    detail = error.explained(self.endpoint).detail
                    self.meter.notice("The model's content filter refused the message.", detail)
                    return replies.filtered()
                if cap.sent and (renaming := concessions.renaming_of_cap(error, request)):
                    request = replace(request, concessions=request.concessions | {renaming})
                elif not cap.drop_after(error):
                    request = self._next_try(request, error)
            else:
                self.known.concessions |= concessions.lasting(request.concessions)
                cap.learn_from_success()
                needs_whole = must_be_whole or output or self.meter.needs_whole_replies
                is_of_use = reply.text.strip() and not (needs_whole or reply.invalid_tool_calls)
                if is_of_use or not cap.has_cut_reply:
                    return reply
                if cap.reservation.is_share:
                    raise BudgetError(cap.reservation.why_cut)
                # Nothing is left, so the meter refuses another try, or asks people for more.

    def _refuse_far_too_long(self, request: Request) -> None:
        """Raise ModelError for a prompt that a local model would refuse, after seconds of work.

        Only a local model's window is certain. Any other provider has the last word itself.
        """
        if not (window := self.endpoint.context_tokens):
            return
        if (tokens := count_tokens(request.messages)) > _HOPELESS_WINDOWS * window:
            detail = (
                f"The prompt has about {tokens:,} tokens, and the model {self.endpoint.label} "
                f"reads {window:,}. Use a model with a larger context window."
            )
            raise ModelError(TOO_LONG, detail=detail)

    def _next_try(self, request: Request, error: ProviderError) -> Request:
        """Return the request changed so that it may succeed, or raise the error for people."""
        if error.is_too_long:
            if error.window:
                self.known.learn_window(error.window)
            # The estimate was too low, or no window is known, so take a good deal less.
            less = count_tokens(request.messages) * 2 // 3
            room = min(self.prompt_room(request.tools) or less, less)
            shorter = self._fit_to(request.messages, room)
            if count_tokens(shorter) < count_tokens(request.messages):
                return replace(request, messages=shorter)
        elif concession := concessions.concession_for(
            error, request, self._api(request.concessions)
        ):
            if concession == "no_native_tools":
                self.known.concessions |= {concession}
                raise NoNativeToolsError
            if concession == "no_user_images" and user_images.are_in_latest(request.messages):
                advice = "Use a model that sees images, or add one to `fallbacks` in `model`."
                detail = f"{error.what_happened(self.endpoint)} {advice}"
                raise ModelError(CANNOT_SEE, detail=detail) from None
            return replace(request, concessions=request.concessions | {concession})
        raise error.explained(self.endpoint) from None

    def _api(self, conceded: frozenset[Concession]) -> Api:
        """Return the API through which to call the model."""
        has_moved = "responses_api" in conceded and "tools_without_reasoning" not in conceded
        return "openai" if has_moved else self.endpoint.api

    async def _adapter(self, conceded: frozenset[Concession]) -> Adapter:
        """Return the client through which to call the model."""
        retries = _RETRIES if self.is_last else 0
        return await self.known.adapter(self._api(conceded), self.spec.timeout_seconds, retries)

    async def _call(self, request: Request, config: RunnableConfig, cap: BudgetCap) -> AIMessage:
        """Send one request that the meter admits, and count its tokens. It raises ProviderError."""
        adapter = await self._adapter(request.concessions)
        if "no_user_images" not in request.concessions and user_images.has_any(request.messages):
            if not await adapter.may_see_images():
                raise ProviderError("it takes no images", 400)
        expected = TokenCounts(
            input=count_tokens(request.messages) + json_tokens(request.tools), output=0
        )
        estimate = self._record_of(uuid.uuid4(), expected, estimated=True, seconds=0)
        label = self.endpoint.label
        traced = traced_request(label, request)
        pool = self.spec.pool if label in self.spec.pool else ()
        if known := self.meter.known_reply(traced, pool):
            return message_of(known)
        in_window = max((self.window or math.inf) - expected.input, 1)
        longest = LongestReply(
            tokens=request.max_tokens or min(adapter.longest_reply, in_window),
            price=cache(partial(self._price_of_reply, estimate)),
            cut_at=cap.reservation.tokens if cap.has_cut_reply else None,
        )
        with await self.meter.admit(estimate, longest) as reservation:
            limit = ReplyLimit(request.max_tokens)
            limit.hold_to_budget(reservation.tokens)  # for a provider that ignores or gets no cap
            capped = cap.put_on(request, reservation, longest=longest.tokens)
            send = partial(adapter.reply_to, capped, config, limit)
            reply, reported = await self._counted(send, estimate, traced, limit, cap)
        if reported:
            self._check_prompt_was_read(request, reported.input)
        return reply

    async def _counted(
        self,
        send: Callable[[], Awaitable[AIMessage]],
        estimate: ModelCall,
        traced: ModelRequest,
        limit: ReplyLimit,
        cap: BudgetCap,
    ) -> tuple[AIMessage, TokenCounts | None]:
        """Make a call and record it, however it ends. Return its reply and its reported tokens."""
        label = self.endpoint.label
        exchange = partial(Exchange, id=estimate.id, request=traced)
        started = time.monotonic()
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": label}
        with span(f"chat {label}", attributes, kind=SpanKind.CLIENT) as call_span:
            try:
                reply = await send()
            except asyncio.CancelledError:
                seconds = time.monotonic() - started
                self.meter.trace(exchange(seconds=seconds))
                with suppress(FencedError):  # the cancel may be because the run is gone
                    await self._record_unfinished(estimate, limit, seconds)
                raise
            except Exception as error:
                seconds = time.monotonic() - started
                failure = ProviderError.of(error)
                self.meter.trace(exchange(seconds=seconds, http_status=failure.status))
                self.metrics.model_calls.labels(label, "error").observe(seconds)
                if limit.tokens_so_far:
                    await self._record_unfinished(estimate, limit, seconds)
                else:
                    await self.meter.release(estimate)
                await self.meter.record_failure(label, failure.status, seconds)
                raise failure from None
            seconds = time.monotonic() - started
            pace = Pace()
            self.meter.trace(exchange(seconds=seconds, reply=traced_reply(reply)))
            reported = None if limit.is_passed else replies.reported_tokens(reply)
            tokens = reported or TokenCounts(
                input=estimate.input_tokens, output=max(_tokens_in(reply), limit.tokens_if_passed)
            )
            cap.has_cut_reply = limit.is_past_budget or (
                has_reached(cap.sent, tokens.output, estimated=reported is None)
                and replies.ending_of(reply) == "length"
            )
            if cap.has_cut_reply and reported is None:
                tokens = replace(tokens, output=max(tokens.output, cap.sent or 0))
            self.metrics.model_calls.labels(label, "success").observe(seconds)
            for direction, count in {"input": tokens.input, "output": tokens.output}.items():
                self.metrics.tokens.labels(label, direction).inc(count)
                call_span.set_attribute(f"gen_ai.usage.{direction}_tokens", count)
        if cap.has_cut_reply:
            self.meter.note_cut(cap.reservation.why_cut)
        await self._look_up_deployed_model(reply)
        await self.meter.record(
            self._record_of(estimate.id, tokens, estimated=reported is None, seconds=seconds)
        )
        await pace.give_way()
        return reply, reported

    async def _record_unfinished(
        self, estimate: ModelCall, limit: ReplyLimit, seconds: float
    ) -> None:
        """Record a call that was broken off, by its prompt and what it had streamed."""
        tokens = TokenCounts(input=estimate.input_tokens, output=limit.tokens_so_far)
        await self.meter.record(
            self._record_of(estimate.id, tokens, estimated=True, seconds=seconds)
        )

    def _price_of_reply(self, estimate: ModelCall) -> float:
        """Return the US dollars for a million tokens of reply. A long prompt can raise that."""
        with_reply = self._cost(replace(A_MILLION_OUT, input=estimate.input_tokens))
        return (with_reply or 0) - (estimate.usd or 0)

    async def _look_up_deployed_model(self, reply: AIMessage) -> None:
        """Find the price of an Azure deployment, whose name is its owner's, by the model in it."""
        name = reply.response_metadata.get("model_name")
        if name and self.endpoint.api == "azure" and self.known.listing is None:
            self.known.listing = await listing_of(self.endpoint, name)

    def _check_prompt_was_read(self, request: Request, tokens_read: int) -> None:
        """Raise ProviderError if the provider has cut the prompt to its window without a word.

        The reply is then not used, since the model may not have seen the question.
        """
        at_least = fewest_tokens(request.messages)
        if at_least < _SMALLEST_CUT or tokens_read > at_least * 0.8:
            return
        cause = f"it read {tokens_read} tokens of a prompt that has {at_least} or more"
        if tokens_read < _SMALLEST_CUT:
            notice = "The model may not have read the whole conversation."
            self.meter.notice(notice, f"{self.endpoint.label} reports that {cause}.")
            return
        self.known.learn_window(1 << (tokens_read - 1).bit_length())  # the next power of two
        raise ProviderError(f"{cause}, so its context window is too small")

    def _record_of(
        self, call_id: uuid.UUID, tokens: TokenCounts, *, estimated: bool, seconds: float
    ) -> ModelCall:
        """Return the record of a call, with its cost if the model has a price."""
        return ModelCall(
            id=call_id,
            model=self.endpoint.label,
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cached_tokens=tokens.cached,
            reasoning_tokens=tokens.reasoning,
            usd=self._cost(tokens),
            estimated=estimated,
            seconds=seconds,
        )

    def _cost(self, tokens: TokenCounts) -> float | None:
        """Return what the tokens cost in US dollars, or None if the model has no price."""
        if self.facts.price:
            return self.facts.price.of(tokens)
        if self.known.listing:
            return self.known.listing.cost(tokens)
        return 0.0 if self.endpoint.is_self_hosted else None


def _tokens_in(reply: AIMessage) -> int:
    """Return an estimate of a reply's tokens, with those of its reasoning."""
    reasoning = reply.additional_kwargs.get(REASONING)
    return count_tokens([reply, AIMessage(reasoning)] if reasoning else [reply])
