"""The client for standard A2A, 1.0 or 0.3, over whichever of JSON-RPC and REST the card prefers."""

import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast
from uuid import UUID

from a2a import types
from a2a.client import A2AClientError, Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.utils import errors
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol
from google.protobuf.json_format import MessageToDict, ParseError

from interlock.nodes.clients.external.interface import (
    AnswerPiece,
    OutgoingMessage,
    RefusedError,
    RemoteTask,
    UnreadableError,
    UnusableError,
)
from interlock.nodes.clients.external.interlock import is_interlock
from interlock.nodes.clients.external.transport import Link
from interlock.state.base.errors import ActionError, OutcomeUnknownError
from interlock.state.base.json_data import as_text
from interlock.state.records.marks import as_incomplete
from interlock.state.records.runs import TaskStatus

_PART_BYTES = 500
_BINDINGS = [TransportProtocol.JSONRPC.value, TransportProtocol.HTTP_JSON.value]
# The protocol's errors that turn a request away before the agent works on it.
_REFUSALS = (
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.MethodNotFoundError,
    errors.TaskNotFoundError,
    errors.TaskNotCancelableError,
    errors.UnsupportedOperationError,
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.VersionNotSupportedError,
)
# Any other state of an A2A task counts as running.
_STATUSES: dict[int, TaskStatus] = {
    types.TaskState.TASK_STATE_INPUT_REQUIRED: "input_required",
    types.TaskState.TASK_STATE_AUTH_REQUIRED: "input_required",
    types.TaskState.TASK_STATE_COMPLETED: "completed",
    types.TaskState.TASK_STATE_REJECTED: "rejected",
    types.TaskState.TASK_STATE_FAILED: "failed",
    types.TaskState.TASK_STATE_CANCELED: "cancelled",
}


class A2aClient:
    """Talks to an A2A agent through the A2A SDK."""

    def __init__(self, transport: Link) -> None:
        self._transport = transport
        self._discovered: tuple[Client, types.AgentCard] | None = None

    @contextmanager
    def _sdk_errors(self) -> Iterator[None]:
        """Turn the SDK's errors into ActionErrors that say whether the agent may have acted."""
        transport = self._transport
        with transport.reading_answer():
            try:
                yield
            except ParseError as error:
                raise ValueError(str(error)) from None
            except errors.A2AError as error:
                is_transient = isinstance(error, errors.InternalError | A2AClientError)
                error_type: type[ActionError]
                if isinstance(error, _REFUSALS):
                    error_type = RefusedError
                elif is_transient:
                    error_type = OutcomeUnknownError
                else:
                    error_type = UnreadableError
                detail = transport.redact(str(error))[:300]
                raise error_type(
                    f"{transport.name} answered with an error.", detail=detail
                ) from None

    async def _discover(self) -> tuple[Client, types.AgentCard]:
        """Return the SDK's client and the agent's card. The card is fetched only once."""
        if self._discovered is None:
            with self._transport.reading_before_send(), self._sdk_errors():
                self._discovered = await self._read_card()
        return self._discovered

    async def _read_card(self) -> tuple[Client, types.AgentCard]:
        """Fetch the card, and build a client for its interfaces at the connection's own origin."""
        transport = self._transport
        response = await transport.client.get(transport.url_of(AGENT_CARD_WELL_KNOWN_PATH))
        card = parse_agent_card(response.json())
        supported = [
            interface
            for interface in card.supported_interfaces
            if interface.protocol_binding in _BINDINGS
        ]
        usable = [interface for interface in supported if transport.is_own_origin(interface.url)]
        if not usable:
            raise UnusableError(
                f"{transport.name} cannot be used.",
                detail="It has a card that offers JSON-RPC or REST only at "
                f"{transport.redact(supported[0].url)[:300] if supported else 'no address'}. Its "
                "credentials go to no other origin: point it at the card's own address.",
            )
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(usable)
        config = ClientConfig(httpx_client=transport.client, supported_protocol_bindings=_BINDINGS)
        return ClientFactory(config).create(card), card

    async def send(self, message: OutgoingMessage) -> AsyncGenerator[AnswerPiece | RemoteTask]:
        """Send the message, and yield the pieces of the answer and snapshots of the task."""
        with self._sdk_errors():
            client, card = await self._discover()
            request = _send_request(message)
            streams = card.capabilities.streaming
            answers_question = message.answers is not None
            # Without a stream this learns the task's id early. After a question it is known.
            request.configuration.return_immediately = not (streams or answers_question)
            streamed = _StreamedTask()
            task = streamed.task
            async with aclosing(cast("Any", client.send_message(request))) as events:
                async for event in events:
                    if event.HasField("message"):  # the agent answers without starting a task
                        yield RemoteTask(status="completed", text=_text_of(event.message.parts))
                        return
                    had_id = bool(task.id)
                    chunk = streamed.apply(event)
                    self._transport.check_answer_size(streamed.size)
                    if not had_id or chunk is None:
                        snapshot = self._snapshot_of(task)
                        # A stream that answers a question may open with the task as it was, and
                        # holds only the artifacts that are new. "running" has it fetched whole.
                        if answers_question and streams:
                            if event.HasField("task") or snapshot.status == "completed":
                                snapshot.status = "running"
                        if not had_id or snapshot.status != "running":
                            yield snapshot
                    if chunk is not None:
                        yield chunk
            if not task.id:
                raise OutcomeUnknownError(
                    f"{self._transport.name} ended its stream with no answer."
                )

    async def read(self, task: RemoteTask) -> RemoteTask:
        """Fetch a new snapshot of the task."""
        with self._sdk_errors():
            client, _ = await self._discover()
            return self._snapshot_of(await client.get_task(types.GetTaskRequest(id=task.task_id)))

    async def cancel(self, task: RemoteTask) -> None:
        """Ask the agent to cancel the task."""
        with self._sdk_errors():
            client, _ = await self._discover()
            await client.cancel_task(types.CancelTaskRequest(id=task.task_id))

    def _snapshot_of(self, task: types.Task) -> RemoteTask:
        """Return an A2A task in our own terms."""
        status = _STATUSES.get(task.status.state, "running")
        parts = task.status.message.parts
        snapshot = RemoteTask(status=status, task_id=task.id, context_id=task.context_id)
        snapshot.text = _answer_of(task) if status == "completed" else _text_of(parts)
        if not is_interlock(self._transport):
            return snapshot
        snapshot.incomplete = as_incomplete(MessageToDict(task.metadata).get("incomplete"))
        # An Interlock lists the task's approvals in a data part of the status message.
        for part in parts:
            with suppress(LookupError, TypeError, ValueError):
                snapshot.approval_id = UUID(str(MessageToDict(part)["data"]["approvals"][0]["id"]))
                if status != "input_required":
                    snapshot.text = _text_of([other for other in parts if other.HasField("text")])
        return snapshot


def _answer_of(task: types.Task) -> str:
    """Return a completed task's artifacts, or else its status message, or else its last reply."""
    status_text = _text_of(task.status.message.parts)
    artifacts_text = "\n\n".join(_text_of(artifact.parts) for artifact in task.artifacts)
    if artifacts_text or status_text:
        return artifacts_text or status_text
    replies = [message for message in task.history if message.role == types.Role.ROLE_AGENT]
    return _text_of(replies[-1].parts) if replies else ""


def _send_request(outgoing: OutgoingMessage) -> types.SendMessageRequest:
    """Return the A2A request for a message. An answer to a question goes to the task that asked."""
    paused_task = outgoing.answers
    message = types.Message(
        message_id=str(outgoing.id),
        context_id=paused_task.context_id if paused_task else str(outgoing.conversation_id),
        task_id=paused_task.task_id if paused_task else "",
        role=types.Role.ROLE_USER,
        parts=[types.Part(text=outgoing.text)],
        metadata=outgoing.metadata,
    )
    return types.SendMessageRequest(message=message)


class _StreamedTask:
    """A task, as the events of a stream have built it so far."""

    def __init__(self) -> None:
        self.task = types.Task()
        self.size = 0
        """Of its artifacts, in bytes, with some more for each part that was not joined."""
        self._places: dict[str, int] = {}
        self._sizes: dict[str, int] = {}

    def apply(self, event: types.StreamResponse) -> AnswerPiece | None:
        """Bring the task up to date with the event, and return what that adds to the answer."""
        task = self.task
        if event.HasField("task"):
            task.CopyFrom(event.task)
            self.size = 0
            self._places.clear()
            self._sizes.clear()
            for place, artifact in enumerate(task.artifacts):
                self._places.setdefault(artifact.artifact_id, place)
                self._count(artifact, len(artifact.parts))
            return None
        update = event.status_update if event.HasField("status_update") else event.artifact_update
        task.id = task.id or update.task_id
        task.context_id = task.context_id or update.context_id
        if isinstance(update, types.TaskStatusUpdateEvent):
            task.status.CopyFrom(update.status)
            task.metadata.CopyFrom(update.metadata)
            return None
        return self._add(update.artifact, appends=update.append)

    def _add(self, new: types.Artifact, *, appends: bool) -> AnswerPiece:
        artifacts = self.task.artifacts
        text = _text_of(new.parts)
        place = self._places.setdefault(new.artifact_id, len(artifacts))
        if place == len(artifacts):
            artifacts.append(new)
            self._count(new, len(new.parts) + 1)
            return AnswerPiece("\n\n" + text if place else text)
        old = artifacts[place]
        if not appends:
            old.CopyFrom(new)
            self.size -= self._sizes.pop(new.artifact_id)
            self._count(new, len(new.parts) + 1)
            return AnswerPiece(text, starts_over=True)
        are_texts = old.parts and all(part.HasField("text") for part in [old.parts[-1], *new.parts])
        if are_texts and len(old.parts[-1].text) < _PART_BYTES:  # or each token would be a part
            old.parts[-1].text += text
            self._count(new, 0)
        else:
            old.parts.extend(new.parts)
            self._count(new, len(new.parts))
        return AnswerPiece(text)

    def _count(self, artifact: types.Artifact, new_parts: int) -> None:
        size = sum(part.ByteSize() for part in artifact.parts) + _PART_BYTES * new_parts
        self._sizes[artifact.artifact_id] = self._sizes.get(artifact.artifact_id, 0) + size
        self.size += size


def _text_of(parts: Sequence[types.Part]) -> str:
    """Return the parts as one text.

    Text parts may be a stream's chunks, so nothing comes between them. Any other part stands on
    lines of its own, unless it is data that the text only spells out.
    """
    if len(parts) == 2 and parts[1].HasField("data"):
        with suppress(ValueError, RecursionError):
            if json.loads(parts[0].text) == MessageToDict(parts[1].data):
                return parts[0].text
    margin = "\n" if len(parts) > 1 else ""
    return "".join(
        part.text if part.HasField("text") else margin + _non_text_as_text(part) + margin
        for part in parts
    )


def _non_text_as_text(part: types.Part) -> str:
    """Return a part of data or a file as text: its content, its URL, or a note on what it is."""
    if part.HasField("data"):
        return as_text(MessageToDict(part.data))
    if part.raw and part.media_type.startswith(("text/", "application/json")):
        return part.raw.decode(errors="replace")
    return part.url or f"[{part.filename or 'A file'} of {len(part.raw)} bytes, which is not text]"
