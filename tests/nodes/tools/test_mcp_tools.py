"""Tool agents against real MCP servers, over stdio and streamable HTTP."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.api import Org, data_of, ok
from support.bytecode import share_bytecode
from support.cluster import free_port
from support.needs import fetch
from support.waiting import eventually

from interlock.server.testing import Server

COUNTER = str(Path(__file__).with_name("counter_mcp.py"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    (folder / "files").mkdir()
    return folder


@pytest.fixture(scope="module")
def server(folder, model_env):
    env = {"ZONE": "Europe/Lisbon", "KEY": "$OPENAI_BASE_URL"}
    servers = {
        "counter": {"command": sys.executable, "args": [COUNTER], "env": env},
        "private": {"command": sys.executable, "args": [COUNTER], "orgs": ["demo"]},
        "time": {"command": "time/bin/mcp-server-time", "args": ["--local-timezone", "UTC"]},
        "files": {"command": "node_modules/.bin/mcp-server-filesystem", "args": ["files"]},
    }
    config = folder / "langgraph.json"
    config.write_text(json.dumps({"mcp_servers": servers}))
    with Server(folder / "data", ["--config", str(config)], model_env) as server:
        yield server


class HttpCounter:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self.process = subprocess.Popen([sys.executable, COUNTER, str(self.port)])
        eventually(listens)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def remote():
    counter = HttpCounter()
    counter.start()
    yield counter
    counter.stop()


def quoting(request):
    return request["messages"][-1]["content"]


def call(user, model, tool, args=None, **rest):
    """Have the agent `worker` make one call, and answer with its result."""
    model.say([(tool, args or {})], quoting)
    return user.say("worker", "Go", **rest)


def test_the_time_server(admin, model, folder):
    fetch("uv", "venv", folder / "time", "--python", sys.executable)
    fetch("uv", "pip", "install", "--python", folder / "time", "mcp-server-time==2026.10.19")
    share_bytecode(folder / "time")
    admin.save("worker", type="tool", mcp=[{"connection": "time", "tools": ["convert_time"]}])
    args = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "21:00:00+09:00" in call(admin, model, "convert_time", args)["content"]
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["convert_time"]


def test_the_filesystem_server_writes_only_after_approval(admin, model, folder):
    fetch(
        "npm",
        "install",
        "--no-audit",
        "--prefer-offline",
        "--prefix",
        folder,
        "@modelcontextprotocol/server-filesystem@2026.8.31",
    )
    source = {"connection": "files", "tools": ["read_text_file", "write_file"]}
    admin.save("worker", type="tool", mcp=[source], approval={"tools": ["write_file"]})
    note = folder / "files" / "note.txt"
    task = call(admin, model, "write_file", {"path": str(note), "content": "Grüße"})
    [approval] = admin.inbox()
    assert (approval["action"]["context"], note.exists()) == ({"connection": "files"}, False)
    ok(admin.decide(approval["id"]))
    assert admin.outcome("worker", task)["status"] == "completed"
    assert call(admin, model, "read_text_file", {"path": str(note)})["content"] == "Grüße"
    assert (
        "no such tool"
        in call(admin, model, "move_file", {"source": str(note), "destination": "x"})["content"]
    )


def test_each_user_has_a_session_and_hears_when_its_state_is_lost(org, model):
    tools = ["count", "settings"]
    counter = {"connection": "counter", "tools": tools}
    org.admin.save("worker", type="tool", mcp=[counter], duplicates="allow")
    one, other = org.user("one"), org.user("other")
    first = call(one, model, "count")
    same = {"conversation_id": first["conversation_id"]}
    assert call(one, model, "count", **same)["content"].startswith("count 2")
    assert call(other, model, "count")["content"].startswith("count 1")

    os.kill(int(first["content"].split()[-1]), signal.SIGKILL)
    lost, result = call(one, model, "count", **same)["content"].splitlines()
    assert ("state it kept is lost" in lost, result[:7]) == (True, "count 1")
    assert call(one, model, "count", **same)["content"].startswith("count 2")
    assert call(one, model, "settings")["content"] == "Europe/Lisbon [secret] after 3 hops"


def test_an_http_server_gets_its_key_and_may_restart(admin, model, remote):
    admin.connect("remote", remote.url, kind="mcp", headers={"X-Key": "marker-secret"})
    admin.save(
        "worker", type="tool", mcp=[{"connection": "remote", "tools": ["count", "who.asks"]}]
    )
    assert call(admin, model, "who_asks")["content"] == "key [secret]"
    remote.stop()
    remote.start()
    assert call(admin, model, "count")["content"].startswith("count 1")


def test_healthy_tools_stay_when_other_servers_are_down_or_silent(admin, model, remote):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        admin.connect("silent", f"http://127.0.0.1:{silent.getsockname()[1]}/mcp", kind="mcp")
        admin.connect("down", f"http://127.0.0.1:{free_port()}/mcp", kind="mcp")
        admin.connect("up", remote.url, kind="mcp")
        sources = [
            {"connection": "silent", "tools": ["a"], "timeout_seconds": 0.5},
            {"connection": "down", "tools": ["b"]},
            {"connection": "up", "tools": ["count"]},
        ]
        admin.save("worker", type="tool", mcp=sources)
        model.say([("count", {})], quoting)
        events = admin.say_streamed("worker", "Go")
    assert data_of(events, "done")[0]["content"].startswith("count")
    notices = " ".join(step.get("notice", "") for step in data_of(events, "step"))
    assert "'silent' gave no answer within 0.5 s" in notices
    assert "'down' is out of reach" in notices


def test_a_call_that_times_out_asks_a_person_unless_it_is_safe_to_repeat(admin, model, remote):
    admin.connect("up", remote.url, kind="mcp")
    source = {"connection": "up", "tools": ["read_slowly", "write_slowly"], "timeout_seconds": 2}
    admin.save("worker", type="tool", mcp=[source])
    assert "no answer within 2 s" in call(admin, model, "read_slowly")["content"]
    task = call(admin, model, "write_slowly")
    [approval] = admin.inbox()
    assert approval["kind"] == "outcome"
    ok(admin.decide(approval["id"], "respond", message="It was written."))
    assert admin.outcome("worker", task)["content"] == "It was written."


def test_a_command_is_the_operators_to_declare_and_to_share(server, admin, model):
    body = {"kind": "mcp", "url": "http://127.0.0.1/mcp", "command": "ls"}
    assert admin.put("/api/connections/mine", json=body).json()["errors"][0]["field"] == "command"
    for user in (admin, demo := Org(server, "demo").admin):
        user.save("worker", type="tool", mcp=[{"connection": "private", "tools": ["count"]}])
    assert "There is no connection 'private'" in admin.say("worker", "Go")["error"]
    assert call(demo, model, "count")["content"].startswith("count 1")


def test_an_unknown_outcome_outlasts_its_servers_outage(admin, model, remote):
    """Were the model told only that the server is down, it would make the call again."""
    admin.connect("up", remote.url, kind="mcp")
    source = {"connection": "up", "tools": ["write_slowly"], "timeout_seconds": 2}
    admin.save("worker", type="tool", mcp=[source], approval={})
    task = call(admin, model, "write_slowly")
    ok(admin.decide(task["approvals"][0]))
    [unknown] = admin.outcome("worker", task)["approvals"]
    admin.connect("up", f"http://127.0.0.1:{free_port()}/mcp", kind="mcp")
    ok(admin.decide(unknown, "respond", message="It was written."))
    assert admin.outcome("worker", task)["content"].endswith("It was written.")
