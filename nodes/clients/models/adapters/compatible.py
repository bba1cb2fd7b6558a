"""Servers that follow OpenAI's chat completions: vLLM, llama.cpp, OpenRouter, DeepSeek, Mistral.

LangChain's client knows only OpenAI's own fields. This one also carries the others' reasoning and
signatures, in both directions.
"""

import re
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai._streaming import ServerSentEvent
from pydantic import BaseModel

from interlock.nodes.clients.models.adapters.base import BROKEN_OFF, Adapter
from interlock.nodes.clients.models.adapters.chunks import REASONING
from interlock.nodes.clients.models.adapters.joined_events import JoiningDecoder, TextPlace
from interlock.nodes.clients.models.adapters.responses import openai_options
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.request import Output, Request
from interlock.state.base.errors import ModelError

_FINISH = re.compile(r'"finish_reason"\s*:\s*"[^"]')
_REASONING_FIELDS = (REASONING, "reasoning")
_TEXT_FIELDS = ("content", *_REASONING_FIELDS)
# Keys in `additional_kwargs`, between the adapter and its integration.
_RAW_DELTA = "raw_delta"
_MESSAGE_FIELDS = "message_fields"
_SIGNATURES = "signatures"
_DETAIL_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}
# What Gemini takes in place of a signature, on a call that it did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}

# Mistral's reasoning comes as a list in `content`. OpenAI's SDK would write each piece to the log.
warnings.filterwarnings(
    "ignore", r"Pydantic serializer warnings:\s+.*`str`.*field_name='content'.*input_type=list"
)


