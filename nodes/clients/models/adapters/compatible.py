"""Servers that follow OpenAI's chat completions: vLLM, llama.cpp, OpenRouter, DeepSeek, Mistral.

Their reasoning and signatures are carried in both directions.
"""

from collections.abc import Sequence
from typing import Any

import httpx2
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk

from interlock.nodes.clients.models.adapters.base import Adapter
from interlock.nodes.clients.models.adapters.chat_completions import (
    DETAIL_TEXT_KEYS,
    RAW_DELTA,
    REASONING_FIELDS,
    ChatCompletions,
)
from interlock.nodes.clients.models.adapters.chat_messages import MESSAGE_FIELDS, SIGNATURES
from interlock.nodes.clients.models.adapters.chunks import REASONING
from interlock.nodes.clients.models.endpoint import Endpoint
from interlock.nodes.clients.models.request import Output, Request

# What Gemini takes in place of a signature, on a call that it did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class CompatibleAdapter(Adapter):
    """Chat completions, in the plainest form that the server has not refused."""

    always_gives_finish_reason = False  # some only send `[DONE]`

    @staticmethod
    def build_integration(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
        url = httpx2.URL(f"{endpoint.base_url.rstrip('/')}/chat/completions")
        return ChatCompletions(endpoint=endpoint, url=url, timeout_seconds=timeout, retries=retries)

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
        return {"body": body | dict(request.extra)}

    def state_to_keep(self, chunks: Sequence[AIMessageChunk]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        signatures: dict[str, Any] = {}
        for delta in (chunk.additional_kwargs.get(RAW_DELTA, {}) for chunk in chunks):
            for name in REASONING_FIELDS:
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
        return {MESSAGE_FIELDS: fields, SIGNATURES: signatures}

    def with_state(self, message: AIMessage, state: dict[str, Any], request: Request) -> AIMessage:
        fields = state.get(MESSAGE_FIELDS, {})
        signatures = dict(state.get(SIGNATURES, {}))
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
        message.additional_kwargs = {MESSAGE_FIELDS: fields, SIGNATURES: signatures}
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
    text_key = DETAIL_TEXT_KEYS.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if text_key and all(last.get(key) == piece.get(key) for key in ("type", "index")):
        text = (last.get(text_key) or "") + (piece.get(text_key) or "")
        last |= {key: value for key, value in piece.items() if value} | {text_key: text}
    else:
        details.append(dict(piece))
