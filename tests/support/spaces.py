"""A workspace, and a WebSocket, as one user has them."""

import json
from contextlib import contextmanager

from websockets.sync.client import connect

from support.api import ok
from support.waiting import eventually


class Space:
    def __init__(self, user, id):
        self.user, self.id, self.url = user, id, f"/api/workspaces/{id}"

    @classmethod
    def create(cls, user, *agents, **spec):
        participants = [{"slug": each} if isinstance(each, str) else each for each in agents]
        body = {"name": "Launch", "agents": participants, **spec}
        return cls(user, ok(user.post("/api/workspaces", json=body))["id"])

    def seen_by(self, user):
        return Space(user, self.id)

    def get(self, path="", **params):
        return ok(self.user.get(self.url + path, params=params))

    def post(self, path, **body):
        return self.user.post(self.url + path, json=body)

    def send(self, content, **rest):
        return ok(self.post("/messages", content=content, **rest))

    def messages(self, **params):
        page = self.get("/messages", limit=1000, **params)
        more = page["next"] and self.messages(**params | {"after": page["next"]})
        return page["items"] + (more or [])

    def settled(self, seconds=60, **params):
        """The messages, once none is pending."""
        eventually(lambda: not self.get("/messages", status="pending", limit=1)["items"], seconds)
        return self.messages(**params)

    def said(self, **params):
        return [(each["sender"], each["content"]) for each in self.settled(**params)]

    def delivery(self, message, status):
        """The message's first delivery, once it has this status."""

        def reached():
            found = self.get(f"/messages/{message['id']}")["deliveries"]
            return found and found[0]["status"] == status and found[0]

        return eventually(reached)

    def take(self, agent, **options):
        return ok(self.post(f"/agents/{agent}/take", **options))

    def ack(self, taken, **body):
        return self.post(f"/deliveries/{taken['delivery_id']}/ack", **body)


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.frames = []
        """All that have come."""
        self._unread = []

    def next(self, type, **fields):
        """The first unread frame of this type that has these fields."""
        wanted = {"type": type, **fields}.items()
        while True:
            for index, frame in enumerate(self._unread):
                if wanted <= frame.items():
                    return self._unread.pop(index)
            self._receive()

    def skip(self):
        """Count all that has come as read."""
        self._unread.clear()

    def _receive(self):
        self.frames.append(json.loads(self.connection.recv(60)))
        self._unread.append(self.frames[-1])
        return self.frames[-1]

    def ask(self, type, **fields):
        """The server's reply: an `ok` or an `error`."""
        self.connection.send(json.dumps({"type": type, "id": 7, **fields}))
        while self._receive().get("id") != 7:
            pass
        return self._unread.pop()

    def subscribe(self, **subject):
        reply = self.ask("subscribe", **subject)
        assert reply["type"] == "ok", reply
        return self


def socket_url(server):
    return server.url.replace("http", "ws", 1) + "/ws"


@contextmanager
def socket_of(user, **options):
    headers = {"Authorization": user.headers["Authorization"]}
    options = {"proxy": None, "open_timeout": 60, "close_timeout": 0.1, "max_size": None} | options
    with connect(socket_url(user.server), additional_headers=headers, **options) as connection:
        yield Socket(connection)
