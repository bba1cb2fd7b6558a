"""The SQL of workspaces.

- `workspaces`: the workspaces themselves, and the revision of their logs
- `templates`: saved starting points for new workspaces
- `conversations`: conversations, and the turns and budgets of their exchanges
- `message_log`: messages, in the order of the log
- `deliveries`: the agents' mailboxes
- `shared_context`: the versioned keys that people and agents share
- `presence`: who is connected
"""
