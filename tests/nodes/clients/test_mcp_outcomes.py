"""What is known of a call to an MCP tool that gives no result."""

import asyncio
import json
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from support.api import ok
from support.mcp_service import STREAM, result, rpc_error, serve
from support.service import Service
from support.waiting import eventually

from interlock.nodes.clients.mcp import Command, Session
from interlock.nodes.clients.outbound import Outbound
from interlock.state.base.errors import DeclinedError, NotSentError, OutcomeUnknownError
from interlock.state.base.settings import Settings
from interlock.state.stores.access.connections import Connection

MAY_HAVE_ACTED = {
    "accepted": lambda call: (202, b""),
    "wrong content type": lambda call: (200, b"Paid", {"Content-Type": "text/plain"}),
    "not JSON-RPC": lambda call: (200, {"paid": True}),
    "see other": lambda call: (303, b"", {"Location": "/receipt"}),
    "server error": lambda call: (500, b"Traceback"),
    "server error that claims a refusal": lambda call: (502, rpc_error(call, -32600)),
    "internal error": lambda call: (200, rpc_error(call, -32603)),
    "empty stream": lambda call: (200, b"", STREAM),
    "hangs up": lambda call: None,
}
REFUSED = {
    "unauthorised": lambda call: (401, b"Traceback"),
    "too many": lambda call: (429, b""),
    "bad request": lambda call: (400, rpc_error(call, -32603)),
    "invalid params": lambda call: (200, rpc_error(call, -32602)),
    "no such method, streamed": lambda call: (
        200,
        f"data: {json.dumps(rpc_error(call, -32601))}\n\n".encode(),
        STREAM,
    ),
    "moved, then forbidden": lambda call: (
        (403, b"") if call.path == "/new" else (307, b"", {"Location": "/new"})
    ),
}


def save_payer(admin, service):
    admin.connect("till", service.url, kind="mcp")
    admin.save("payer", type="tool", mcp=[{"connection": "till", "tools": ["pay"]}])


@pytest.mark.parametrize("reply", MAY_HAVE_ACTED)
def test_a_tool_that_may_have_acted_is_called_again_only_by_a_person(admin, model, service, reply):
    calls = serve(service, MAY_HAVE_ACTED[reply])
    save_payer(admin, service)
    model.otherwise([("pay", {})])  # a model that always wants to pay
    task = admin.say("payer", "Pay")
    [question] = admin.inbox()
    assert (task["status"], question["kind"], len(calls)) == ("input_required", "outcome", 1)
    model.say("Paid.")
    ok(admin.decide(question["id"], "respond", message="It was paid."))
    assert (admin.outcome("payer", task)["content"], len(calls)) == ("Paid.", 1)


@pytest.mark.parametrize("reply", REFUSED)
def test_a_refusal_by_the_server_asks_nobody(org, admin, model, service, reply):
    serve(service, REFUSED[reply])
    save_payer(admin, service)
    model.say([("pay", {})], "That did not work.")
    assert org.user("ann").say("payer", "Pay")["content"] == "That did not work."
    assert admin.inbox() == []
    assert "refused" in model.requests[-1]["messages"][-1]["content"]


@asynccontextmanager
async def session_with(server):
    session = Session("till", server, Outbound(Settings()))
    await session.list_tools()
    yield session
    session.task.cancel()
    await session.task


def at(url):
    return Connection("till", url, {}, trusted=True)


@pytest.mark.anyio
@pytest.mark.parametrize("reply", [*MAY_HAVE_ACTED, *REFUSED])
async def test_the_session_reports_what_the_server_really_said(service, reply):
    serve(service, (MAY_HAVE_ACTED | REFUSED)[reply])
    async with session_with(at(service.url)) as session:
        with pytest.raises(DeclinedError if reply in REFUSED else OutcomeUnknownError) as raised:
            await session.call("pay", {}, uuid.uuid4(), 30)
    assert "no answer within" not in str(raised.value)
    assert "Traceback" not in str(raised.value)


