"""Workspaces, with their conversations, messages and shared context."""
