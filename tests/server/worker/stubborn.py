"""Graphs whose nodes do not stop when they are cancelled. Each notes in a file what it does."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import StateGraph


class State(TypedDict, total=False):
    path: str
    how: str


def note(state, word):
    with open(state["path"], "a") as file:
        print(word, 0, file=file)


class Babbler(BaseChatModel):
    """Streams for ever, and loses every cancel, as `asyncio.wait_for` loses most on Python 3.11."""

    _llm_type = "babbler"
    word: str

    def _generate(self, *_, **__):
        raise NotImplementedError

    async def _astream(self, *_, **__):
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.001)
            yield ChatGenerationChunk(message=AIMessageChunk(self.word))


class Breaker(Babbler):
    async def _astream(self, *_, **__):
        yield ChatGenerationChunk(message=AIMessageChunk(self.word))
        raise ConnectionError("The line went dead.")


async def resist(state):
    note(state, "began")
    try:
        match state["how"]:
            case "streams":
                await Babbler(word="la ").ainvoke("Sing", stream=True)
            case "floods":
                await Babbler(word="la " * 10_000).ainvoke("Sing", stream=True)
            case "overruns":
                await Babbler(word="la " * 100).ainvoke("Sing", stream=True, max_tokens=20)
            case "breaks":
                await Breaker(word="la " * 600).ainvoke("Sing", stream=True)
            case "returns":
                with suppress(asyncio.CancelledError):
                    await asyncio.Future()
            case "retries":
                with suppress(asyncio.CancelledError):
                    await asyncio.Future()
                await asyncio.Future()
            case "never":
                while not Path(state["path"] + ".released").exists():  # noqa: ASYNC240
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(0.05)
    finally:
        note(state, "left")
    return {}


async def follow(state):
    note(state, "followed")
    return {}


stubborn = StateGraph(State).add_sequence([resist, follow]).set_entry_point("resist")
