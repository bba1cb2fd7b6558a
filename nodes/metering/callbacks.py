"""Hearing of every LangChain model and tool call that is made within an attempt.

The handlers come from LangChain's configure hooks, and not from the run's config, so that a call
which is given callbacks of its own is counted too.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

from interlock.nodes.actions.budgets import RunMeter
from interlock.nodes.clients.models.adapters.reply_limit import MAX_REPLY_TOKENS, ReplyLimit
from interlock.nodes.clients.models.context_window import count_tokens, json_tokens
from interlock.nodes.metering.contents import own_request, tool_value
from interlock.nodes.metering.interception import hold
from interlock.nodes.metering.tally import OwnModelCall, Tally
from interlock.nodes.run_context import RunContext, current_handover, run_context_if_any
from interlock.nodes.tools.gated.rule import released_call
from interlock.state.base.errors import ModelError
from interlock.state.base.json_data import clean_text, plain
from interlock.state.stores.runs.tool_calls import ToolCall

# LangChain's names of providers, where ours differ.
_PROVIDERS = {"google_genai": "google", "google_vertexai": "google"}
_MAX_STREAMED_TOKENS = 200_000  # more than any model writes in one reply


class _CallCounter(BaseCallbackHandler):
    """Notes the start of each call, and records it at its end."""

    run_inline = True
    raise_error = True
    # What every graph does, so that one which calls no model does not pay for it.
    ignore_chain = True
    ignore_retriever = True
    ignore_retry = True
    ignore_custom_event = True

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.model_calls: dict[UUID, OwnModelCall] = {}
        self._tool_calls: dict[UUID, tuple[str, str, Any, float]] = {}

    def context(self) -> RunContext:
        """Return the run's context, with the budgets that the calling code has entered."""
        return run_context_if_any() or self.tally.context

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **details: Any
    ) -> None:
        call = self._start_model_call(serialized, messages[0], details)
        if call and (call.meter.allowances or self.tally.is_limited):
            hold(self.tally, call)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], **details: Any) -> None:
        """Admit the call of a model that takes plain text. It gets no cap."""
        call = self._start_model_call(serialized, [HumanMessage(prompts[0])], details)
        if call and (call.meter.allowances or self.tally.is_limited):
            hold(self.tally, call)
            call.has_begun = True
            longest = _max_tokens(details.get("metadata") or {}) or MAX_REPLY_TOKENS
            self.tally.block_on(self.tally.admit(call, longest))
            if details.get("batch_size", 1) > 1:  # none is sent until all are admitted
                self.tally.give_way(call)

    def _start_model_call(
        self, serialized: dict[str, Any], prompt: list[BaseMessage], details: dict[str, Any]
    ) -> OwnModelCall | None:
        """Note a call's start, unless it is one of the gateway's, which counts its own."""
        class_path = (serialized or {}).get("id") or ["unknown"]
        if class_path[0] == "interlock":
            return None
        context = self.context()
        tools = (details.get("invocation_params") or {}).get("tools")
        metadata = details.get("metadata") or {}
        agent = _acting_agent(context)
        model = _model_name(metadata, class_path[-1])
        call = OwnModelCall(
            run_id=details["run_id"],
            meter=RunMeter(context, agent),
            model=model,
            agent=agent,
            node=metadata.get("langgraph_node"),
            request=own_request(model, prompt, details),
            limit=ReplyLimit(_max_tokens(metadata), _MAX_STREAMED_TOKENS),
            prompt_tokens=count_tokens(prompt) + json_tokens(plain(tools)),
        )
        self.model_calls[details["run_id"]] = call
        return call

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        """End a stream that has lost its cancel, as in `asyncio.wait_for`, or passed its limit."""
        if self.tally.is_stopped:
            raise asyncio.CancelledError
        call = self.model_calls.get(run_id)
        if call and not call.has_ended and call.limit.is_passed_after(len(token or "")):
            if call.limit.is_past_budget:
                raise self.tally.cut_off(call)
            tokens = call.limit.tokens_if_passed
            raise ModelError(f"The model {call.model} was cut off after {tokens} tokens or more.")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if call := self.model_calls.pop(run_id, None):
            self.tally.end_model_call(call, _replies_in(response))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if call := self.model_calls.pop(run_id, None):
            response = details.get("response") or LLMResult(generations=[])
            self.tally.fail_model_call(call, error, _replies_in(response))

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        released = released_call()
        if not (released and released.tool_name == serialized["name"]):  # the ledger has that
            name = clean_text(serialized["name"])
            inputs = details.get("inputs")  # without the arguments that LangGraph injects
            args = tool_value(input_str if inputs is None else inputs)
            self._tool_calls[run_id] = (_acting_agent(self.context()), name, args, time.monotonic())

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        failed = isinstance(output, ToolMessage) and output.status == "error"
        self._end_tool_call(run_id, output, failed=failed)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if not isinstance(error, GraphBubbleUp):  # a tool that has paused runs again
            self._end_tool_call(run_id, type(error).__name__, failed=True)

    def _end_tool_call(self, run_id: UUID, result: Any, *, failed: bool) -> None:
        if begun := self._tool_calls.pop(run_id, None):
            agent, name, args, started = begun
            seconds = time.monotonic() - started
            call = ToolCall(uuid4(), agent, name, failed, seconds)
            self.tally.record_tool_call(call, args, tool_value(result))


_COUNTER: ContextVar[BaseCallbackHandler | None] = ContextVar("call_counter", default=None)
register_configure_hook(_COUNTER, inheritable=False)


@contextmanager
def counting_calls(tally: Tally) -> Iterator[None]:
    """Count the calls that are made within the block, and in the tasks that it starts."""
    counter = _CallCounter(tally)
    token = _COUNTER.set(counter)
    try:
        yield
    finally:
        tally.is_over = True
        for call in counter.model_calls.copy().values():
            tally.record_left_behind(call)
        _COUNTER.reset(token)


def _max_tokens(metadata: Mapping[str, Any]) -> int | None:
    cap = metadata.get("ls_max_tokens")
    return cap if isinstance(cap, int) and cap > 0 else None  # some write -1 for no cap


def _acting_agent(context: RunContext) -> str:
    """Return the agent whose graph is running: a member of a team, or else the run's own."""
    members = current_handover().members
    for member in reversed(members):
        if any(member in (allowance.covers or ()) for allowance in context.budgets):
            return member
    target = context.run.target
    return members[-1] if members and target.agents else target.name


def _model_name(metadata: Mapping[str, Any], class_name: str) -> str:
    """Return a model's name as `provider:name`, under which an admin can give it a price."""
    provider = metadata.get("ls_provider") or "unknown"
    name = metadata.get("ls_model_name") or class_name
    return clean_text(f"{_PROVIDERS.get(provider, provider)}:{name}")


def _replies_in(response: LLMResult) -> list[AIMessage]:
    """Return a call's replies as messages. There are several if it has asked for several."""
    return [
        generation.message
        if isinstance(generation, ChatGeneration) and isinstance(generation.message, AIMessage)
        else AIMessage(generation.text)
        for generations in response.generations
        for generation in generations
    ]
