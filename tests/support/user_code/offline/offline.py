"""Puts the process that loads it on a network whose name server knows no outside names."""

import httpcore2
from langgraph.graph import MessagesState, StateGraph

from interlock.nodes.clients import guard

KNOWN = {
    "127.0.0.1": "127.0.0.1",
    "localhost": "127.0.0.1",
    "this-machine.test": "127.0.0.1",
    "nowhere.test": "0.0.0.0",
}


async def resolve_offline(host):
    if host not in KNOWN:
        raise httpcore2.ConnectError(f"cannot resolve {host}")
    return [KNOWN[host]]


guard.resolve = resolve_offline

idle = StateGraph(MessagesState).add_node("idle", lambda state: {}).set_entry_point("idle")
