"""Turns specs into graphs. Only the names in `__all__` are public."""

from interlock.graphs.stored import stored_agent
from interlock.graphs.supervisor import Member, supervisor

__all__ = ["Member", "stored_agent", "supervisor"]
