"""ChatOpenAI, taught what compatible servers add to OpenAI's format: reasoning text.

Importing this takes seconds, so the gateway does it on first use.
"""

from collections.abc import AsyncIterator
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from interlock.nodes.clients.thoughts import Thoughts

REASONING = "reasoning_content"


def _keep_apart(message: BaseMessage, thought: Any) -> None:
    if thought and isinstance(thought, str):
        message.additional_kwargs[REASONING] = (
            message.additional_kwargs.get(REASONING, "") + thought
        )


class CompatibleChat(ChatOpenAI):
    def _convert_chunk_to_generation_chunk(
        self,
        chunk: dict[str, Any],
        default_chunk_class: type,
        base_generation_info: dict[str, Any] | None,
    ) -> ChatGenerationChunk | None:
        part = super()._convert_chunk_to_generation_chunk(
            {**chunk, "choices": chunk.get("choices") or []},
            default_chunk_class,
            base_generation_info,
        )
        if part and chunk.get("choices"):
            delta = chunk["choices"][0]["delta"]
            _keep_apart(part.message, delta.get(REASONING) or delta.get("reasoning"))
            if isinstance(refusal := delta.get("refusal"), str):  # it comes in place of content
                part.message.content = part.text = part.text + refusal
        return part

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        thoughts = Thoughts()
        async for part in super()._astream(*args, **kwargs):
            thought, part.text = thoughts.feed(part.text)
            part.message.content = part.text
            _keep_apart(part.message, thought)
            yield part
        thought, text = thoughts.end()
        if thought or text:
            rest = AIMessageChunk(content=text)
            _keep_apart(rest, thought)
            yield ChatGenerationChunk(message=rest)

    def _create_chat_result(
        self, response: Any, generation_info: dict[str, Any] | None = None
    ) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        for generation in result.generations:
            thoughts = Thoughts()
            (thought, text), (more, rest) = thoughts.feed(generation.text), thoughts.end()
            generation.message.content = generation.text = text + rest
            _keep_apart(generation.message, thought + more)
        return result
