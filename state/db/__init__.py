"""Postgres itself, apart from what any one table means.

- `pool`: connections, transactions, and retrying while the database is away.
- `connection`, `waiting`: running one statement, and waiting for its answer.
- `fair_pool`: the order in which those who wait get a connection.
- `forgetful`: a view that never commits.
- `trouble`: saying why it cannot be used: out of reach, read-only or full.
- `journal`, `arrays`: committing the writes of many runs in one statement.
- `outlines`: storing once what a thread's long values have in common.
- `signals`: waking other tasks and processes, through LISTEN and NOTIFY.
- `embedded`, `portable_vectors`: the Postgres that Interlock runs itself.
- `migrate`, `backup`, `reseal`: changing the schema, copying the data, and changing the secret key.
- `tables`: which tables are ours, and whether a schema has room for them.
- `langgraph`: LangGraph's checkpoints and store, and every use of its private names.
"""
