"""The commands that start and answer runs. They submit exactly as the `/runs` routes do."""

from contextlib import aclosing
from typing import Any, Self
from uuid import UUID

from pydantic import Field, model_validator

from interlock.server.core import Core
from interlock.server.protocols.langgraph.bodies import Body, RunBody
from interlock.server.protocols.langgraph.protocol.events import MODES, Namespace, Narration, Said
from interlock.server.protocols.langgraph.protocol.feed import before, find_own
from interlock.server.protocols.langgraph.submitting import start
from interlock.server.runs.follow import follow_run
from interlock.state.base import errors
from interlock.state.base.caller import Caller
from interlock.state.base.json_data import Input, Strict
from interlock.state.records.runs import Run
from interlock.state.stores.runs import events, runs, threads

Reply = dict[str, Any]

_OVER_HTTP = {
    "input.inject": "POST /threads/{id}/state",
    "state.get": "GET /threads/{id}/state",
    "state.listCheckpoints": "POST /threads/{id}/history",
    "state.fork": "run.start with config.configurable.checkpoint_id",
    "subscription.subscribe": "POST /threads/{id}/stream/events, or a WebSocket",
    "subscription.reconnect": "subscription.subscribe with since",
}


class Command(Input):
    id: int = Field(ge=0, lt=2**53)
    method: str
    params: dict[str, Any] = {}

    def success(self, result: dict[str, Any], **rest: Any) -> Reply:
        return {"type": "success", "id": self.id, "result": result, **rest}


def failure(command_id: int | None, code: str, message: object) -> Reply:
    return {"type": "error", "id": command_id, "error": code, "message": str(message)}


async def obey(core: Core, caller: Caller, thread_id: UUID, command: Command) -> Reply:
    """A refusal is a reply too, unless it is that the caller may not see the thread."""
    try:
        match command.method:
            case "run.start":
                run = await _start(core, caller, thread_id, command.params)
            case "input.respond":
                run = await _respond(core, caller, thread_id, Responses.parse(command.params))
            case "agent.getTree":
                tree = await _tree(core, caller, thread_id, TreeQuery.parse(command.params))
                return command.success({"tree": tree})
            case method if method in _OVER_HTTP:
                advice = f"{method} is not served here. Use {_OVER_HTTP[method]}."
                return failure(command.id, "not_supported", advice)
            case method:
                return failure(command.id, "unknown_command", f"There is no command {method}.")
    except errors.UnavailableError:
        raise
    except errors.InterlockError as error:
        if isinstance(error, errors.NotFoundError):
            await find_own(core, caller, thread_id)
        return failure(command.id, _code(command.method, error), error)
    return command.success({"run_id": run.id}, meta={"applied_through_seq": before(run)})


def _code(method: str, error: errors.InterlockError) -> str:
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


async def _submit(core: Core, caller: Caller, thread_id: UUID, fields: dict[str, Any]) -> Run:
    body = RunBody.parse(fields | {"stream_mode": list(MODES), "stream_subgraphs": True})
    return await start(core, caller, thread_id, body, streamed=True)


async def _start(core: Core, caller: Caller, thread_id: UUID, params: dict[str, Any]) -> Run:
    # JavaScript's client sends the strategy under both spellings.
    fields = {name: value for name, value in params.items() if name != "multitaskStrategy"}
    thread, given = await find_own(core, caller, thread_id), params.get("input")
    is_message = isinstance(given, dict) and "messages" in given
    if thread and thread.interrupts and not thread.busy and given is not None and not is_message:
        fields |= {"input": None, "command": {"resume": given}}
    return await _submit(core, caller, thread_id, {"if_not_exists": "create"} | fields)


class Answer(Strict):
    interrupt_id: str = Field(pattern="^[0-9a-f]{32}$")
    response: Any = None
    namespace: Namespace = ()
    """An interrupt's id names it in any subgraph."""


class Responses(Body):
    responses: list[Answer] = Field(min_length=1)
    update: Any = None
    goto: Any = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    strict_resume: bool = True

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, data: dict[str, Any]) -> dict[str, Any]:
        if "responses" in data:
            return data
        one = {name: data[name] for name in data.keys() & Answer.model_fields}
        return {name: data[name] for name in data.keys() - one} | {"responses": [one]}

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        if len({each.interrupt_id for each in self.responses}) < len(self.responses):
            raise ValueError("an interrupt is answered twice")
        return self


async def _respond(core: Core, caller: Caller, thread_id: UUID, given: Responses) -> Run:
    thread = await threads.find(core.db, thread_id)
    if not (thread and thread.target and thread.org == caller.org):
        raise errors.NotFoundError("No interrupt on this thread waits for an answer.")
    answers = {each.interrupt_id: each.response for each in given.responses}
    fields = given.model_dump(include={"config", "context", "metadata"}) | {
        "assistant_id": str(thread.target.assistant_id),
        "command": {"resume": answers, "update": given.update, "goto": given.goto},
    }
    return await _submit(core, caller, thread_id, fields)


class TreeQuery(Body):
    run_id: UUID | None = None


async def _tree(core: Core, caller: Caller, thread_id: UUID, query: TreeQuery) -> dict[str, Any]:
    """A run and its subgraphs, as far as they have come."""
    await threads.get(core.db, caller, thread_id)
    latest = await runs.of_thread(core.db, thread_id, limit=1)
    run = await runs.find(core.db, query.run_id) if query.run_id else next(iter(latest), None)
    if run is None or run.thread_id != thread_id:
        raise errors.NotFoundError("There is no such run on this thread.")
    narration = Narration(run, caller)
    told: list[Said] = []
    async with aclosing(follow_run(core, run.id)) as items:
        async for item in items:
            if isinstance(item, Run):
                told += narration.end(item)
                break
            told += [s for e in item for s in narration.feed(e) if s.method == "lifecycle"]
            if len(item) < events.PAGE and not run.ended:
                break
    root = {"namespace": (), "status": "started", "graph_name": run.target.name, "children": []}
    nodes: dict[Namespace, dict[str, Any]] = {(): root}
    for _, path, data, _ in (said for said in told if said.method == "lifecycle"):
        if path not in nodes:
            nodes[path] = {"namespace": path, "graph_name": data["graph_name"], "children": []}
            nodes[path[:-1]]["children"].append(nodes[path])
        nodes[path]["status"] = data["event"]
    return root
