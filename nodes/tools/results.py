"""What a model is told of its calls: their results, or what became of those that have none."""

import uuid
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from typing_extensions import TypedDict

from interlock.nodes.actions.asking import Refusal
from interlock.nodes.clients.models.context_window import cut_to_length
from interlock.nodes.prompts.messages import words_of
from interlock.nodes.run_context import current_run_context
from interlock.state.base.json_data import as_text, clean_text
from interlock.state.records import sentences
from interlock.state.specs.policy import digest
from interlock.state.stores.approvals import approvals, ledger

_OURS = "recorded"
"""Marks a result that the server wrote. Chat front ends close open calls with their own."""


class Result(TypedDict, total=False):
    tool_output: str
    failed: bool
    connection: str
    session: str


def call_key(message_id: str, call: ToolCall) -> uuid.UUID:
    """The call's key in the ledger. It is made from the message, so a later turn can find it."""
    what = digest({"name": call["name"], "args": call["args"]}, None)
    return uuid.uuid5(current_run_context().run.thread_id, f"tool {message_id} {call['id']} {what}")


def result_message(call: ToolCall, output: Any, limit: int, **marks: Any) -> ToolMessage:
    """`output` is a `Result`, or any value as a success. It is cut to `limit` characters."""
    is_result = isinstance(output, dict) and "tool_output" in output
    result = output if is_result else {"tool_output": output}
    return ToolMessage(
        cut_to_length(clean_text(as_text(result["tool_output"])), limit) or "Done.",
        name=call["name"],
        tool_call_id=call["id"],
        status="error" if result.get("failed") else "success",
        response_metadata={_OURS: True, **marks},
    )


def refusal_message(call: ToolCall, refusal: Refusal, limit: int) -> ToolMessage:
    result = {"tool_output": refusal.text, "failed": "rejected" in refusal.marks}
    return result_message(call, result, limit, **refusal.marks)


async def paired(messages: Sequence[BaseMessage], limit: int) -> list[BaseMessage]:
    """The messages with each call followed by its result, as providers want them."""
    told: list[BaseMessage] = []
    for index, message in enumerate(messages):
        if isinstance(message, ToolMessage):
            continue
        if not isinstance(message, AIMessage):
            told.append(message)
            continue
        told.append(AIMessage(words_of(message), tool_calls=message.tool_calls))
        following = takewhile(lambda each: isinstance(each, ToolMessage), messages[index + 1 :])
        results = [each for each in following if isinstance(each, ToolMessage)]
        for call in message.tool_calls:
            given = next((each for each in results if each.tool_call_id == call["id"]), None)
            if not (given and _OURS in given.response_metadata):
                given = await _from_the_ledger(str(message.id), call, limit) or given
            never_ran = {"tool_output": "The call was cancelled before it ran.", "failed": True}
            told.append(given or result_message(call, never_ran, limit))
    return told


async def _from_the_ledger(message_id: str, call: ToolCall, limit: int) -> ToolMessage | None:
    """What became of the call. None if nothing is on record about it."""
    scope, key = current_run_context(), call_key(message_id, call)
    effect = await ledger.get(scope.db, key)
    approval = await approvals.latest_of_action(scope.db, scope.run.thread_id, key)
    if effect.done:
        message = result_message(call, effect.result, limit)
        if approval and approval.action["args"] != call["args"]:
            note_edit(message, approval.action["args"])
        return message
    if approval and approval.status == "pending":
        fate = sentences.what_waits([approval])
    elif approval and approval.status not in {"asking", "approved"}:
        return refusal_message(call, Refusal.by(approval), limit)
    elif effect.tries:
        fate = "The call was cut off while it ran, and may or may not have happened."
    elif approval:
        fate = "The call has not been made."
    else:
        return None
    return result_message(call, {"tool_output": fate, "failed": True}, limit)


def note_edit(message: ToolMessage, args: dict[str, Any]) -> None:
    message.content = f"An approver changed the arguments to {as_text(args)}.\n{message.text}"
