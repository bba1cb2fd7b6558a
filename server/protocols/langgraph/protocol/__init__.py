"""The thread protocol: commands in, and one numbered stream of events out, for a whole thread."""

from interlock.server.protocols.langgraph.protocol.transports import handlers

__all__ = ["handlers"]
