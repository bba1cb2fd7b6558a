"""The commands that start and answer runs. They submit exactly as the `/runs` routes do."""

from typing import Any, Literal, Self
from uuid import UUID

from pydantic import Field, model_validator

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body, RunBody
from interlock.server.protocols.langgraph.interrupts import Viewer
from interlock.server.protocols.langgraph.protocol.events import (
    MODES,
    Namespace,
    ProtocolEvent,
    RunTranslator,
)
from interlock.server.protocols.langgraph.protocol.feed import find_visible_thread, seq_before_run
from interlock.server.protocols.langgraph.submitting import start_from_body
from interlock.state.base import errors
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import Input, Labels, Strict
from interlock.state.base.json_pieces import loads_in_pieces
from interlock.state.records.runs import Run
from interlock.state.stores.runs import events, runs, threads

Reply = dict[str, Any]
ErrorCode = Literal[
    "invalid_argument",
    "no_such_interrupt",
    "no_such_run",
    "no_such_subscription",
    "not_supported",
    "permission_denied",
    "unknown_command",
    "unknown_error",
]

# The protocol's commands that `execute_command` does not serve, and what to use instead.
_UNSUPPORTED_ALTERNATIVES = {
    "input.inject": "POST /threads/{id}/state",
    "state.get": "GET /threads/{id}/state",
    "state.listCheckpoints": "POST /threads/{id}/history",
    "state.fork": "run.start with config.configurable.checkpoint_id",
    "subscription.subscribe": "POST /threads/{id}/stream/events, or a WebSocket",
    "subscription.reconnect": "subscription.subscribe with since",
}


class Command(Input):
    """A command of the thread protocol. Its reply bears the same `id`."""

    id: int = Field(ge=0, lt=2**53)
    method: str
    params: dict[str, Any] = {}

    def success(self, result: dict[str, Any], **rest: Any) -> Reply:
        """Return the reply that says that this command succeeded."""
        return {"type": "success", "id": self.id, "result": result, **rest}


def error_reply(command_id: int | None, code: ErrorCode, message: object) -> Reply:
    """Return the reply that says that a command failed."""
    return {"type": "error", "id": command_id, "error": code, "message": str(message)}


async def execute_command(core: Core, caller: Caller, thread_id: UUID, command: Command) -> Reply:
    """Execute a command on a thread, and return its reply.

    A refusal is a reply too, unless it is that the caller may not see the thread.
    """
    try:
        match command.method:
            case "run.start":
                run = await _start_run(core, caller, thread_id, command.params)
            case "input.respond":
                responses = Responses.parse(command.params)
                run = await _answer_interrupts(core, caller, thread_id, responses)
            case "agent.getTree":
                query = TreeQuery.parse(command.params)
                tree = await _subgraph_tree(core, caller, thread_id, query)
                return command.success({"tree": tree})
            case method if method in _UNSUPPORTED_ALTERNATIVES:
                advice = f"{method} is not served here. Use {_UNSUPPORTED_ALTERNATIVES[method]}."
                return error_reply(command.id, "not_supported", advice)
            case method:
                return error_reply(command.id, "unknown_command", f"There is no command {method}.")
    except errors.UnavailableError:
        raise
    except errors.InterlockError as error:
        if isinstance(error, errors.NotFoundError):
            await find_visible_thread(core, caller, thread_id)  # raises if it is someone else's
        return error_reply(command.id, _error_code(command.method, error), error)
    return command.success({"run_id": run.id}, meta={"applied_through_seq": seq_before_run(run)})


def _error_code(method: str, error: errors.InterlockError) -> ErrorCode:
    """Return the protocol's code for an error that a command raised."""
    match error:
        case errors.ForbiddenError():
            return "permission_denied"
        case errors.NotFoundError() | errors.ConflictError() if method == "input.respond":
            return "no_such_interrupt"
        case errors.NotFoundError() if method == "agent.getTree":
            return "no_such_run"
        case errors.InvalidError() | errors.NotFoundError():
            return "invalid_argument"
    return "unknown_error"


async def _submit_run(core: Core, caller: Caller, thread_id: UUID, fields: dict[str, Any]) -> Run:
    """Submit a run from the fields of a `RunBody`, logging what every channel needs."""
    body = RunBody.parse(fields | {"stream_mode": list(MODES), "stream_subgraphs": True})
    return await start_from_body(core, Viewer(caller), thread_id, body, streamed=True)


