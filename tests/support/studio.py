"""An orchestrator whose agents each make one call to a loopback service."""

import threading
from collections import defaultdict

from support.api import ok
from support.waiting import eventually


class Studio:
    """An agent answers `name(message)`, unless `script[name]` has a reply left for it."""

    def __init__(self, org, service):
        self.org, self.admin, self.service = org, org.admin, service
        self.requester, self.approver = org.user("requester"), org.user("approver", "approver")
        self.script = defaultdict(list)
        self.holds = {}
        service.handler = self._answer
        self.admin.connect("service", service.url)
        self.admin.save("boss", type="orchestrator")

    def _answer(self, call):
        name = call.path.strip("/")
        if name in self.holds:
            self.holds[name].wait(60)
        reply = self.script[name].pop(0) if self.script[name] else f"{name}({call.json['text']})"
        if isinstance(reply, int):
            return reply, {}
        return None if reply is None else (200, {"text": reply})

    def agents(self, *names, method="POST", **rest):
        for name in names:
            body = {"text": "{{ message }}", "user": "{{ user.id }}"}
            http = {"connection": "service", "method": method, "path": f"/{name}", "body": body}
            http |= {"response": "text", "retries": 0}
            self.admin.save(name, type="api", reports_to="boss", http=http, **rest)

    def hold(self, name):
        """Its calls hang until the event is set."""
        return self.holds.setdefault(name, threading.Event())

    def sent(self, name):
        return [call.json["text"] for call in self.service.calls if call.path == f"/{name}"]

    def put(self, *steps, slug="flow", **rest):
        return self.admin.put(f"/api/workflows/{slug}", json={"steps": steps, **rest})

    def build(self, slug="flow", *, inputs=None, directions=None, **rest):
        payload = {"workflow": slug, "inputs": inputs or {}, "directions": directions or {}}
        body = {"mode": "build", "payload": payload, **rest}
        return self.requester.post(self.requester.tasks("boss"), json=body)

    def run(self, *steps, wait=True, **rest):
        ok(self.put(*steps, **rest))
        return ok(self.build(message="go", wait=wait))

    def task(self, task):
        return self.requester.task("boss", task)

    def act(self, task, verb, **body):
        path = f"{self.requester.tasks('boss')}/{task['task_id']}/{verb}"
        return self.requester.post(path, json=body or None)

    def settled(self, task):
        """The task at its end, or when only people can move it on."""
        path = f"{self.requester.tasks('boss')}/{task['task_id']}/stream"
        return self.requester.events("GET", path)[-1][1]

    def decide(self, task, type="approve", by=None, **rest):
        [approval] = task["approvals"]
        ok((by or self.approver).decide(approval, type, **rest))
        return self.settled(task)

    def details(self, task):
        return ok(self.requester.get(f"/api/executions/{task['task_id']}"))

    def until(self, task, **wanted):
        """The task, once these steps have these statuses."""

        def reached():
            now = self.task(task)
            return wanted.items() <= statuses(now).items() and now

        return eventually(reached)


def step(id, agent=None, *needs, **rest):
    return {"id": id, "agent": agent or id, "needs": needs, **rest}


def human(id, *needs, **rest):
    return {"id": id, "needs": needs, "approval": {}, **rest}


def statuses(task):
    return {each["id"]: each["status"] for each in task["steps"]}