class CompatibleAdapter(Adapter):
    """Chat completions, in the plainest form that the server has not refused."""

    always_gives_finish_reason = False  # some only send `[DONE]`

    @staticmethod
    def build_integration(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
        options = openai_options(endpoint, timeout, retries)
        chat = _CompatibleChat(**options, use_responses_api=False, stream_usage=False)
        chat.root_async_client._make_sse_decoder = _EndCheckingDecoder
        return chat

    def arguments(self, request: Request) -> dict[str, Any]:
        concessions = request.concessions
        body: dict[str, Any] = dict(request.sampling)
        if request.max_tokens:
            is_renamed = "max_completion_tokens" in concessions
            body["max_completion_tokens" if is_renamed else "max_tokens"] = request.max_tokens
        if request.reasoning_effort:
            body["reasoning_effort"] = request.reasoning_effort
        if request.tools:
            body["tools"] = request.functions
        if request.output is None and "no_stream_options" not in concessions:
            body["stream_options"] = {"include_usage": True}
        if request.output and not concessions & {"no_json_mode", "schema_in_prompt"}:
            body["response_format"] = _response_format(request.output, request)
        return {"extra_body": body | dict(request.extra)}

    def state_to_keep(self, chunks: Sequence[AIMessageChunk]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        signatures: dict[str, Any] = {}
        for delta in (chunk.additional_kwargs.get(_RAW_DELTA, {}) for chunk in chunks):
            for name in _REASONING_FIELDS:
                if isinstance(delta.get(name), str):
                    fields[name] = fields.get(name, "") + delta[name]
            for detail in delta.get("reasoning_details") or ():
                _add_reasoning_detail(fields.setdefault("reasoning_details", []), detail)
            match delta:  # Gemini may sign the message, and not its call
                case {"extra_content": {"google": {"thought_signature": str(of_message)}}}:
                    signatures.setdefault("", {"google": {"thought_signature": of_message}})
            for call in delta.get("tool_calls") or ():
                if signature := call.get("extra_content"):
                    signatures[call.get("id") or ""] = signature
        return {_MESSAGE_FIELDS: fields, _SIGNATURES: signatures}

    def with_state(self, message: AIMessage, state: dict[str, Any], request: Request) -> AIMessage:
        fields = state.get(_MESSAGE_FIELDS, {})
        signatures = dict(state.get(_SIGNATURES, {}))
        if "reasoning_on_every_call" in request.concessions:
            fields = {REASONING: ""} | fields
        if "no_reasoning_sent_back" in request.concessions:
            fields = {}
        # Of several calls, Gemini signs only the first, and may give it no id.
        first_id = message.tool_calls[0]["id"]
        if "" in signatures:
            signatures.setdefault(first_id, signatures[""])
        if "signature_on_every_call" in request.concessions:
            signatures.setdefault(first_id, _NO_SIGNATURE)
        message.additional_kwargs = {_MESSAGE_FIELDS: fields, _SIGNATURES: signatures}
        return message


def _response_format(output: Output, request: Request) -> dict[str, Any]:
    """Return the field that asks for JSON, with the schema if the server takes one."""
    if "no_json_schema" in request.concessions:
        return {"type": "json_object"}
    json_schema: dict[str, Any] = {"name": output.name, "schema": output.schema}
    if "strict_schema" in request.concessions:
        json_schema["strict"] = True
    return {"type": "json_schema", "json_schema": json_schema}


def _add_reasoning_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Add a piece of OpenRouter's `reasoning_details`. Text goes on from the piece before it."""
    text_key = _DETAIL_TEXT_KEYS.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if text_key and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        text = (last.get(text_key) or "") + (piece.get(text_key) or "")
        last |= {key: value for key, value in piece.items() if value} | {text_key: text}
    else:
        details.append(dict(piece))


class _EndCheckingDecoder(JoiningDecoder):
    """Reads server-sent events, and raises ModelError if the stream closes without an end.

    Servers mark the end with a `finish_reason`, with `[DONE]` or with both. The SDK takes any
    clean close for the end, and shows nobody else whether `[DONE]` came.
    """

    def text_in(self, data: Any) -> TextPlace | None:
        try:
            [choice] = data["choices"]
            delta = choice["delta"]
            [key] = [key for key, value in delta.items() if value and key != "role"]
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
        says_more = choice.get("finish_reason") or data.get("error") or _usage_in(data)
        is_text = key in _TEXT_FIELDS and isinstance(delta[key], str)
        return TextPlace(key, delta, key) if is_text and not says_more else None

    async def aiter_bytes(self, iterator: AsyncIterator[bytes]) -> AsyncIterator[ServerSentEvent]:
        ended = False
        async with aclosing(cast("Any", super().aiter_bytes(iterator))) as events:
            async for event in events:
                ended = ended or event.data.startswith("[DONE]") or bool(_FINISH.search(event.data))
                yield event
        if not ended:
            raise ModelError(BROKEN_OFF)


def _with_missing_fields(choice: dict[str, Any]) -> dict[str, Any]:
    """Return a chunk's choice with the fields that some servers leave out.

    LangChain drops a choice without a `delta`, and its `finish_reason` with it. It also drops a
    piece of a call that has no `index`, and what is left of the arguments may still be JSON.
    """
    delta: dict[str, Any] = (choice.get("delta") or {}) | {"role": "assistant"}
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [
            call | {"index": call.get("index"), "function": call.get("function") or {}}
            for call in calls
        ]
    if isinstance(refusal := delta.get("refusal"), str):  # it comes in place of content
        delta["content"] = delta.get("content") or refusal
    return choice | {"delta": delta}


def _reasoning_in(delta: dict[str, Any]) -> str:
    """Return a delta's reasoning. Some servers give it only in `reasoning_details`."""
    reasoning = delta.get(REASONING) or delta.get("reasoning")
    if reasoning and isinstance(reasoning, str):
        return str(reasoning)
    return "".join(
        detail.get(_DETAIL_TEXT_KEYS[detail["type"]]) or ""
        for detail in delta.get("reasoning_details") or ()
        if detail.get("type") in _DETAIL_TEXT_KEYS
    )


def _usage_in(reply: dict[str, Any]) -> dict[str, Any] | None:
    """Return the usage in a reply or a chunk, in OpenAI's form. Groq and Mistral have their own."""
    usage: dict[str, Any] | None = reply.get("usage") or (reply.get("x_groq") or {}).get("usage")
    if usage and (cached := usage.get("num_cached_tokens")):
        details = usage.get("prompt_tokens_details") or {}
        return usage | {"prompt_tokens_details": details | {"cached_tokens": cached}}
    return usage


class _CompatibleChat(ChatOpenAI):
    """ChatOpenAI that passes on the fields which OpenAI itself does not have."""

    def _convert_chunk_to_generation_chunk(
        self,
        chunk: dict[str, Any],
        default_chunk_class: type,
        base_generation_info: dict[str, Any] | None,
    ) -> ChatGenerationChunk | None:
        """Convert a raw chunk as LangChain does, and also keep its reasoning and its raw delta."""
        choices = [_with_missing_fields(choice) for choice in chunk.get("choices") or []]
        chunk = chunk | {"choices": choices, "usage": _usage_in(chunk)}
        part = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        if part and choices:
            delta = choices[0]["delta"]
            part.message.additional_kwargs[_RAW_DELTA] = delta
            part.message.additional_kwargs[REASONING] = _reasoning_in(delta)
        return part

    def _create_chat_result(
        self, response: Any, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        """Convert a reply that was not streamed as LangChain does, with all of its usage."""
        if isinstance(response, BaseModel):  # and not a page of HTML, which LangChain reports
            response = response.model_dump(warnings=False)
            response["usage"] = _usage_in(response)
        return super()._create_chat_result(response, generation_info)

    def _get_request_payload(self, input_: Any, **kwargs: Any) -> dict[str, Any]:
        """Build the request as LangChain does, and add what `with_state` put on the messages."""
        payload = super()._get_request_payload(input_, **kwargs)
        for message, sent in zip(input_, payload["messages"], strict=True):
            if isinstance(message, AIMessage) and message.tool_calls:
                sent |= message.additional_kwargs[_MESSAGE_FIELDS]
                for call in sent["tool_calls"]:
                    if signature := message.additional_kwargs[_SIGNATURES].get(call["id"]):
                        call["extra_content"] = signature
        # The SDK walks the type of every part of `messages`, and sends `extra_body` as it is.
        body = {"messages": payload["messages"], **payload.get("extra_body", {})}
        return payload | {"messages": [], "extra_body": body}
