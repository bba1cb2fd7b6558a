"""What the server writes: runs, approvals, failures and workspaces' messages."""
