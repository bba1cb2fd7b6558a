"""One call of a graph's own chat model under a budget or a limit: admitted, capped and ended."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatResult
from pydantic import ValidationError

from interlock.nodes.clients.models.budget_cap import has_reached, may_refuse_cap
from interlock.nodes.clients.models.failures import ProviderError
from interlock.nodes.clients.models.reservations import RESERVATION_HEADER
from interlock.nodes.metering import caps
from interlock.nodes.metering.tally import OwnModelCall, Tally
from interlock.state.records.marks import AnswerMarks
from interlock.state.specs.budgets import SMALLEST_CAP

Arguments = dict[str, Any]


@dataclass
class HeldCall:
    """Makes a call within its reservation. A reply that is not streamed passes as one part."""

    tally: Tally
    call: OwnModelCall
    model: BaseChatModel
    arguments: Arguments
    _cap: int | None = None
    _parts: list[Any] = field(default_factory=list)

    def run(self, send: Callable[[BaseChatModel, Arguments], Iterator[Any]]) -> Iterator[Any]:
        """Yield the parts of the reply, once the call is admitted. Raise if our cap has cut it."""
        tally = self.tally
        try:
            tally.block_on(tally.admit(self.call, self._longest))
            for model, arguments in self._tries():
                try:
                    for part in send(model, arguments):
                        yield self._handed_on(part)
                        self.call.unread_since = None
                    break
                except Exception as error:
                    if not self._may_be_for_cap(error):
                        raise
        except BaseException as error:
            if not self._end_is_cut(error):
                raise
        else:
            if not self._end_is_cut(None):
                return
        tally.block_on(tally.refuse_cut_reply(self.call))

    async def arun(
        self, send: Callable[[BaseChatModel, Arguments], AsyncIterator[Any]]
    ) -> AsyncIterator[Any]:
        """Do what `run` does, for a call that is awaited."""
        tally = self.tally
        try:
            await tally.wait_for(tally.admit(self.call, self._longest))
            for model, arguments in self._tries():
                try:
                    async for part in send(model, arguments):
                        yield self._handed_on(part)
                        self.call.unread_since = None
                    break
                except Exception as error:
                    if not self._may_be_for_cap(error):
                        raise
        except BaseException as error:
            if not self._end_is_cut(error):
                raise
        else:
            if not self._end_is_cut(None):
                return
        await tally.wait_for(tally.refuse_cut_reply(self.call))

    @property
    def _reply_count(self) -> int:
        return caps.replies_asked_for(self.model, self.arguments)

    @property
    def _longest(self) -> int:
        return caps.longest_reply(self.model, self.arguments) * self._reply_count

    def _tries(self) -> Iterator[tuple[BaseChatModel, Arguments]]:
        """Yield the call with a cap, if too little is left to go without, and then as it was."""
        reservation = self.call.reservation
        arguments = self.arguments
        if reservation.key and hasattr(self.model, "root_async_client"):  # it may call our `/v1`
            given = getattr(self.model, "model_kwargs", {}) | arguments
            headers = {
                **(given.get("extra_headers") or {}),
                RESERVATION_HEADER: str(reservation.key),
            }
            arguments = arguments | {"extra_headers": headers}
        if reservation.tokens < self._longest:
            cap = max(int(reservation.tokens / self._reply_count), SMALLEST_CAP)
            is_lower = cap < caps.longest_reply(self.model, arguments)
            if is_lower and (capped := caps.with_cap(self.model, arguments, cap)):
                self._cap = cap
                yield capped
        self._cap = None
        yield self.model, arguments

    def _handed_on(self, part: Any) -> Any:
        self._parts.append(part)
        self.call.unread_since = time.monotonic()
        return part

    def _may_be_for_cap(self, error: Exception) -> bool:
        """Return whether the provider may have refused the request for our cap."""
        if self._cap is None or self._parts:
            return False
        return may_refuse_cap(ProviderError.of(error), self._cap)

    def _end_is_cut(self, error: BaseException | None) -> bool:
        """Record the call, and return whether our cap has cut its reply.

        LangChain would report the end only after all calls of a batch, which wait for this one.
        """
        call = self.call
        replies = self._replies()
        if error is None:
            used, estimated = call.use_of(replies)
            is_cut = has_reached(self._cap, used.output, estimated=estimated) and any(
                AnswerMarks.of(reply).incomplete == "length" for reply in replies
            )
        else:
            is_cut = self._cap is not None and _says_cut_off(error)
        if is_cut or error is None:
            self.tally.end_model_call(call, replies, cut_at=self._cap if is_cut else None)
        else:
            self.tally.fail_model_call(call, error, replies)
        return is_cut

    def _replies(self) -> list[AIMessage]:
        """Return what has come so far, with its metadata where LangChain will put it."""
        if not self._parts:
            return []
        result = self._parts[0]
        if not isinstance(result, ChatResult):
            result = generate_from_stream(iter(self._parts))
        replies = []
        for each in result.generations:
            message = each.message if isinstance(each.message, AIMessage) else AIMessage(each.text)
            metadata = (result.llm_output or {}) | (each.generation_info or {})
            metadata |= message.response_metadata
            replies.append(message.model_copy(update={"response_metadata": metadata}))
        return replies


def _says_cut_off(error: BaseException) -> bool:
    """Return whether OpenAI's SDK has found structured output cut off, and not merely invalid."""
    if isinstance(error, ValidationError):
        return any(each["msg"].startswith("Invalid JSON: EOF") for each in error.errors())
    return type(error).__name__ == "LengthFinishReasonError"
