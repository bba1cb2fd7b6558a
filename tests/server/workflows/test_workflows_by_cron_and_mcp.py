"""Workflows on a cron, and as tools of the MCP server."""

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from support.api import NO_TLS, ok
from support.studio import human, step
from support.waiting import eventually

INPUTS = [{"name": "day", "required": True}]


def test_a_cron_runs_a_workflow_as_its_owner(studio):
    user = studio.requester
    ok(studio.put(step("a", input="{{ inputs.day }}"), inputs=INPUTS))
    faulty = {"assistant_id": "boss", "schedule": "* * * * *", "input": {"workflow": "flow"}}
    assert "inputs.day" in user.post("/runs/crons", json=faulty).json()["detail"]
    given = {"workflow": "flow", "inputs": {"day": "today"}}
    cron = user.sdk.crons.create("boss", schedule="* * * * * */2", input=given)
    try:
        done = eventually(lambda: ok(user.get("/api/executions?status=completed"))["items"])
    finally:
        user.sdk.crons.delete(cron["cron_id"])
    assert (cron["on_run_completed"], studio.settled(done[0])["content"]) == ("keep", "a(today)")
    assert studio.service.calls[0].json["user"] == "requester"


def test_a_workflow_is_an_mcp_tool_that_runs_to_a_real_pause(studio):
    user = studio.requester
    ok(studio.put(step("a", input="{{ inputs.day }}"), human("h", "a"), inputs=INPUTS))

    async def call(name, arguments):
        headers = {"Authorization": user.headers["Authorization"]}
        async with httpx2.AsyncClient(headers=headers, timeout=60, verify=NO_TLS) as http:
            transport = streamable_http_client(f"{user.server.url}/mcp", http_client=http)
            async with Client(transport) as client:
                tool = next(each for each in (await client.list_tools()).tools if each.name == name)
                return tool.input_schema, await client.call_tool(name, arguments)

    schema, paused = anyio.run(call, "Workflow_flow", {"inputs": {"day": "today"}})
    assert schema["properties"]["inputs"]["required"] == ["day"]
    task = paused.structured_content
    assert (task["status"], studio.sent("a")) == ("input_required", ["today"])
    ok(studio.approver.decide(studio.approver.inbox()[0]["id"]))
    _, done = anyio.run(call, "GetTask", {"task_id": task["task_id"]})
    assert done.content[0].text == "a(today)"
