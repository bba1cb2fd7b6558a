"""The agent for A2A's compatibility kit, which names each scenario in its message's id."""

import asyncio
import base64
from typing import TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import StateGraph
from langgraph.types import interrupt

FILE = {"type": "file", "mime_type": "text/plain", "extras": {"filename": "output.txt"}}
ANSWERS = {
    "artifact-text": "Generated text content",
    "artifact-file-url": [FILE | {"url": "http://127.0.0.1/output.txt"}],
    "artifact-file": [FILE | {"base64": base64.b64encode(b"A file").decode()}],
    "message-response": "Direct message response",
}


class Output(TypedDict, total=False):
    messages: list
    key: str
    count: int


async def act(state, config):
    scenario = config["metadata"].get("a2a_message_id", "")
    if "artifact-data" in scenario:
        return {"messages": [], "key": "value", "count": 42}
    if "input-required" in scenario:
        while "history message" in str(interrupt("What else?")):
            pass
    if "resubscribe" in scenario:
        await asyncio.sleep(4)
    answers = (answer for name, answer in ANSWERS.items() if name in scenario)
    return {"messages": [AIMessage(next(answers, "Hello from TCK"))]}


graph = StateGraph(Output).add_node(act).set_entry_point("act").compile()


async def ask(state):
    return {"messages": [AIMessage(f"{interrupt('Which day?')} it is.")]}


asks = StateGraph(Output).add_node(ask).set_entry_point("ask").compile()
