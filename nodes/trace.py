"""Adding to a task's trace. `state/stores/reports/task_trace.py` reads what this writes.

Nothing here waits: an entry goes out with the run's next commit.
"""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from interlock.nodes.clients.outbound import redact
from interlock.nodes.run_context import RunContext
from interlock.state.base.json_data import plain
from interlock.state.base.pace import off_the_loop
from interlock.state.db.journal import Rows
from interlock.state.records.traces import EmbeddingRequest, Exchange
from interlock.state.stores.runs import traces
from interlock.state.stores.runs.tool_calls import ToolCall
from interlock.state.stores.runs.traces import NewEntry


def current_node() -> str | None:
    """Return the name of the graph's node that is running."""
    config = var_child_runnable_config.get() or {}
    node: str | None = config.get("metadata", {}).get("langgraph_node")
    return node


def model_entry(
    context: RunContext, exchange: Exchange, *, agent: str, node: str | None, is_draft: bool = False
) -> NewEntry:
    """Return the entry for a call to a model that has just ended."""
    request = exchange.request
    reply = exchange.reply
    head = {
        "agent": agent,
        "node": node,
        "is_draft": is_draft,
        "model": request.model,
        "settings": request.settings,
        "http_status": exchange.http_status,
        "ending": reply and {"finish_reason": reply.finish_reason, "reasoning": reply.reasoning},
    }
    # The reply stands last among the messages, as it will in the next prompt.
    return NewEntry(
        id=exchange.id,
        kind="model",
        started=time.time() - exchange.seconds,
        seconds=exchange.seconds,
        parts=[head, {"tools": request.tools, "output": request.output}],
        messages=[*request.messages, reply.message] if reply else request.messages,
        quotes=list(context.quoted_memories.values()),
    )


def embedding_entry(request: EmbeddingRequest, seconds: float, *, agent: str) -> NewEntry:
    """Return the entry for a request to an embedding model that has just ended."""
    head = {
        "agent": agent,
        "model": request.model,
        "texts": request.texts,
        "failed": request.failed,
        "http_status": request.http_status,
    }
    started = time.time() - seconds
    return NewEntry(id=request.id, kind="embedding", started=started, seconds=seconds, parts=[head])


def route_entry(agent: str, chosen: str | None, detail: dict[str, Any]) -> NewEntry:
    """Return the entry for a choice that an agent has just made."""
    head = {"agent": agent, "chosen": chosen, "detail": detail}
    return NewEntry(id=uuid.uuid4(), kind="route", started=time.time(), parts=[head])


def tool_entry(call: ToolCall, args: Any, result: Any) -> NewEntry:
    """Return the entry for a call of an ungated tool that has just ended."""
    return NewEntry(
        id=call.id,
        kind="tool",
        started=time.time() - call.seconds,
        seconds=call.seconds,
        parts=[{"agent": call.agent, "name": call.name, "failed": call.failed}, args, result],
    )


def add_to_trace(context: RunContext, entry: NewEntry, *, urgent: bool = False) -> None:
    """Queue an entry in the journal, unless the run keeps no trace. Call it on the run's loop."""
    if context.keeps_trace:
        context.journal.write(context.run.fence, _rows_of(context, entry), urgent=urgent)


async def add_long_entry(context: RunContext, entry: NewEntry) -> None:
    """Do what `add_to_trace` does, but encode the entry in a thread."""
    if context.keeps_trace:
        rows = await off_the_loop(_rows_of, context, entry)
        context.journal.write(context.run.fence, rows, urgent=False)


def _rows_of(context: RunContext, entry: NewEntry) -> Rows:
    # Clients take connections' secrets out of what services say. These go straight to the graph.
    if headers := list(context.run.request.headers.values()):
        entry = replace(
            entry,
            parts=_without(headers, plain(entry.parts)),
            messages=_without(headers, plain(entry.messages)),
            quotes=[quote._replace(line=redact(quote.line, headers)) for quote in entry.quotes],
        )
    return traces.rows_of(entry)


def _without(secrets: Sequence[str], value: Any) -> Any:
    """Return JSON data with the secrets taken out of its texts."""
    match value:
        case str():
            return redact(value, secrets)
        case list():
            return [_without(secrets, item) for item in value]
        case dict():
            return {name: _without(secrets, item) for name, item in value.items()}
    return value