async def _start_run(core: Core, caller: Caller, thread_id: UUID, params: dict[str, Any]) -> Run:
    """Start a run, and create its thread if need be (`run.start`).

    On a paused thread, an input that has no `messages` answers the interrupt instead.
    """
    # JavaScript's client sends the strategy under both spellings.
    fields = {name: value for name, value in params.items() if name != "multitaskStrategy"}
    thread = await find_visible_thread(core, caller, thread_id)
    run_input = params.get("input")
    is_message = isinstance(run_input, dict) and "messages" in run_input
    is_paused = thread and thread.interrupts and not thread.busy
    if is_paused and run_input is not None and not is_message:
        fields |= {"input": None, "command": {"resume": run_input}}
    return await _submit_run(core, caller, thread_id, {"if_not_exists": "create"} | fields)


class Answer(Strict):
    """The answer to one interrupt."""

    interrupt_id: str = Field(pattern="^[0-9a-f]{32}$")
    response: Any = None
    namespace: Namespace = ()
    """Accepted and ignored: an interrupt's id names it in any subgraph."""


class Responses(Body):
    """The parameters of `input.respond`: answers, and options for the run that resumes."""

    responses: list[Answer] = Field(min_length=1)
    update: Any = None
    goto: Any = None
    config: dict[str, Any] | None = None
    context: Labels | None = None
    metadata: Labels | None = None
    strict_resume: bool = True

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Accept a single answer's fields in place of a list of `responses`."""
        if "responses" in data:
            return data
        single = {name: data[name] for name in data.keys() & Answer.model_fields}
        return {name: data[name] for name in data.keys() - single} | {"responses": [single]}

    @model_validator(mode="after")
    def _refuse_duplicates(self) -> Self:
        if len({answer.interrupt_id for answer in self.responses}) < len(self.responses):
            raise ValueError("an interrupt is answered twice")
        return self


async def _answer_interrupts(core: Core, caller: Caller, thread_id: UUID, params: Responses) -> Run:
    """Resume a paused thread with answers to its interrupts (`input.respond`)."""
    thread = await threads.find(core.db, thread_id)
    if not (thread and thread.target and thread.org == caller.org):
        raise errors.NotFoundError("No interrupt on this thread waits for an answer.")
    answers = {answer.interrupt_id: answer.response for answer in params.responses}
    fields = params.model_dump(include={"config", "context", "metadata"}) | {
        "assistant_id": str(thread.target.assistant_id),
        "command": {"resume": answers, "update": params.update, "goto": params.goto},
    }
    return await _submit_run(core, caller, thread_id, fields)


class TreeQuery(Body):
    """The parameters of `agent.getTree`. With no `run_id`, it means the latest run."""

    run_id: UUID | None = None


async def _subgraph_tree(
    core: Core, caller: Caller, thread_id: UUID, query: TreeQuery
) -> dict[str, Any]:
    """Return a run and its subgraphs as a tree, with their status so far (`agent.getTree`)."""
    await threads.get(core.db, caller, thread_id)
    latest = await runs.of_thread(core.db, thread_id, limit=1)
    run = await runs.find(core.db, query.run_id) if query.run_id else next(iter(latest), None)
    if run is None or run.thread_id != thread_id:
        raise errors.NotFoundError("There is no such run on this thread.")
    root = {"namespace": (), "status": "started", "graph_name": run.target.name, "children": []}
    nodes: dict[Namespace, dict[str, Any]] = {(): root}
    for event in await _lifecycle_events(core, caller, run):
        path = event.namespace
        if path not in nodes:
            graph_name = event.data["graph_name"]
            nodes[path] = {"namespace": path, "graph_name": graph_name, "children": []}
            nodes[path[:-1]]["children"].append(nodes[path])
        nodes[path]["status"] = event.data["event"]
    return root


async def _lifecycle_events(core: Core, caller: Caller, run: Run) -> list[ProtocolEvent]:
    """Return a run's lifecycle events so far, without waiting for it to end."""
    translator = RunTranslator(run, caller)
    lifecycle: list[ProtocolEvent] = []
    page, _ = await events.read(core.db, run.id, 0)
    while page:
        async for batch in events.in_batches(core.db, run.id, page):
            for logged in batch:
                data = await loads_in_pieces(logged.data)
                lifecycle += filter(_is_lifecycle, translator.translate(logged, data))
        page, _ = await events.read(core.db, run.id, page[-1].seq)
    if run.ended:
        lifecycle += filter(_is_lifecycle, translator.finish(run))
    return lifecycle


def _is_lifecycle(event: ProtocolEvent) -> bool:
    return event.method == "lifecycle"
