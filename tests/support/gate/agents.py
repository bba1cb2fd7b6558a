"""An agent of each kind that can write, and a model that always wants to."""

import json
from collections import deque
from dataclasses import dataclass
from typing import Literal

from interlock.server.testing.completions import CutOff
from support.desk import TWO_FROM_FINANCE
from support.shop import REFUND, tools_of


@dataclass(frozen=True)
class Agent:
    slug: str
    kind: Literal["parameters", "message", "leader", "tool"]
    """With `message` the user's words are the argument, and a `leader` leads such an agent."""
    gated: bool = False

    @property
    def has_model(self):
        return self.kind in {"parameters", "tool"}


HELD_REFUNDS = Agent("held-refunds", "parameters", gated=True)
REFUNDS = Agent("refunds", "parameters")
HELD_NOTES = Agent("held-notes", "message", gated=True)
FRONT = Agent("front", "leader")
HELD_CLERK = Agent("held-clerk", "tool", gated=True)
CLERK = Agent("clerk", "tool")
URGENT = Agent("urgent", "message", gated=True)
"""Its requests expire at once, so only the move about deadlines uses it."""

AGENTS = [HELD_REFUNDS, REFUNDS, HELD_NOTES, FRONT, HELD_CLERK, CLERK]
GATED = [agent for agent in AGENTS if agent.gated]


def save_agents(admin, url):
    admin.connect("api", f"{url}/api")
    admin.connect("mcp", f"{url}/mcp", kind="mcp")
    post = {"connection": "api", "method": "POST"}
    specs = {
        "parameters": {"type": "api", "http": post | {"parameters": REFUND, "body": "{{ args }}"}},
        "message": {"type": "api", "http": post | {"body": {"message": "{{ message }}"}}},
        "leader": {"type": "orchestrator"},
        "tool": {"type": "tool", "mcp": [{"connection": "mcp", "tools": ["refund"]}]},
    }
    for agent in AGENTS:
        approval = TWO_FROM_FINANCE if agent.gated else None
        admin.save(agent.slug, **specs[agent.kind], approval=approval)
    admin.save("notes", **specs["message"], reports_to=FRONT.slug)
    urgently = TWO_FROM_FINANCE | {"timeout_seconds": 0.4}
    admin.save(URGENT.slug, **specs["message"], approval=urgently)


class EagerModel:
    """Answers every message with a call for `wish`. For an odd order it calls once more."""

    def __init__(self, seen):
        self.wish = None
        self.cut_offs = deque()
        """The `finish_reason` and the last characters of each of the next replies."""
        self._seen = seen

    def __call__(self, request):
        if not (tools := tools_of(request)):
            return {"agent": "notes"}
        roles = [message["role"] for message in reversed(request["messages"])]
        calls_made = roles[: roles.index("user") if "user" in roles else None].count("tool")
        if self.cut_offs:
            self._seen["cut-off reply"] += 1
            reason, ending = self.cut_offs.popleft()
            return CutOff([(tools[0], json.dumps(self.wish).removesuffix("50}") + ending)], reason)
        if calls_made > int(self.wish["order"]) % 2:
            return "That is all."
        return [(tools[0], self.wish)]
