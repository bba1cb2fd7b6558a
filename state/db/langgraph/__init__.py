"""LangGraph's storage on our connections, and every use of its private names.

- `checkpointer`: reading a thread's checkpoints.
- `run_checkpointer`: writing those of a run.
- `edit_checkpointer`: writing those of an edit to a thread's state.
- `aside_checkpointer`: keeping those of a task that was set aside under another namespace.
- `sync_calls`: their sync methods, which do not wait for good on a blocked loop.
- `state_limit`: keeping a thread's state within the limit on its size.
- `checkpoint_ids`: keeping a thread's checkpoint ids rising.
- `outlined_values`: long values as outlines in LangGraph's tables, and whole in its queries.
- `serializer`, `encoding`: turning a state's values into bytes and back.
- `saved_state`: where a thread stands, read without its graph.
- `store`: the key-value store.
- `resume_values`: the values that a paused node has been resumed with.
- `node_writes`: a last word on a node's result, before LangGraph takes it.
- `halting`: stopping a cancelled run's nodes on other threads and loops.
- `unsaved_subgraphs`: subgraphs that are compiled with `checkpointer=False`.
- `shortcuts`: quicker ways through a graph's steps, callbacks and stream.
- `internal_keys`: strings that LangGraph uses and does not export.
- `sdk`: a user's auth handlers, and the runtime that a graph's factory is given.

tests/unit/test_private_names.py lists the private names, and checks that each exists.
"""