@pytest.mark.anyio
async def test_a_call_to_a_server_that_has_gone_was_not_sent():
    service = Service().__enter__()
    serve(service, MAY_HAVE_ACTED["accepted"])
    async with session_with(at(service.url)) as session:
        service.__exit__()
        with pytest.raises(NotSentError):
            await session.call("pay", {}, uuid.uuid4(), 30)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("tool", "failure"),
    [("refuse", DeclinedError), ("ask", OutcomeUnknownError), ("crash", OutcomeUnknownError)],
)
async def test_over_stdio_only_the_servers_own_refusal_counts(tool, failure):
    script = str(Path(__file__).with_name("unruly_mcp.py"))
    async with session_with(Command(command=sys.executable, args=[script])) as session:
        assert await session.call("in_two_rounds", {}, uuid.uuid4(), 30) == ("done", False, [])
        with pytest.raises(failure):
            await session.call(tool, {}, uuid.uuid4(), 30)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("text", "times", "limit"),
    [("x", 50_000_000, "20,000,000 bytes"), ("0,", 250_001, "250,000 values")],
)
async def test_a_child_process_is_ended_for_a_reply_past_the_limits(text, times, limit):
    script = str(Path(__file__).with_name("unruly_mcp.py"))
    async with session_with(Command(command=sys.executable, args=[script])) as session:
        noise = {"text": "no JSON ", "times": 100_000}
        pid = int((await session.call("print_first", noise, uuid.uuid4(), 30)).text)
        with pytest.raises(OutcomeUnknownError) as raised:
            await session.call("print_first", {"text": text, "times": times}, uuid.uuid4(), 30)
    assert limit in raised.value.in_full
    assert not psutil.pid_exists(pid)


DEAF_SERVER = """
import json, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
results = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "serverInfo": {"name": "deaf", "version": "1"},
    },
    "tools/list": {"tools": []},
    "tools/call": {"content": [{"type": "text", "text": f"{os.getpid()} \\ud800"}]},
}
for request in map(json.loads, sys.stdin):
    found = results.get(request["method"])
    answer = {"result": found} if found else {"error": {"code": -32601, "message": "No"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
time.sleep(600)
"""


@pytest.mark.anyio
async def test_a_child_process_has_its_bad_text_cleaned_and_is_killed_if_it_will_not_end(
    monkeypatch,
):
    monkeypatch.setattr("interlock.nodes.clients.mcp_transports._SECONDS_TO_END", 0.05)
    async with session_with(Command(command=sys.executable, args=["-c", DEAF_SERVER])) as session:
        pid, rest = (await session.call("any", {}, uuid.uuid4(), 30)).text.split()
    assert rest == "\ufffd"
    await asyncio.to_thread(eventually, lambda: not psutil.pid_exists(int(pid)))


@pytest.mark.anyio
async def test_a_result_of_thousands_of_parts_keeps_every_text(service):
    rows = [f"row {n}" for n in range(3000)]
    parts = [{"type": "text", "text": row} for row in rows]
    parts.append({"type": "image", "mimeType": "image/png", "data": "AAAA"})
    serve(service, lambda call: result(call, {"content": parts}))
    async with session_with(at(service.url)) as session:
        *lines, note = (await session.call("pay", {}, uuid.uuid4(), 30)).text.splitlines()
    assert (lines, "left out" in note) == (rows, True)


@pytest.mark.anyio
async def test_a_list_of_tools_may_hold_more_values_than_a_result_but_not_too_many_tools(service):
    values = {"type": "object", "examples": [0] * 100_001}
    serve(service, lambda call: result(call, {"content": [], "structuredContent": values}), values)
    async with session_with(at(service.url)) as session:
        with pytest.raises(OutcomeUnknownError) as raised:
            await session.call("pay", {}, uuid.uuid4(), 30)
        assert "100,000 values" in raised.value.in_full
    async with session_with(at(service.url)) as session:
        tools = [{"name": "pay", "inputSchema": {"type": "object"}}] * 5001
        service.handler = lambda call: result(call, {"tools": tools}) if call.body else (405, b"")
        with pytest.raises(ConnectionError, match="more than 5,000 tools"):
            await session.list_tools()
