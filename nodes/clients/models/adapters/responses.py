"""OpenAI's Responses API, at OpenAI and at Azure. Newer models take tools only through it."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import ChatOpenAI

from interlock.nodes.clients.models.adapters.base import Adapter, merged, merged_blocks
from interlock.nodes.clients.models.endpoint import NO_KEY, Endpoint
from interlock.nodes.clients.models.request import Request


def openai_options(endpoint: Endpoint, timeout: float, retries: int) -> dict[str, Any]:
    """Return the options that point one of langchain-openai's chat clients at an endpoint."""
    return {
        "model": endpoint.model,
        "base_url": endpoint.base_url,
        "api_key": NO_KEY,
        "openai_proxy": None,
        "http_async_client": endpoint.http_client(),
        "http_socket_options": (),
        "timeout": timeout,
        "stream_chunk_timeout": None,  # the adapter bounds the wait for each chunk
        "max_retries": retries,
    }


class ResponsesAdapter(Adapter):
    """The Responses API, with nothing stored at the provider."""

    @staticmethod
    def build_integration(endpoint: Endpoint, timeout: float, retries: int) -> BaseChatModel:
        options = openai_options(endpoint, timeout, retries)
        return ChatOpenAI(**options, use_responses_api=True, output_version="responses/v1")

    def arguments(self, request: Request) -> dict[str, Any]:
        # LangChain would drop a temperature for every gpt-5 model, and some of them take one.
        body: dict[str, Any] = dict(request.sampling)
        body.pop("seed", None)  # this API has none
        if request.max_tokens:
            body["max_output_tokens"] = request.max_tokens
        if request.reasoning_effort:
            body["reasoning"] = {"effort": request.reasoning_effort}
        if request.output and not request.concessions & {"no_json_schema", "schema_in_prompt"}:
            # A strict schema must require every property, which users' schemas do not.
            schema = {"name": request.output.name, "schema": request.output.schema, "strict": False}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        arguments: dict[str, Any] = {"store": False, "extra_body": merged(body, request.extra)}
        if request.tools:
            # Unless told not to, this API makes every optional argument a required one.
            arguments["tools"] = [
                {"type": "function", **tool, "strict": False} for tool in request.tools
            ]
            if self._may_reason and "no_provider_state" not in request.concessions:
                arguments["include"] = ["reasoning.encrypted_content"]
        return arguments

    @property
    def _may_reason(self) -> bool:
        """Whether the model may have reasoning to hand over. The others refuse to be asked."""
        return (self.integration.profile or {}).get("reasoning_output") is not False

    def state_to_keep(self, chunks: Sequence[AIMessageChunk]) -> dict[str, Any]:
        return {"blocks": merged_blocks(chunks, without="function_call")}

    def with_state(self, message: AIMessage, state: dict[str, Any], request: Request) -> AIMessage:
        blocks = state.get("blocks")
        if not blocks and message.text:
            return message
        # Given a string, even an empty one, LangChain would send it as a message.
        return AIMessage(blocks or [], tool_calls=message.tool_calls)
