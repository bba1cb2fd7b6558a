"""An MCP server with state. `counter_mcp.py [PORT]` serves HTTP on the port, or else stdio."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("counter", log_level="ERROR")
counts = [0]


@server.tool()
def count() -> str:
    """Add one."""
    counts[0] += 1
    return f"count {counts[0]} in {os.getpid()}"


@server.tool()
def settings(ctx: Context) -> str:
    hops = ctx.request_context.meta["interlock/hops"]
    return f"{os.environ['ZONE']} {os.environ['KEY']} after {hops} hops"


@server.tool(name="who.asks")
def who(ctx: Context) -> str:
    """Quote the request's key."""
    return f"key {ctx.request_context.request.headers['x-key']}"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def read_slowly() -> str:
    await asyncio.sleep(60)
    return "late"


@server.tool()
async def write_slowly() -> str:
    await asyncio.sleep(60)
    return "late"


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
