"""Clients of what lies outside Interlock: models, HTTP services, MCP servers and other agents.

`models`, `http`, `mcp` and `external` call each of those. `mcp_outcomes` judges what came of an MCP
call, and `mcp_content` reads its result. `openapi` has the operations of connections' documents,
and `oauth2` their access tokens. `outbound` hands out HTTP clients, which `guard` keeps from
private addresses and `proxy` sends through a proxy. `memory` saves and finds memories with the
embedding model. `bundle` holds one process's clients together. `bounded_replies` limits what an SDK
may read, and `mcp_transports` what an MCP server's reply may cost.
"""
