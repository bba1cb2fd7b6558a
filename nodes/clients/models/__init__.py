"""Chat and embedding models, hosted or in this process.

A node calls `chat.Chat`. That tries the agent's models in order, each through `gateway.Model`, at
the endpoint that `providers` finds for its name.
"""
