"""Chat completions. Each is a task in the conversation that its history is recognised as."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

from litestar import Request, Response, get, post
from litestar.params import FromPath, HeaderParameter, JSONBody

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

_ID = re.compile(r"chatcmpl-([0-9a-f]{32})")


@dataclass(frozen=True)
class _Completion:
    core: Core
    caller: Caller
    run: Run
    base_url: str
    turn: LatestMessage | None = None
    """None if an earlier completion is only being read."""

    @property
    def ignored(self) -> list[str]:
        return self.turn.data.ignored if self.turn else []

    @property
    def _news(self) -> str:
        return "".join(f"{each}\n\n" for each in self.turn.news) if self.turn else ""

    @property
    def id(self) -> str:
        return f"chatcmpl-{self.run.task_id.hex}"

    def _envelope(self, kind: str, **rest: Any) -> dict[str, Any]:
        created = int(self.run.created_at.timestamp())
        head = {"id": self.id, "object": kind, "created": created, "model": self.run.target.name}
        return head | rest

    async def _notice(self, task: Task) -> str:
        """What stands in for an answer that there is not."""
        notice = await notice_of(self.core, task, self.base_url)
        pending = await pending_approvals_of(self.core, task)
        if pending and question_of(pending[0]) is not None:
            return f"{notice}\nYour next message here answers the question."
        return notice

    async def _note_sent(self, task: Task, reply: str) -> None:
        if self.turn:
            with suppress(UnavailableError):  # the mark of its request still stands
                await self.turn.end(self.run, task, reply)

    async def whole(self, request: Request[Any, Any, Any]) -> Response[Any]:
        async def settle() -> Task:
            async with self._watched():
                return await wait_until_settled(self.core, self.run, self.caller)

        async def until_disconnect() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            settling.cancel()

        settling = asyncio.create_task(settle())
        async with background(until_disconnect()):
            await asyncio.wait([settling])
        if settling.cancelled():
            return Response(b"", status_code=408)  # nobody is there to read it
        if isinstance(settling.exception(), UnavailableError):
            return _failure(503, self._goes_on)
        task = settling.result()
        if task.status == "failed":
            return _failure(502, await self._notice(task))
        text = task.answer or ""
        if _lacks_answer(task):
            text += "\n\n" * bool(text) + await self._notice(task)
        text = self._news + text
        await self._note_sent(task, text)
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(task)}
        rest = {"usage": _usage(task), "task": task, "ignored_options": self.ignored}
        return json_response(self._envelope("chat.completion", choices=[choice], **rest))

    def _watched(self) -> Any:
        is_ours = bool(self.turn and self.turn.has_started and not self.turn.key)
        return cancel_on_disconnect(self.core, self.caller, self.run, enabled=is_ours)

    @property
    def _goes_on(self) -> str:
        return f"The server is unavailable. The task goes on: GET /v1/chat/completions/{self.id}."

    def _chunk(self, delta: dict[str, str], finish: str | None = None, **rest: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _data(self._envelope("chat.completion.chunk", choices=[choice], **rest))

    async def chunks(self, *, with_usage: bool) -> AsyncGenerator[bytes]:
        def say(text: str) -> bytes:
            sent.append(text)
            return self._chunk({"content": text})

        sent = [self._news]
        task, said = None, False
        try:
            async with self._watched():
                yield self._chunk({"role": "assistant", "content": self._news})
                async for update in task_updates(
                    self.core, self.caller, self.run.task_id, answer_only=True
                ):
                    if update is None:
                        yield b""
                    elif update.name == "token":
                        said = True
                        yield say(update.data["text"])
                    elif update.name == "reset":  # this protocol cannot take words back
                        said = False
                        yield say("\n\n")
                    elif update.name == "done":
                        task = update.data
        except UnavailableError:
            yield _data(error_body(503, self._goes_on))
            return
        if task is None or task.status == "failed":
            cause = await self._notice(task) if task else "The task was deleted."
            yield _data(error_body(502, cause))
            return
        if _lacks_answer(task):
            yield say("\n\n" * said + await self._notice(task))
        await self._note_sent(task, "".join(sent))
        yield self._chunk({}, _finish_reason(task), task=task, ignored_options=self.ignored)
        if with_usage:
            yield _data(self._envelope("chat.completion.chunk", choices=[], usage=_usage(task)))
        yield b"data: [DONE]\n\n"


def _lacks_answer(task: Task) -> bool:
    return task.answer is None or task.incomplete == "cancelled"


def _finish_reason(task: Task) -> str:
    """OpenAI's protocol has no reason for a cancel."""
    return task.incomplete if task.incomplete in ("length", "content_filter") else "stop"


def _data(value: Any) -> bytes:
    return b"data: " + dumps(value) + b"\n\n"


def _failure(status: int, message: str) -> Response[Any]:
    # OpenAI's clients send a request again after any 5xx, and that could repeat an action.
    return Response(
        error_body(status, message), status_code=status, headers={"X-Should-Retry": "false"}
    )


def _usage(task: Task) -> dict[str, int]:
    usage = task.metadata["usage"]
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


@post("/chat/completions", status_code=200)
async def create_completion(
    data: JSONBody[ChatRequest],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    key: Annotated[str | None, HeaderParameter(name="Idempotency-Key")] = None,
) -> Response[Any]:
    """Answer the chat. Hanging up cancels the task, unless it has an `Idempotency-Key`."""
    turn = LatestMessage(core, caller, data, key, public_url(core, request))
    completion = _Completion(core, caller, await turn.begin(), turn.base_url, turn)
    if not data.stream:
        return await completion.whole(request)
    with_usage = bool(data.stream_options and data.stream_options.include_usage)
    return event_stream(completion.chunks(with_usage=with_usage))


@get("/chat/completions/{completion_id:str}")
async def get_completion(
    completion_id: FromPath[str], request: Request[Any, Any, Any], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """The completion as it now stands, such as after an approval."""
    named = _ID.fullmatch(completion_id)
    if not named:
        raise NotFoundError(f"There is no completion {completion_id!r}.")
    run = await latest_run(core, caller, UUID(named[1]))
    return await _Completion(core, caller, run, public_url(core, request)).whole(request)
