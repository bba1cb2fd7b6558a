"""The thread protocol: commands in, and one numbered stream of events out, for a whole thread.

`transports` has the HTTP and WebSocket routes, and `commands` executes what they receive. `events`
translates a run's log into events, with `messages` for a model's messages. `feed` numbers the
events across a thread's runs, and matches them to subscriptions.
"""

from interlock.server.protocols.langgraph.protocol.transports import handlers

__all__ = ["handlers"]
