"""Standard A2A, 1.0 or 0.3, over whichever of JSON-RPC and REST the card prefers."""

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
    Letter,
    RefusedError,
    Said,
    Standing,
    UnreadableError,
    UnusableError,
)
from interlock.nodes.clients.external.interlock import is_interlock
from interlock.nodes.clients.external.transport import Link
from interlock.state.base.errors import ActionError, OutcomeUnknownError
from interlock.state.base.json_data import as_text
from interlock.state.records.runs import TaskStatus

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
_STATUSES: dict[int, TaskStatus] = {
    types.TaskState.TASK_STATE_INPUT_REQUIRED: "input_required",
    types.TaskState.TASK_STATE_AUTH_REQUIRED: "input_required",
    types.TaskState.TASK_STATE_COMPLETED: "completed",
    types.TaskState.TASK_STATE_REJECTED: "rejected",
    types.TaskState.TASK_STATE_FAILED: "failed",
    types.TaskState.TASK_STATE_CANCELED: "cancelled",
}


class A2aAgent:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._known: tuple[Client, types.AgentCard] | None = None

    @contextmanager
    def _failures(self) -> Iterator[None]:
        link = self._link
        with link.understanding():
            try:
                yield
            except ParseError as error:
                raise ValueError(str(error)) from None
            except errors.A2AError as error:
                may_pass = isinstance(error, errors.InternalError | A2AClientError)
                kind: type[ActionError] = OutcomeUnknownError if may_pass else UnreadableError
                if isinstance(error, _REFUSALS):
                    kind = RefusedError
                said = link.redact(str(error))[:300]
                raise kind(f"{link.name} answered with an error.", detail=said) from None

    async def _discover(self) -> tuple[Client, types.AgentCard]:
        if self._known is None:
            with self._link.preparing(), self._failures():
                self._known = await self._read_card()
        return self._known

    async def _read_card(self) -> tuple[Client, types.AgentCard]:
        link = self._link
        found = await link.client.get(link.at(AGENT_CARD_WELL_KNOWN_PATH))
        card = parse_agent_card(found.json())
        spoken = [i for i in card.supported_interfaces if i.protocol_binding in _BINDINGS]
        usable = [interface for interface in spoken if link.owns(interface.url)]
        if not usable:
            raise UnusableError(
                f"{link.name} cannot be used.",
                detail="It has a card that offers JSON-RPC or REST only at "
                f"{link.redact(spoken[0].url)[:300] if spoken else 'no address'}. Its "
                "credentials go to no other origin: point it at the card's own address.",
            )
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(usable)
        config = ClientConfig(httpx_client=link.client, supported_protocol_bindings=_BINDINGS)
        return ClientFactory(config).create(card), card

    async def send(self, letter: Letter) -> AsyncGenerator[Said | Standing]:
        with self._failures():
            client, card = await self._discover()
            request, asked = _request(letter), letter.answers
            # Without a stream this learns the task's id early. After a question it is known.
            request.configuration.return_immediately = not (card.capabilities.streaming or asked)
            task = types.Task()
            async with aclosing(cast("Any", client.send_message(request))) as events:
                async for event in events:
                    if event.HasField("message"):
                        yield Standing(status="completed", text=_text(event.message.parts))
                        return
                    known = bool(task.id)
                    said = _apply(task, event)
                    standing = self._standing(task) if not (known and said) else None
                    # A stream that answers a question may open with the task as it was, and
                    # holds only the artifacts that are new.
                    if asked and card.capabilities.streaming and standing:
                        if event.HasField("task") or standing.status == "completed":
                            standing.status = "running"
                    if standing and (not known or standing.status != "running"):
                        yield standing
                    if said:
                        yield said
            if not task.id:
                raise OutcomeUnknownError(f"{self._link.name} ended its stream with no answer.")

    async def read(self, task: Standing) -> Standing:
        with self._failures():
            client, _ = await self._discover()
            return self._standing(await client.get_task(types.GetTaskRequest(id=task.task_id)))

    async def cancel(self, task: Standing) -> None:
        with self._failures():
            client, _ = await self._discover()
            await client.cancel_task(types.CancelTaskRequest(id=task.task_id))

    def _standing(self, task: types.Task) -> Standing:
        status, parts = _STATUSES.get(task.status.state, "running"), task.status.message.parts
        standing = Standing(status=status, task_id=task.id, context_id=task.context_id)
        standing.text = _text(parts)
        if status == "completed":
            said = [each for each in task.history if each.role == types.Role.ROLE_AGENT]
            made = "\n\n".join(_text(artifact.parts) for artifact in task.artifacts)
            standing.text = made or standing.text or (_text(said[-1].parts) if said else "")
        for part in parts if is_interlock(self._link) else ():
            with suppress(LookupError, TypeError, ValueError):
                standing.approval_id = UUID(str(MessageToDict(part)["data"]["approvals"][0]["id"]))
                if status != "input_required":
                    standing.text = _text([each for each in parts if each.HasField("text")])
        return standing


def _request(letter: Letter) -> types.SendMessageRequest:
    asked = letter.answers
    message = types.Message(
        message_id=str(letter.id),
        context_id=asked.context_id if asked else str(letter.conversation_id),
        task_id=asked.task_id if asked else "",
        role=types.Role.ROLE_USER,
        parts=[types.Part(text=letter.text)],
        metadata=letter.metadata,
    )
    return types.SendMessageRequest(message=message)


def _apply(task: types.Task, event: types.StreamResponse) -> Said | None:
    """Bring the task up to date with the event, and return what that adds to the answer."""
    if event.HasField("task"):
        task.CopyFrom(event.task)
        return None
    update = event.status_update if event.HasField("status_update") else event.artifact_update
    task.id, task.context_id = task.id or update.task_id, task.context_id or update.context_id
    if isinstance(update, types.TaskStatusUpdateEvent):
        task.status.CopyFrom(update.status)
        return None
    new, text = update.artifact, _text(update.artifact.parts)
    old = next((each for each in task.artifacts if each.artifact_id == new.artifact_id), None)
    if old is None:
        task.artifacts.append(new)
        return Said("\n\n" * (len(task.artifacts) > 1) + text)
    if update.append:
        old.parts.extend(new.parts)
        return Said(text)
    old.CopyFrom(new)
    return Said(text, afresh=True)


def _text(parts: Sequence[types.Part]) -> str:
    """Text parts may be a stream's chunks, so nothing comes between them."""
    apart = "\n" * (len(parts) > 1)
    return "".join(p.text if p.HasField("text") else apart + _rendered(p) + apart for p in parts)


def _rendered(part: types.Part) -> str:
    if part.HasField("data"):
        return as_text(MessageToDict(part.data))
    if part.raw and part.media_type.startswith(("text/", "application/json")):
        return part.raw.decode(errors="replace")
    return part.url or f"[{part.filename or 'A file'} of {len(part.raw)} bytes, which is not text]"
