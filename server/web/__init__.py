"""HTTP plumbing that the routes share.

- `http_protocol`: how responses reach the socket.
- `middleware`: what every request passes. `cookies`: the console's session.
- `dependencies`: what a handler can have injected.
- `requests`: the limit on what a body may hold.
- `responses`, `streams` and `errors`: answers that are whole, that come in pieces, and that refuse.
- `long_replies`: lists, encoded one item at a time.
- `schemas`: how bodies are described in the OpenAPI document.
- `mounting`: serving an SDK's own ASGI application.
- `user_handlers`, `user_app`: the auth handlers and the application that langgraph.json names.
"""
