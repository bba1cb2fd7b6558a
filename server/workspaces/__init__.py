"""Workspaces: messages that become runs, and the live view of them."""
