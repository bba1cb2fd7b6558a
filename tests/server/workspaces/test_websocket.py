"""`/ws`, and the same log by server-sent events and by polling."""

import json
import socket as sockets
import threading

import httpx2
import pytest
from support.api import ok
from support.spaces import Socket, Space, socket_of, socket_url
from support.waiting import eventually
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from interlock.server.auth.tokens import Tokens
from interlock.state.base.caller import Caller


def test_it_carries_messages_status_tokens_and_presence(org, admin, writers, model):
    space, go = Space.create(admin, "writer", members=["member"]), threading.Event()
    model.say(lambda _: go.wait(60) and "One two three.")
    with socket_of(admin) as socket:
        socket.subscribe(workspace=space.id).next("agent", status="idle")
        with socket_of(org.user("member")) as one, socket_of(org.user("member")) as two:
            two.subscribe(workspace=space.id)
            one.subscribe(workspace=space.id)
            assert socket.next("presence", online=2)["users"] == ["member", "root"]
            sent = one.ask("send", workspace=space.id, message={"content": "count"})["message"]
        socket.next("agent", status="working", message_id=sent["id"])
        go.set()
        assert socket.next("token")["reply_to"] == sent["id"]
        said = [socket.next("message")["message"]["content"] for _ in range(2)]
        assert said == ["count", "One two three."]
        assert socket.next("status")["message"]["status"] == "delivered"
        socket.next("agent", status="idle")
        eventually(lambda: space.get("/presence")["users"] == ["root"])
    tokens = "".join(each["text"] for each in socket.frames if each["type"] == "token")
    assert "One two three.".startswith(tokens)


def test_a_socket_a_stream_and_polling_read_the_same_log(admin):
    space = Space.create(admin, "echo", context={"a": 1})
    space.send("hello")
    space.settled()
    first = space.get("/events", limit=2)
    polled = first["items"] + space.get("/events", after=first["next"])["items"]
    assert [each["type"] for each in polled] == ["context", "message", "message", "status"]
    with socket_of(admin) as socket:
        socket.subscribe(workspace=space.id, after=0).next("status")
        assert [each for each in socket.frames[1:] if "cursor" in each] == polled
    headers = {"Accept": "text/event-stream", "Last-Event-ID": str(polled[0]["cursor"])}
    with admin.stream("GET", f"{space.url}/events", headers=headers) as response:
        events = (
            each for each in httpx2.EventSource(response) if each.event in {"message", "status"}
        )
        assert [json.loads(next(events).data) for _ in range(3)] == polled[1:]


def test_a_ticket_opens_one_socket_and_nothing_else(server, admin):
    ticket = ok(admin.post("/api/tickets"))["ticket"]
    assert httpx2.get(f"{server.url}/api/workspaces?ticket={ticket}").status_code == 401
    with connect(f"{socket_url(server)}?ticket={ticket}", proxy=None) as connection:
        Socket(connection).subscribe(workspace=Space.create(admin).id)
    for refused in (ticket, server.token()):
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"{socket_url(server)}?ticket={refused}", proxy=None)


def test_it_closes_when_the_token_expires(server, org):
    key = (server._data_dir / "secret_key").read_text()
    user = org.user("brief")
    user.headers["Authorization"] = f"Bearer {Tokens(key).issue(Caller('brief', org.name), 4)}"
    with socket_of(user) as socket, pytest.raises(ConnectionClosed) as closed:
        socket.next("never")
    assert closed.value.rcvd.code == 4401


def test_a_member_who_is_removed_hears_no_more(org, admin):
    space = Space.create(admin, members=["member"])
    with socket_of(org.user("member")) as socket:
        socket.subscribe(workspace=space.id).next("presence")
        ok(admin.patch(space.url, json={"members": []}))
        space.send("secret")
        assert socket.next("error", workspace=space.id)["status"] == 404
        assert socket.ask("subscribe", workspace=space.id)["status"] == 404
        assert "secret" not in json.dumps(socket.frames)


def test_it_follows_a_task_across_its_pause_and_an_inbox_across_a_gap(org, admin, notifier):
    requester, approver = org.user("requester"), org.user("approver", "approver")
    notifier(approval={"quorum": 2})
    with socket_of(requester) as mine, socket_of(org.user("stranger")) as other:
        other.subscribe(approvals=True)
        with socket_of(approver) as inbox:
            inbox.subscribe(approvals=True)
            task = requester.say("notifier", "hello", wait=False)["task_id"]
            assert mine.subscribe(task=task).next("done")["data"]["status"] == "input_required"
            approval = inbox.next("approval")["approval"]["id"]
            ok(approver.decide(approval))
            voted = inbox.next("approval")
            assert len(voted["approval"]["decisions"]) == 1
        ok(admin.decide(approval))
        assert mine.next("done")["data"]["content"] == "done"
        with socket_of(approver) as inbox:
            inbox.subscribe(approvals=True, after=voted["cursor"])
            assert inbox.next("approval")["approval"]["status"] == "approved"
        assert other.ask("subscribe", task=task)["status"] == 404
        assert [each["type"] for each in other.frames] == ["ok", "error"]


def test_a_client_that_stops_reading_holds_up_nobody_and_misses_nothing(server, admin):
    space, narrow = Space.create(admin), sockets.socket()
    narrow.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 4096)
    narrow.connect(("127.0.0.1", httpx2.URL(server.url).port))
    stalling = socket_of(admin, sock=narrow, max_queue=1, compression=None, ping_interval=None)
    with stalling as slow, socket_of(admin) as quick:
        slow.subscribe(workspace=space.id)
        quick.subscribe(workspace=space.id)
        sent = []
        # First more than the kernel buffers, then more batches than the server does.
        for text in ["x" * 100_000] * 70 + ["small"] * 270:
            sent.append(space.send(text)["id"])
            assert quick.next("message")["message"]["id"] == sent[-1]
        assert [slow.next("message")["message"]["id"] for _ in sent] == sent


def test_a_bad_frame_gets_an_error_and_the_socket_goes_on(admin):
    space = Space.create(admin)
    with socket_of(admin) as socket:
        for text in ("{", "[]", '{"type": {}}', "[" * 5000, b"\xff", "x" * 1_000_001):
            socket.connection.send(text)
            assert socket.next("error")["status"] == 422
        for type, fields in [
            ("subscribe", {}),
            ("subscribe", {"workspace": space.id, "approvals": True}),
            ("subscribe", {"workspace": space.id, "after": 99}),
            ("subscribe", {"approvals": True, "after": "x"}),
            ("send", {"workspace": space.id, "message": {"content": "\0"}}),
        ]:
            assert socket.ask(type, **fields)["status"] == 422
        socket.subscribe(workspace=space.id).next("presence")
        assert socket.ask("unsubscribe", workspace=space.id)["type"] == "ok"
        eventually(lambda: space.get("/presence")["online"] == 0)
