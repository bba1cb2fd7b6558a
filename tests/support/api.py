"""Users of a running server."""

import json
import ssl
import subprocess
import sys
import uuid
from functools import cached_property
from pathlib import Path

import httpx2

from support.waiting import eventually

INTERLOCK = str(Path(sys.executable).with_name("interlock"))
# Loading the system's certificates for every client would take longer than most tests do.
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def ok(response):
    assert response.is_success, f"{response.status_code}: {response.text}"
    return response.json() if response.content else None


def run_command(arguments, env, timeout, input=""):
    command = [INTERLOCK, *arguments]
    return subprocess.run(
        command, env=env, input=input, capture_output=True, text=True, timeout=timeout
    )


def cli(env, *arguments, timeout=170, **given):
    return run_command([*map(str, arguments)], env, timeout, **given)


class User(httpx2.Client):
    def __init__(self, server, name, roles, org):
        self.server, self.name, self.roles, self.org = server, name, roles, org
        headers = {"Authorization": f"Bearer {server.token(name, *roles, org=org)}"}
        super().__init__(base_url=server.url, headers=headers, timeout=60, verify=NO_TLS)

    @cached_property
    def sdk(self):
        return self.server.client(self.name, *self.roles, org=self.org)

    def save(self, slug, **spec):
        return ok(self.put(f"/api/agents/{slug}", json=spec))

    def connect(self, name, url, kind="http", **rest):
        return ok(self.put(f"/api/connections/{name}", json={"kind": kind, "url": url, **rest}))

    def tasks(self, agent):
        return f"/agent-to-agent/{self.org}/{agent}/tasks"

    def say(self, agent, message, **rest):
        return ok(self.post(self.tasks(agent), json={"message": message, **rest}))

    def events(self, method, path, headers=None, **options):
        """The (name, data, id) of each server-sent event."""
        headers = {"Accept": "text/event-stream", **(headers or {})}
        with self.stream(method, path, headers=headers, **options) as response:
            assert response.is_success, response.read()
            source = httpx2.EventSource(response)
            return [(each.event, json.loads(each.data), each.id) for each in source if each.data]

    def say_streamed(self, agent, message, **rest):
        return self.events("POST", self.tasks(agent), json={"message": message, **rest})

    def task(self, agent, task):
        return ok(self.get(f"{self.tasks(agent)}/{task['task_id']}"))

    def outcome(self, agent, task):
        """The task once it has ended or paused again."""
        return eventually(lambda: (now := self.task(agent, task))["status"] != "running" and now)

    def inbox(self, status="pending"):
        return ok(self.get("/api/approvals", params={"status": status}))["items"]

    def decide(self, approval_id, type="approve", **rest):
        return self.post(f"/api/approvals/{approval_id}/decisions", json={"type": type, **rest})


class Org:
    """A new organisation, which shares nothing with another test's."""

    def __init__(self, server, name=None):
        self.server, self.name = server, name or uuid.uuid4().hex
        self.admin = self.user("root", "admin")

    def user(self, name, *roles):
        return User(self.server, name, roles, self.name)


def data_of(events, name):
    return [data for event, data, _ in events if event == name]


def spoken(events):
    """The text that a client shows: the tokens since the last reset."""
    text = ""
    for name, data, _ in events:
        text = "" if name == "reset" else text + data["text"] if name == "token" else text
    return text
