"""For your tests: a scripted model and a real server. Only the names in `__all__` are public.

`model` has the scripted model, `completions` its replies' wire format, `server` the child
processes, and `plugin` the pytest fixtures.
"""

from interlock.server.testing.model import ScriptedModel
from interlock.server.testing.server import Server

__all__ = ["ScriptedModel", "Server"]
