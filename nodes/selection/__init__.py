"""Choosing an agent for a message."""
