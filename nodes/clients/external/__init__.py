"""Clients for agents that run elsewhere: one per protocol, behind one interface."""

import asyncio
import importlib

from interlock.nodes.clients.external.chat import ChatAgent
from interlock.nodes.clients.external.interface import Far
from interlock.nodes.clients.external.interlock import TasksAgent
from interlock.nodes.clients.external.transport import Link


async def far_agent(protocol: str, link: Link) -> Far:
    if protocol != "a2a":
        return TasksAgent(link) if protocol == "tasks" else ChatAgent(link)
    # The SDK waits for its first use, to keep start-up quick.
    await asyncio.to_thread(importlib.import_module, f"{__name__}.a2a")
    from interlock.nodes.clients.external.a2a import A2aAgent

    return A2aAgent(link)
