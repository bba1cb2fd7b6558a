"""Clients of what lies outside Interlock: models, HTTP services, MCP servers and other agents."""
