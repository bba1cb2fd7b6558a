"""One adapter per protocol. An adapter only translates requests to runs and tasks, and back.

tasks      Interlock's own HTTP routes for tasks
websocket  Tasks and live feeds over one WebSocket
a2a        The Agent2Agent protocol
mcp        Agents and workflows as MCP tools
openai     OpenAI's chat completions
langgraph  The API that LangGraph's SDKs call
"""
