"""`/ws`: one socket for workspaces, tasks and approvals."""
