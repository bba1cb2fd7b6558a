"""For your tests: a scripted model and a real server. Only the names in `__all__` are public."""

from interlock.server.testing.model import ScriptedModel
from interlock.server.testing.server import Server

__all__ = ["ScriptedModel", "Server"]
