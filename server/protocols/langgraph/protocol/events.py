"""A run's log as the protocol's events. The same log always gives the same events and numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from interlock.server.protocols.langgraph.protocol.messages import Message
from interlock.state.base.caller import Caller
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import Event, Run

Namespace = tuple[str, ...]

MODES = ("values", "updates", "messages-tuple", "custom", "tools", "tasks", "checkpoints")
"""What a run must log for every channel to be filled."""

_INTERRUPT = "__interrupt__"


class Said(NamedTuple):
    method: str
    namespace: Namespace
    data: Any
    node: str | None = None

    @property
    def channel(self) -> str:
        return self.method.partition(".")[0]


class Narration:
    """Feed it a run's events in order, and then the run as it ended."""

    def __init__(self, run: Run, viewer: Caller) -> None:
        self._run = run
        self._viewer = viewer
        self._begun = False
        self._subgraphs: dict[Namespace, bool] = {}
        """Whether each is still running."""
        self._messages: dict[str, Message | None] = {}
        self._asked_in: dict[str, Namespace] = {}
        self._values: list[Said] = []

    def feed(self, event: Event) -> Iterator[Said]:
        mode, *path = event.name.split("|")
        namespace, data = tuple(path), orjson.loads(event.data)
        if mode == "checkpoints":
            # Clients pair values with the checkpoint before them, and LangGraph sends it after.
            yield from self._enter(namespace)
            yield Said(mode, namespace, _checkpoint(data))
        yield from self._release_values()
        yield from self._enter(namespace)
        if self._run.target.agents and mode in {"messages", "custom"}:
            namespace = ()  # a team's members speak for the whole
        match mode:
            case "metadata":
                yield from self._begin()
            case "values" | "updates":
                yield from self._state(mode, namespace, data)
            case "messages":
                yield from self._message(namespace, *data)
            case "custom":
                is_named = isinstance(data, dict) and data.keys() == {"name", "payload"}
                yield Said(mode, namespace, data if is_named else {"payload": data})
            case "tools":
                yield Said(mode, namespace, data)
            case "tasks":
                yield Said(mode, namespace, data)
                yield from self._task(namespace, data)

    def end(self, run: Run) -> Iterator[Said]:
        yield from self._release_values()
        values = dict(run.output) if isinstance(run.output, dict) else run.output
        waiting = values.pop(_INTERRUPT, ()) if isinstance(values, dict) else ()
        if values is not None and "values" not in run.request.stream_mode:
            yield Said("values", (), values)
        error = run.error and failure_view(run.error, self._viewer)["message"]
        status = "completed" if run.status == "success" and not run.paused else "interrupted"
        status = "failed" if run.error else status
        cause = None if run.status == "success" else error or "The run was cancelled."
        yield from self._close_messages(cause)
        for each in waiting if run.paused else ():
            asked = {"interrupt_id": each["id"], "payload": each["value"], "value": each["value"]}
            yield Said("input.requested", self._asked_in.get(each["id"], ()), asked)
        yield from self._leave((), status, error)
        yield self._lifecycle((), status, error)

    def _lifecycle(self, namespace: Namespace, status: str, error: Any = None) -> Said:
        name = namespace[-1].partition(":")[0] if namespace else self._run.target.name
        failure = {"error": str(error)} if error and status == "failed" else {}
        return Said("lifecycle", namespace, {"event": status, "graph_name": name, **failure})

    def _begin(self) -> Iterator[Said]:
        if self._begun:
            yield from self._close_messages("Another worker took over, and repeats this step.")
            return
        self._begun = True
        yield self._lifecycle((), "running")
        if answers := (self._run.request.command or {}).get("resume"):
            yield Said("input.answered", (), {"interrupt_ids": list(answers)})

    def _enter(self, namespace: Namespace) -> Iterator[Said]:
        for path in (namespace[: depth + 1] for depth in range(len(namespace))):
            if path not in self._subgraphs:
                self._subgraphs[path] = True
                yield self._lifecycle(path, "started")

    def _leave(self, within: Namespace, status: str, error: Any) -> Iterator[Said]:
        for path, running in reversed(self._subgraphs.items()):
            if running and path[: len(within)] == within:
                self._subgraphs[path] = False
                yield self._lifecycle(path, status, error)

    def _task(self, namespace: Namespace, task: dict[str, Any]) -> Iterator[Said]:
        # A subgraph that pauses ends with the run, after the last of its values.
        if "result" in task and not task.get("interrupts"):
            error = task.get("error")
            cause = error.get("message") if isinstance(error, dict) else error
            path = (*namespace, f"{task['name']}:{task['id']}")
            yield from self._leave(path, "failed" if error else "completed", cause)

    def _state(self, mode: str, namespace: Namespace, data: Any) -> Iterator[Said]:
        if isinstance(data, dict):
            for each in data.pop(_INTERRUPT, ()):
                self._asked_in.setdefault(each["id"], namespace)
        if mode == "updates":
            for node, values in data.items():
                if not node.startswith("__"):
                    update = {"node": node, "values": {} if values is None else values}
                    yield Said(mode, namespace, update, node)
        else:
            self._values.append(Said(mode, namespace, data))
            if "checkpoints" not in self._run.request.stream_mode:
                yield from self._release_values()

    def _release_values(self) -> list[Said]:
        held, self._values = self._values, []
        return held

    def _message(
        self, namespace: Namespace, chunk: dict[str, Any], metadata: dict[str, Any]
    ) -> Iterator[Said]:
        """Other messages than a model's reach the client in `values`."""
        key, said = chunk["id"], []
        if chunk["type"] not in {"ai", "AIMessageChunk"}:
            return
        if key not in self._messages:
            self._messages[key] = new = Message(key, namespace, metadata.get("langgraph_node"))
            said.append(new.start())
        if message := self._messages[key]:
            said += message.add(chunk)
            if chunk["type"] == "ai" or chunk.get("chunk_position") == "last":
                said += message.finish()
                self._messages[key] = None
            yield from (Said("messages", namespace, data, message.node) for data in said)

    def _close_messages(self, cause: str | None) -> Iterator[Said]:
        for key, message in self._messages.items():
            if message:
                self._messages[key] = None
                for data in [message.fail(cause)] if cause else message.finish():
                    yield Said("messages", message.namespace, data, message.node)


def _checkpoint(data: dict[str, Any]) -> dict[str, Any]:
    parent = (data.get("parent_config") or {}).get("configurable", {}).get("checkpoint_id")
    return {
        "id": data["config"]["configurable"]["checkpoint_id"],
        **({"parent_id": parent} if parent else {}),
        "step": data["metadata"]["step"],
        "source": data["metadata"]["source"],
    }
