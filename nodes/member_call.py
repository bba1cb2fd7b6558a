"""The node of a tool loop in which another agent answers one call, as a subgraph."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_HIDDEN, TAG_NOSTREAM

from interlock.nodes.actions.access import no_longer_allowed
from interlock.nodes.actions.gate import Gate
from interlock.nodes.actions.ledger import recorded_result
from interlock.nodes.actions.questions import ask_and_wait
from interlock.nodes.actions.refusal import Refusal
from interlock.nodes.actions.server_loop import await_in_run
from interlock.nodes.prompts.memory import AgentMemory, lending_memory
from interlock.nodes.prompts.reminder import without_reminder
from interlock.nodes.run_context import (
    Handover,
    current_handover,
    current_run_context,
    handing_over,
)
from interlock.nodes.selection.router import Selection, log_selection
from interlock.nodes.tools.conversation import HAND_BACK
from interlock.nodes.tools.members import MemberResult, MemberTool, member_result_message
from interlock.nodes.tools.results import call_key, failure_message, note_edit, refusal_message
from interlock.state.base.errors import ActionError, ModelError, NotFoundError
from interlock.state.base.loops import await_on
from interlock.state.base.tracing import span
from interlock.state.graph import AgentState, MemberCall, Node, subgraph_answer
from interlock.state.records.approvals import Approval
from interlock.state.records.marks import AnswerMarks, CallMarks, with_note_if_cut
from interlock.state.records.writes import describe_failure
from interlock.state.specs.policy import Action, ApprovalPolicy, digest
from interlock.state.stores.actions import ledger
from interlock.state.stores.approvals import approvals

_NOT_STREAMED: RunnableConfig = {"tags": [TAG_NOSTREAM, TAG_HIDDEN]}
_DUPLICATE = "This is the same as another call in your message, and only that one was made."

_RunMember = Callable[[AgentState], Awaitable[Any]]


@dataclass(frozen=True, kw_only=True)
class CallingAgent:
    """The agent whose model calls a member."""

    name: str
    policy: ApprovalPolicy | None
    """Its own approval, if that covers calls to this member."""
    memory: AgentMemory | None
    max_result_characters: int


def member_call_node(caller: CallingAgent, member: MemberTool) -> Node[MemberCall, AgentState]:
    """Return a node that gives a member one message, and appends its answer as the call's result.

    The call is no action. Each of the member's own passes its gate, and may pause the task.
    """
    graph = member.graph  # LangGraph finds a node's subgraph among the variables of its closure

    async def call_member(state: MemberCall) -> AgentState:
        callers_loop = asyncio.get_running_loop()  # a user's graph may have clients on it

        async def run_member(request: AgentState) -> Any:
            return await await_on(callers_loop, graph.ainvoke(request, _NOT_STREAMED))

        result = await await_in_run(_result_of_call(caller, member, run_member, state))
        return {"messages": [result]}

    return call_member


async def _result_of_call(
    caller: CallingAgent, member: MemberTool, run_member: _RunMember, state: MemberCall
) -> ToolMessage:
    """Return the member's answer, or why it was not asked."""
    call = state["call"]
    limit = caller.max_result_characters
    if member.is_barred:
        raise no_longer_allowed(member.name)
    if state["is_duplicate"]:
        return refusal_message(call, Refusal(_DUPLICATE), limit)
    context = current_run_context()
    key = call_key(state["message_id"], call)
    has_begun = (await ledger.get(context.db, key)).begun
    if context.run.request.stopping and not has_begun:
        return failure_message(call, f"The task was cancelled before {member.name} began.", limit)
    action = await _released(caller, member, state)
    if isinstance(action, Refusal):
        return refusal_message(call, action, limit)
    if not has_begun:
        log_selection(caller.name if member.is_stored else None, Selection(member.name, "called"))
    messages = [*state["earlier"], HumanMessage(action["args"]["message"])]

    async def ask() -> MemberResult:
        return await _ask_member(caller, member, run_member, {"messages": messages})

    # In the ledger, a later turn finds the answer even if this step is never saved.
    message = member_result_message(call, await recorded_result(key, member.name, ask), limit)
    if action["args"] != call["args"]:
        note_edit(message, action["args"])
    return message


async def _released(
    caller: CallingAgent, member: MemberTool, state: MemberCall
) -> Action | Refusal:
    """Return the call as it may be made, once the caller's own approval is met."""
    action: Action = {"name": member.name, "args": state["call"]["args"]}
    gate = Gate(caller.policy, caller.name)
    if not gate.holds(action):
        return action
    question = gate.question(
        current_run_context().step_key("member", digest(action, caller.policy)),
        "action",
        action,
        args_schema=member.parameters,
        action_id=call_key(state["message_id"], state["call"]),
    )
    answer = await ask_and_wait(question)
    return answer.action if answer.status == "approved" else Refusal.from_approval(answer)


async def _ask_member(
    caller: CallingAgent, member: MemberTool, run_member: _RunMember, request: AgentState
) -> MemberResult:
    """Run the member, and return its answer or its failure.

    A failure goes back to the calling model, so that it cuts off no member that works beside it.
    """
    members = (*current_handover().members, member.name)
    handover = Handover(chosen=True, members=members, from_agent=True)
    try:
        with (
            span(f"invoke_agent {member.name}", {"gen_ai.agent.name": member.name}),
            handing_over(handover),
            lending_memory(caller.memory),
        ):
            output = await run_member(request)
    except (ActionError, ModelError, NotFoundError) as error:
        # Its detail is for builders, and a model would pass it on to the user.
        notice = {"agent": member.name, "node": "tool", "notice": str(error)}
        current_run_context().emit("step", notice | {"detail": error.detail})
        return await _result(member, AIMessage(str(error)), has_failed=True)
    answer = subgraph_answer(output, request["messages"])
    if isinstance(output, dict) and output.get(HAND_BACK):
        answer = AIMessage("This request is not my work.")
    return await _result(member, answer, has_failed=False)


async def _result(member: MemberTool, answer: AIMessage, *, has_failed: bool) -> MemberResult:
    """Return an answer as a result, marked with how the task's actions have gone so far."""
    context = current_run_context()
    run = context.run
    marks = AnswerMarks.of(answer)
    writes = await ledger.writes_of(context.db, run.task_id, run.thread_id)
    text = without_reminder(answer) or "It gave no answer."
    if has_failed:
        text = describe_failure(text, writes)
    text = with_note_if_cut(text, marks.incomplete)
    write_error = None
    if writes and writes[-1].fate == "failed":
        write_error = f"The action {writes[-1].name} has failed."
    named = [member.name, marks.resolved_by, *marks.contributors]
    call_marks = CallMarks(
        approved=any(map(_released_a_call, await approvals.of_task(context.db, run))),
        rejected=marks.rejected,
        joined_task=marks.joined_task,
        tried_write=bool(writes),
        write_error=write_error,
        contributors=tuple(dict.fromkeys(filter(None, named))),
        member_calls=marks.calls,
    )
    failed = has_failed or marks.rejected or marks.failed_call is not None
    return MemberResult(tool_output=text, failed=failed, marks=call_marks.as_metadata())


def _released_a_call(approval: Approval) -> bool:
    """Return whether people have approved an outward call, and not just a message to a member."""
    is_about_call = approval.kind == "action" and approval.request is not None
    return is_about_call and approval.status == "approved"
