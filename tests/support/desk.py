"""An organisation with a gated API agent, and the people around its approvals."""

from functools import cached_property

from support.api import ok
from support.waiting import eventually

TWO_FROM_FINANCE = {"roles": ["finance"], "quorum": 2, "allow_requester": False}
APPROVE = {"decisions": [{"type": "approve"}]}


class Desk:
    """`requester` has the role finance too, so only a policy can keep them from deciding."""

    def __init__(self, org, service):
        self.org, self.service, self.admin = org, service, org.admin
        self.admin.connect("billing", service.url)
        self.requester = org.user("requester", "finance")
        self.approver = org.user("approver", "approver")
        self.first, self.second = org.user("first", "finance"), org.user("second", "finance")
        self.outsider = org.user("outsider")

    def agent(self, approval, slug="refunds", http=None, **spec):
        body = {"text": "{{ message }}", "user": "{{ user.id }}"}
        call = {"connection": "billing", "method": "POST", "path": f"/{slug}", "body": body}
        call |= {"response": "result.text", **(http or {})}
        return self.admin.save(slug, type="api", http=call, approval=approval, **spec)

    def ask(self, message="order 7", agent="refunds", **rest):
        task = self.requester.say(agent, message, **rest)
        assert task["status"] == "input_required", task
        return Paused(self, agent, task)

    def pause(self, approval, message="order 7"):
        self.agent(approval)
        return self.ask(message)

    @property
    def sent(self):
        return [call.json["text"] for call in self.service.calls]

    def trail(self, **wanted):
        """Oldest first."""
        return ok(self.admin.get("/api/audit", params=wanted | {"limit": 1000}))["items"][::-1]


class Paused:
    """A task, from its first pause on."""

    def __init__(self, desk, agent, task):
        self.desk, self.agent, self.task = desk, agent, task
        self.thread = task["conversation_id"]

    @cached_property
    def id(self):
        return self.task["approvals"][0]

    def read(self, user=None):
        return ok((user or self.desk.requester).get(f"/api/approvals/{self.id}"))

    def outcome(self):
        return self.desk.requester.outcome(self.agent, self.task)

    def next_pause(self):
        def paused_anew():
            task = self.desk.requester.task(self.agent, self.task)
            return task["approvals"] not in ([], [self.id]) and task

        return Paused(self.desk, self.agent, eventually(paused_anew, 60))

    def run(self, user, **body):
        """A run on the thread through LangGraph's API. Returns the response."""
        body = {"assistant_id": self.agent} | body
        return user.post(f"/threads/{self.thread}/runs/wait", json=body)

    def resume(self, user, answer=APPROVE, **steering):
        return self.run(user, command={"resume": answer, **steering})

    def cancel(self):
        path = f"{self.desk.requester.tasks(self.agent)}/{self.task['task_id']}/cancel"
        return ok(self.desk.requester.post(path))
