"""Chat completions. Each is a task in the conversation that its history is recognised as."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

from litestar import Request, Response, get, post
from litestar.params import FromPath, HeaderParameter, JSONBody

from interlock.nodes.clients.models.reservations import RESERVATION_HEADER
from interlock.server.core import Core, background
from interlock.server.protocols.openai.latest_message import LatestMessage
from interlock.server.protocols.openai.wire import ChatRequest, error_body
from interlock.server.runs.cancel import cancel_on_disconnect
from interlock.server.tasks.describe import Task
from interlock.server.tasks.follow import task_updates, wait_until_settled
from interlock.server.tasks.lookup import latest_run
from interlock.server.tasks.notices import notice_of, pending_approvals_of, question_of
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.mounting import public_url
from interlock.server.web.responses import json_response
from interlock.server.web.streams import event_stream
from interlock.state.base.caller import Caller
from interlock.state.base.errors import NotFoundError, UnavailableError
from interlock.state.base.json_data import dumps
from interlock.state.records.runs import Run

_COMPLETION_ID = re.compile(r"chatcmpl-([0-9a-f]{32})")


@post("/chat/completions", status_code=200)
async def create_completion(
    data: JSONBody[ChatRequest],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    key: Annotated[str | None, HeaderParameter(name="Idempotency-Key")] = None,
    reservation: Annotated[UUID | None, HeaderParameter(name=RESERVATION_HEADER)] = None,
) -> Response[Any]:
    """Get an agent's reply to a chat, in OpenAI's format. `model` is the agent's slug.

    If the task pauses for an approval, the reply says so. Disconnecting cancels the task, unless
    the request has an `Idempotency-Key`.
    """
    if reservation:
        await core.clients.limits.reservations.hand_over(reservation)
    base_url = public_url(core, request)
    message = LatestMessage(core, caller, request=data, idempotency_key=key, base_url=base_url)
    run = await message.submit()
    completion = _Completion(core, caller, run, base_url, message)
    if not data.stream:
        return await completion.whole_response(request)
    with_usage = bool(data.stream_options and data.stream_options.include_usage)
    return event_stream(completion.chunks(with_usage=with_usage))


@get("/chat/completions/{completion_id:str}")
async def get_completion(
    completion_id: FromPath[str], request: Request[Any, Any, Any], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """Get an earlier completion as it stands, such as after an approval.

    If its task is running, the call returns when the task ends or pauses.
    """
    match = _COMPLETION_ID.fullmatch(completion_id)
    if not match:
        raise NotFoundError(f"There is no completion {completion_id!r}.")
    run = await latest_run(core, caller, UUID(match[1]))
    return await _Completion(core, caller, run, public_url(core, request)).whole_response(request)


@dataclass(frozen=True)
class _Completion:
    """A task as a chat completion, which is sent whole or as a stream of chunks."""

    core: Core
    caller: Caller
    run: Run
    base_url: str
    message: LatestMessage | None = None
    """The message that it replies to. None if an earlier completion is only being read."""

    @property
    def id(self) -> str:
        """The completion's id, which holds its task's."""
        return f"chatcmpl-{self.run.task_id.hex}"

    async def whole_response(self, request: Request[Any, Any, Any]) -> Response[Any]:
        """Wait until the task ends or pauses, and return the completion or an error."""
        try:
            task = await self._wait_while_connected(request)
        except UnavailableError:
            return _error_without_retry(503, self._unavailable_message)
        if task is None:
            return Response(b"", status_code=408)  # nobody is there to read it
        if task.status == "failed":
            return _error_without_retry(502, await self._status_notice(task))
        text = task.answer or ""
        if _lacks_answer(task):
            separator = "\n\n" if text else ""
            text += separator + await self._status_notice(task)
        text = self._opening_notices + text
        await self._record_reply(task, text)
        reply = {"role": "assistant", "content": text}
        body = self._envelope(
            "chat.completion",
            choices=[{"index": 0, "message": reply, "finish_reason": _finish_reason(task)}],
            usage=_token_usage(task),
            task=task,
            ignored_options=self._ignored_options,
        )
        return json_response(body)

    async def chunks(self, *, with_usage: bool) -> AsyncGenerator[bytes]:
        """Yield the completion as server-sent events, with b"" as a heartbeat."""
        sent_texts = [self._opening_notices]

        def text_chunk(text: str) -> bytes:
            """Return the chunk for a piece of the reply, and remember the piece as sent."""
            sent_texts.append(text)
            return self._chunk({"content": text})

        task = None
        answer_begun = False
        try:
            async with self._cancel_on_disconnect():
                yield self._chunk({"role": "assistant", "content": self._opening_notices})
                async for update in task_updates(
                    self.core, self.caller, self.run.task_id, answer_only=True
                ):
                    if update is None:
                        yield b""
                    elif update.name == "token":
                        answer_begun = True
                        yield text_chunk(update.data["text"])
                    elif update.name == "reset":  # this protocol cannot take words back
                        answer_begun = False
                        yield text_chunk("\n\n")
                    elif update.name == "done":
                        task = update.data
        except UnavailableError:
            yield _data_event(error_body(503, self._unavailable_message))
            return
        if task is None or task.status == "failed":
            cause = await self._status_notice(task) if task else "The task was deleted."
            yield _data_event(error_body(502, cause))
            return
        if _lacks_answer(task):
            separator = "\n\n" if answer_begun else ""
            yield text_chunk(separator + await self._status_notice(task))
        await self._record_reply(task, "".join(sent_texts))
        yield self._chunk(
            {}, _finish_reason(task), task=task, ignored_options=self._ignored_options
        )
        if with_usage:
            usage = _token_usage(task)
            yield _data_event(self._envelope("chat.completion.chunk", choices=[], usage=usage))
        yield b"data: [DONE]\n\n"

    async def _wait_while_connected(self, request: Request[Any, Any, Any]) -> Task | None:
        """Return the task once it ends or pauses, or None if the client disconnects first."""

        async def wait_for_task() -> Task:
            async with self._cancel_on_disconnect():
                return await wait_until_settled(self.core, self.run, self.caller)

        async def stop_waiting_on_disconnect() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            waiting.cancel()

        waiting = asyncio.create_task(wait_for_task())
        async with background(stop_waiting_on_disconnect()):
            await asyncio.wait([waiting])
        return None if waiting.cancelled() else waiting.result()

    def _cancel_on_disconnect(self) -> AbstractAsyncContextManager[None]:
        """Return a context in which a disconnect cancels the run, if this request started it.

        The run of a request with an idempotency key goes on, for the client to ask again.
        """
        message = self.message
        enabled = bool(message and message.started_task and not message.idempotency_key)
        return cancel_on_disconnect(self.core, self.caller, self.run, enabled=enabled)

    @property
    def _ignored_options(self) -> list[str]:
        """The names of the request's options that had no effect."""
        return self.message.request.ignored_options if self.message else []

    @property
    def _opening_notices(self) -> str:
        """The paragraphs that go before the answer, such as the outcomes of earlier tasks."""
        notices = self.message.notices if self.message else []
        return "".join(f"{notice}\n\n" for notice in notices)

    @property
    def _unavailable_message(self) -> str:
        """The error for when the server cannot follow the task. It says where to fetch it later."""
        return f"The server is unavailable. The task goes on: GET /v1/chat/completions/{self.id}."

    async def _status_notice(self, task: Task) -> str:
        """Return the text that replaces a missing answer: why the task waits or has stopped."""
        notice = await notice_of(self.core, task, self.base_url)
        pending = await pending_approvals_of(self.core, task)
        if pending and question_of(pending[0]) is not None:
            return f"{notice}\nYour next message here answers the question."
        return notice

    async def _record_reply(self, task: Task, reply: str) -> None:
        """Store the marks of a reply to a new message, unless the database is unavailable."""
        if self.message:
            with suppress(UnavailableError):  # the mark of its request still stands
                await self.message.record_reply(self.run, task, reply)

    def _envelope(self, object_type: str, **fields: Any) -> dict[str, Any]:
        """Return `fields` after those that every completion and chunk begins with."""
        return {
            "id": self.id,
            "object": object_type,
            "created": int(self.run.created_at.timestamp()),
            "model": self.run.target.name,
            **fields,
        }

    def _chunk(
        self, delta: dict[str, str], finish_reason: str | None = None, **fields: Any
    ) -> bytes:
        """Return the server-sent event for one delta of the reply."""
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _data_event(self._envelope("chat.completion.chunk", choices=[choice], **fields))


def _lacks_answer(task: Task) -> bool:
    """Return whether the task has no answer, or only the start of one that was cancelled."""
    return task.answer is None or task.incomplete == "cancelled"


def _finish_reason(task: Task) -> str:
    """Return OpenAI's `finish_reason` for a task. It has none for a cancel, which is `stop`."""
    return task.incomplete if task.incomplete in ("length", "content_filter") else "stop"


def _data_event(value: Any) -> bytes:
    """Return a server-sent event that has only data: the value, as JSON."""
    return b"data: " + dumps(value) + b"\n\n"


def _error_without_retry(status: int, message: str) -> Response[Any]:
    """Return an error response that tells the client not to send the request again.

    OpenAI's clients otherwise retry after any 5xx, and that could repeat an action.
    """
    return Response(
        error_body(status, message), status_code=status, headers={"X-Should-Retry": "false"}
    )


def _token_usage(task: Task) -> dict[str, int]:
    """Return a task's token counts under OpenAI's names."""
    usage = task.metadata["usage"]
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }
