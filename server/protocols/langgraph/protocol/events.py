"""A run's log as the protocol's events. The same log always gives the same events and numbers."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from interlock.server.protocols.langgraph.protocol.messages import StreamedMessage
from interlock.state.base.caller import Caller
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import Event, Run

Namespace = tuple[str, ...]
"""The path to a subgraph, one `node:task_id` for each level. The root graph's is empty."""
LifecycleStatus = Literal["started", "running", "completed", "interrupted", "failed"]

MODES = ("values", "updates", "messages-tuple", "custom", "tools", "tasks", "checkpoints")
"""What a run must log for every channel to be filled."""

_INTERRUPT = "__interrupt__"


class ProtocolEvent(NamedTuple):
    """An event of the thread protocol, before it gets its number."""

    method: str
    namespace: Namespace
    data: Any
    node: str | None = None

    @property
    def channel(self) -> str:
        """The channel that carries the event: `input` for `input.requested`."""
        return self.method.partition(".")[0]


class RunTranslator:
    """Translates one run's log into protocol events.

    Pass the logged events to `translate` in order, and then the ended run to `finish`.
    """

    def __init__(self, run: Run, viewer: Caller) -> None:
        self._run = run
        self._viewer = viewer
        self._begun = False
        self._subgraphs: dict[Namespace, bool] = {}
        """Whether each subgraph seen so far is still running."""
        self._messages: dict[str, StreamedMessage | None] = {}
        """The messages seen so far, by id. None stands for one that is closed."""
        self._interrupt_namespaces: dict[str, Namespace] = {}
        self._held_values: list[ProtocolEvent] = []

    def translate(self, event: Event, data: Any) -> Iterator[ProtocolEvent]:
        """Yield the protocol events for the next event of the log, given its data as parsed."""
        mode, *path = event.name.split("|")
        namespace = tuple(path)
        if mode == "checkpoints":
            # Clients pair values with the checkpoint before them, and LangGraph sends it after.
            yield from self._start_subgraphs(namespace)
            yield ProtocolEvent(mode, namespace, _checkpoint_data(data))
        yield from self._release_values()
        yield from self._start_subgraphs(namespace)
        if self._run.target.agents and mode in {"messages", "custom"}:
            namespace = ()  # a team's members speak for the whole
        match mode:
            case "metadata":
                yield from self._begin_attempt()
            case "values" | "updates":
                yield from self._translate_state(mode, namespace, data)
            case "messages":
                yield from self._translate_message(namespace, *data)
            case "custom":
                is_named = isinstance(data, dict) and data.keys() == {"name", "payload"}
                yield ProtocolEvent(mode, namespace, data if is_named else {"payload": data})
            case "tools":
                yield ProtocolEvent(mode, namespace, data)
            case "tasks":
                yield ProtocolEvent(mode, namespace, data)
                yield from self._end_task_subgraphs(namespace, data)

    def finish(self, run: Run) -> Iterator[ProtocolEvent]:
        """Yield the run's last events: its values, its requests for input, and its status."""
        yield from self._release_values()
        values = dict(run.output) if isinstance(run.output, dict) else run.output
        interrupts = values.pop(_INTERRUPT, ()) if isinstance(values, dict) else ()
        if values is not None and "values" not in run.request.stream_mode:
            yield ProtocolEvent("values", (), values)
        error = run.error and failure_view(run.error, self._viewer)["message"]
        status = _final_status(run)
        cause = None if run.status == "success" else error or "The run was cancelled."
        yield from self._close_messages(cause)
        for interrupt in interrupts if run.paused else ():
            request = {
                "interrupt_id": interrupt["id"],
                "payload": interrupt["value"],
                "value": interrupt["value"],
            }
            namespace = self._interrupt_namespaces.get(interrupt["id"], ())
            yield ProtocolEvent("input.requested", namespace, request)
        yield from self._end_subgraphs((), status, error)
        yield self._lifecycle_event((), status, error)

    def _lifecycle_event(
        self, namespace: Namespace, status: LifecycleStatus, error: Any = None
    ) -> ProtocolEvent:
        """Return the event that gives the status of the run or of one of its subgraphs."""
        name = namespace[-1].partition(":")[0] if namespace else self._run.target.name
        failure = {"error": str(error)} if error and status == "failed" else {}
        return ProtocolEvent(
            "lifecycle", namespace, {"event": status, "graph_name": name, **failure}
        )

    def _begin_attempt(self) -> Iterator[ProtocolEvent]:
        """Yield the events that open the run. A later attempt fails the open messages instead."""
        if self._begun:
            yield from self._close_messages("Another worker took over, and repeats this step.")
            return
        self._begun = True
        yield self._lifecycle_event((), "running")
        if answers := (self._run.request.command or {}).get("resume"):
            yield ProtocolEvent("input.answered", (), {"interrupt_ids": list(answers)})

    def _start_subgraphs(self, namespace: Namespace) -> Iterator[ProtocolEvent]:
        """Yield `started` for each subgraph on the path to a namespace that is new."""
        for path in (namespace[: depth + 1] for depth in range(len(namespace))):
            if path not in self._subgraphs:
                self._subgraphs[path] = True
                yield self._lifecycle_event(path, "started")

    def _end_subgraphs(
        self, within: Namespace, status: LifecycleStatus, error: Any
    ) -> Iterator[ProtocolEvent]:
        """Yield `status` for each running subgraph at or below `within`, the latest first."""
        for path, running in reversed(self._subgraphs.items()):
            if running and path[: len(within)] == within:
                self._subgraphs[path] = False
                yield self._lifecycle_event(path, status, error)

    def _end_task_subgraphs(
        self, namespace: Namespace, task: dict[str, Any]
    ) -> Iterator[ProtocolEvent]:
        """Yield the end of the subgraphs that a LangGraph task ran, if the task has finished."""
        # A subgraph that pauses ends with the run, after the last of its values.
        if "result" in task and not task.get("interrupts"):
            error = task.get("error")
            cause = error.get("message") if isinstance(error, dict) else error
            path = (*namespace, f"{task['name']}:{task['id']}")
            yield from self._end_subgraphs(path, "failed" if error else "completed", cause)

    def _translate_state(
        self, mode: str, namespace: Namespace, data: Any
    ) -> Iterator[ProtocolEvent]:
        """Yield the events for `updates` or `values`, and note where any interrupt was raised.

        If the run logs checkpoints, values are held back until their checkpoint has been sent.
        """
        if isinstance(data, dict):
            for interrupt in data.pop(_INTERRUPT, ()):
                self._interrupt_namespaces.setdefault(interrupt["id"], namespace)
        if mode == "updates":
            for node, values in data.items():
                if not node.startswith("__"):
                    update = {"node": node, "values": {} if values is None else values}
                    yield ProtocolEvent(mode, namespace, update, node)
        else:
            self._held_values.append(ProtocolEvent(mode, namespace, data))
            if "checkpoints" not in self._run.request.stream_mode:
                yield from self._release_values()

    def _release_values(self) -> list[ProtocolEvent]:
        """Return the `values` events that were held back, and forget them."""
        held = self._held_values
        self._held_values = []
        return held

    def _translate_message(
        self, namespace: Namespace, chunk: dict[str, Any], metadata: dict[str, Any]
    ) -> Iterator[ProtocolEvent]:
        """Yield the events for a chunk of a model's message.

        Other messages than a model's reach the client in `values`.
        """
        message_id = chunk["id"]
        payloads = []
        if chunk["type"] not in {"ai", "AIMessageChunk"}:
            return
        if message_id not in self._messages:
            opened = StreamedMessage(message_id, namespace, metadata.get("langgraph_node"))
            self._messages[message_id] = opened
            payloads.append(opened.start())
        if message := self._messages[message_id]:
            payloads += message.add(chunk)
            if chunk["type"] == "ai" or chunk.get("chunk_position") == "last":
                payloads += message.finish()
                self._messages[message_id] = None
            yield from (
                ProtocolEvent("messages", namespace, data, message.node) for data in payloads
            )

    def _close_messages(self, cause: str | None) -> Iterator[ProtocolEvent]:
        """Yield the end of each open message: an error if there is a `cause`, else its finish."""
        for message_id, message in self._messages.items():
            if message:
                self._messages[message_id] = None
                for data in [message.fail(cause)] if cause else message.finish():
                    yield ProtocolEvent("messages", message.namespace, data, message.node)


def _final_status(run: Run) -> LifecycleStatus:
    """Return an ended run's status in the protocol, where a pause and a cancel are alike."""
    if run.error:
        return "failed"
    return "completed" if run.status == "success" and not run.paused else "interrupted"


def _checkpoint_data(data: dict[str, Any]) -> dict[str, Any]:
    """Return the data of a `checkpoints` event, from LangGraph's logged checkpoint."""
    parent = (data.get("parent_config") or {}).get("configurable", {}).get("checkpoint_id")
    return {
        "id": data["config"]["configurable"]["checkpoint_id"],
        **({"parent_id": parent} if parent else {}),
        "step": data["metadata"]["step"],
        "source": data["metadata"]["source"],
    }
