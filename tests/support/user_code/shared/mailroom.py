"""Agents for workspaces that need no model."""

import asyncio
import os
import time
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.graph import StateGraph

from interlock.state import AgentState


async def obey(state):
    """Answers with the time at which it began and the message, without its mentions.

    `meet FOLDER N` waits until N agents are there. `fail FILE` fails once for each byte of FILE.
    """
    began, text = time.time(), state["messages"][-1].text
    match text.split()[-3:]:
        case ["meet", folder, count]:
            (Path(folder) / os.urandom(8).hex()).touch()
            while len(os.listdir(folder)) < int(count):  # noqa: ASYNC110, PTH208
                await asyncio.sleep(0.02)
        case [*_, "fail", file] if size := os.path.getsize(file):  # noqa: ASYNC240, PTH202
            os.truncate(file, size - 1)
            raise RuntimeError("out of order")
    return {"messages": [AIMessage(f"{began} {text.replace('@', '')}")]}


clerk = StateGraph(AgentState).add_node(obey).set_entry_point("obey")
