"""The MCP SDK's client against /mcp, with and without the handshake of older hosts."""

import anyio
import pytest
from mcp import MCPError
from support.api import Org, ok
from support.chats import mcp_host
from support.waiting import eventually

pytestmark = pytest.mark.anyio
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


@both_eras
async def test_an_agent_is_a_tool_that_reports_progress(admin, helper, model, mode):
    model.say("First.", "Second.")
    reports = []

    async def note(progress, total, message):
        reports.append(message)

    async with mcp_host(admin, mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        first = await client.call_tool("helper", {"message": "Hi"}, progress_callback=note)
        conversation = {"conversation_id": first.structured_content["conversation_id"]}
        second = await client.call_tool("helper", {"message": "More", **conversation})
    assert tools["helper"].description == "Helps\n- explain: Explains things"
    assert tools["helper"].input_schema["required"] == ["message"]
    assert (first.content[0].text, second.content[0].text) == ("First.", "Second.")
    assert "First." in [message["content"] for message in model.requests[1]["messages"]]
    assert first.structured_content["task_id"] in reports[0]
    assert "helper: answer" in reports


async def test_a_paused_call_is_fetched_later_and_no_tool_approves_it(refunds, finance, service):
    async with mcp_host(finance) as client:
        paused = await client.call_tool("refunds", {"message": "Order 7"})
        task = paused.structured_content
        assert (paused.is_error, task["status"]) == (False, "input_required")
        assert task["approvals"][0] in paused.content[0].text
        own = {tool.name for tool in (await client.list_tools()).tools if not tool.name.islower()}
        assert own == {"GetTask", "CancelTask"}
        still = await client.call_tool("GetTask", {"task_id": task["task_id"]})
        assert (still.structured_content["status"], service.calls) == ("input_required", [])

        ok(finance.decide(task["approvals"][0]))
        done = await client.call_tool("GetTask", {"task_id": task["task_id"]})
    assert (done.content[0].text, len(service.calls)) == ("done", 1)


async def test_a_paused_task_can_be_cancelled_and_only_by_its_owner(org, refunds, finance):
    async with mcp_host(org.user("requester")) as client, mcp_host(finance) as other:
        paused = await client.call_tool("refunds", {"message": "Order 7"})
        named = {"task_id": paused.structured_content["task_id"]}
        assert (await other.call_tool("CancelTask", named)).is_error
        assert len(finance.inbox()) == 1
        cancelled = await client.call_tool("CancelTask", named)
    assert (cancelled.structured_content["status"], finance.inbox()) == ("cancelled", [])


@both_eras
async def test_cancelling_a_call_cancels_its_task(admin, slow, service, mode):
    def cancelled():
        [thread] = admin.sdk.threads.search()
        return admin.sdk.runs.list(thread["thread_id"])[0]["status"] == "interrupted"

    async with mcp_host(admin, mode) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "slow", {"message": "Go"})
            await anyio.to_thread.run_sync(eventually, lambda: service.calls)
            group.cancel_scope.cancel()
        assert await anyio.to_thread.run_sync(eventually, cancelled)


async def test_mistakes_and_failures_are_told_to_the_model(admin, helper, server):
    async with mcp_host(admin) as client, mcp_host(Org(server).admin) as stranger:
        for tool, arguments, cause in [
            ("helper", {}, "message: Field required"),
            ("helper", {"message": "a\0"}, "NUL"),
            ("helper", {"message": "Hi", "approve": True}, "approve: Extra"),
            ("GetTask", {"task_id": "7"}, "task_id"),
            ("fails", {"message": "Go"}, "boom"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert cause in result.content[0].text
        with pytest.raises(MCPError, match="no tool 'helper'"):
            await stranger.call_tool("helper", {"message": "Hi"})


async def test_a_long_list_of_tools_comes_in_pages(admin):
    specs = {f"agent-{number:03}": {"type": "context"} for number in range(501)}
    ok(admin.post("/api/agents", json={"agents": specs}))
    async with mcp_host(admin) as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
    names = [tool.name for tool in (*first.tools, *second.tools)]
    assert len(names) == len(set(names))
    assert {*specs, "echo"} <= set(names)
    assert second.next_cursor is None


async def test_a_bad_token_is_refused(admin):
    with pytest.raises((MCPError, ExceptionGroup)):
        async with mcp_host(admin, token="Bearer none") as client:
            await client.list_tools()
    assert admin.post("/mcp", json={}, headers={"Authorization": "Bearer none"}).status_code == 401
