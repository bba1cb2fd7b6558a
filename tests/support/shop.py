"""A shop whose agents make refunds at a service, and a customer's conversation with them."""

import uuid

from support.api import ok
from support.desk import Desk
from support.waiting import eventually

REFUND = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["order", "amount"],
}


def pay(amount=40, order="7", tool="refunds"):
    """A step of a model's script that calls for a refund."""
    return [(tool, {"order": order, "amount": amount})]


def tools_of(request):
    return [each["function"]["name"] for each in request.get("tools", ())]


def told(request):
    """All the text that a model was sent."""
    return "\n".join(str(message.get("content") or "") for message in request["messages"])


class Shop(Desk):
    def refunds(self, approval=None, http=None, slug="refunds", **spec):
        """An API agent with `parameters`."""
        call = {"parameters": REFUND, "body": "{{ args }}", **(http or {})}
        return self.agent(approval, slug, call, description="Refunds an order", **spec)

    def clerk(self, approval=None, **spec):
        """A tool agent with the Python tools `refund` and `look_up`."""
        self.admin.save(
            "clerk", type="tool", tools=["refund", "look_up"], approval=approval, **spec
        )

    def refund_call(self, amount=40):
        return "refund", {"url": self.service.url, "amount": amount}

    @property
    def paid(self):
        return [call.json["amount"] for call in self.service.calls if "amount" in call.json]

    def chat(self, agent, user=None):
        return Chat(user or self.requester, agent)

    def agree(self, approval_id):
        for voter in (self.first, self.second):
            ok(voter.decide(approval_id))


class Chat:
    """One conversation, through the tasks route."""

    def __init__(self, user, agent):
        self.user, self.agent, self.id = user, agent, str(uuid.uuid4())

    def say(self, message, **rest):
        return self.user.say(self.agent, message, conversation_id=self.id, **rest)

    def approval(self, task):
        [approval_id] = task["approvals"]
        return ok(self.user.get(f"/api/approvals/{approval_id}"))

    def now(self, task):
        return self.user.outcome(self.agent, task)

    def ended(self, task):
        return eventually(lambda: (now := self.now(task)) and not now["approvals"] and now)

    def cancel(self, task):
        return ok(self.user.post(f"{self.user.tasks(self.agent)}/{task['task_id']}/cancel"))

    def run(self, user=None, **body):
        """A run through LangGraph's API. Returns the response."""
        body = {"assistant_id": self.agent} | body
        return (user or self.user).post(f"/threads/{self.id}/runs/wait", json=body)

    @property
    def transcript(self):
        items = ok(self.user.get(f"/api/conversations/{self.id}/messages"))["items"]
        return [message["content"] for message in items]

    @property
    def state(self):
        return ok(self.user.get(f"/threads/{self.id}/state"))
