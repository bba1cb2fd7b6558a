"""Chat and embedding models, hosted or local.

A call runs down this list:

- `chat`: what a node asks for (an answer, an object, tool calls), with failover.
- `gateway`: which of an agent's models to try first, and opening one.
- `model`: one call, fitted to the window, metered, and tried again with `concessions`.
- `budget_cap`: asking the provider to end the reply where its budget does.
- `history`, `tool_schemas`, `context_window`: making a request that the provider accepts.
- `adapters/`: each provider's API, through LangChain's integration for it.
- `replies`, `failures`: reading what came back.
- `traced`: the request and the reply, as a trace keeps them.

`providers` finds the `endpoint` for a model's name. `known_model` holds what this process has
learnt about it, and `published` what its maker lists. `catalogue` lists models for the API,
and `trial` tries one out. `limits` holds calls to the spending limits, and `reservations` shares
out what those and budgets leave among calls that run at once.

`embeddings` chooses an embedding model, `hosted_embeddings` calls one at a provider, and
`embedding_usage` counts those calls.
"""
