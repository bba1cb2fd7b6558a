"""An MCP server on stdio whose tools each end in another way."""

import os

from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import INVALID_PARAMS, InputRequiredResult, ListRootsRequest

OUTPUT = os.fdopen(os.dup(1), "wb")
server = MCPServer("unruly", log_level="CRITICAL")


@server.tool()
def refuse() -> str:
    raise MCPError(INVALID_PARAMS, "No")


@server.tool()
def ask() -> str | InputRequiredResult:
    return InputRequiredResult(input_requests={"roots": ListRootsRequest()})


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
def in_two_rounds(ctx: Context) -> str | InputRequiredResult:
    return "done" if ctx.request_state else InputRequiredResult(request_state="begun")


@server.tool(structured_output=False)
def print_first(text: str, times: int) -> str:
    """Write a line past the SDK, which keeps the real standard output to itself."""
    OUTPUT.write(text.encode() * times + b"\n")
    OUTPUT.flush()
    return str(os.getpid())


server.run()
