"""Chat completions. Each is a task, in a conversation of its own: the client holds the history."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import NAMESPACE_URL, UUID, uuid5

from litestar import Request, Response, get, post
from litestar.params import FromPath, HeaderParameter, JSONBody

from interlock.server.core import Core, background
from interlock.server.doors.openai.wire import ChatRequest, error_body
from interlock.server.mounting import public_url
from interlock.server.runs import conversing, tasks
from interlock.server.runs.cancel import cancelling_if_left
from interlock.server.runs.decide import decide
from interlock.server.runs.start import TaskRequest, start_task
from interlock.server.runs.tasks import Task
from interlock.server.web import TheCaller, TheCore, event_stream, json_response
from interlock.state.caller import Caller
from interlock.state.errors import NotFoundError, UnavailableError
from interlock.state.plain import as_text, dumps
from interlock.state.policy import Decision
from interlock.state.runs import Run

_ID = re.compile(r"chatcmpl-([0-9a-f]{32})")
_PAUSED = re.compile(rf"\(Paused as {_ID.pattern}\. [^()]*\)\s*$")


@dataclass(frozen=True)
class _Completion:
    core: Core
    caller: Caller
    run: Run
    base_url: str
    cancel_if_left: bool = False
    ignored: Sequence[str] = ()

    @property
    def id(self) -> str:
        return f"chatcmpl-{self.run.task_id.hex}"

    def _envelope(self, kind: str, **rest: Any) -> dict[str, Any]:
        created = int(self.run.created_at.timestamp())
        head = {"id": self.id, "object": kind, "created": created, "model": self.run.target.name}
        return head | rest

    async def _notice(self, task: Task) -> str:
        """What stands in for an answer that there is not."""
        if task.status == "cancelled":
            return "The task was cancelled."
        pending = await conversing.waiting(self.core, task)
        notice = conversing.pause_notice(pending, self.base_url)
        if not pending:
            return notice
        asks = conversing.question_of(pending[0]) is not None
        then = "answers the question" if asks else "only fetches the outcome"
        return f"{notice}\n(Paused as {self.id}. Your next message here {then}.)"

    async def whole(self, request: Request[Any, Any, Any]) -> Response[Any]:
        async def settle() -> Task:
            async with self._watched():
                return await tasks.settle(self.core, self.run, self.caller)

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
            return _failure(502, task.error or "The task failed.")
        text = task.answer or ""
        if _lacks_answer(task):
            text += "\n\n" * bool(text) + await self._notice(task)
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(task)}
        rest = {"usage": _usage(task), "task": task, "ignored_options": self.ignored}
        return json_response(self._envelope("chat.completion", choices=[choice], **rest))

    def _watched(self) -> Any:
        return cancelling_if_left(self.core, self.caller, self.run, enabled=self.cancel_if_left)

    @property
    def _goes_on(self) -> str:
        return f"The server is unavailable. The task goes on: GET /v1/chat/completions/{self.id}."

    def _chunk(self, delta: dict[str, str], finish: str | None = None, **rest: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _data(self._envelope("chat.completion.chunk", choices=[choice], **rest))

    async def chunks(self, *, with_usage: bool) -> AsyncGenerator[bytes]:
        task, said = None, False
        try:
            async with self._watched():
                yield self._chunk({"role": "assistant", "content": ""})
                async for update in tasks.updates(
                    self.core, self.caller, self.run.task_id, answer_only=True
                ):
                    if update is None:
                        yield b""
                    elif update.name == "token":
                        said = True
                        yield self._chunk({"content": update.data["text"]})
                    elif update.name == "reset":  # this protocol cannot take words back
                        said = False
                        yield self._chunk({"content": "\n\n"})
                    elif update.name == "done":
                        task = update.data
        except UnavailableError:
            yield _data(error_body(503, self._goes_on))
            return
        if task is None or task.status == "failed":
            yield _data(error_body(502, task.error if task else "The task was deleted."))
            return
        if _lacks_answer(task):
            yield self._chunk({"content": "\n\n" * said + await self._notice(task)})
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


async def _carried_on(core: Core, caller: Caller, data: ChatRequest) -> Run | None:
    """The paused task that the chat's last answer named.

    Otherwise "I have approved it" would start a second task, which asks for the action again.
    """
    before = data.messages[-2:-1]
    named = before and before[0].role == "assistant" and _PAUSED.search(before[0].text[-200:])
    if not named:
        return None
    run = await tasks.latest_run(core, caller, UUID(named[1]))
    if run.target.name != data.model:
        return None
    pending = await conversing.waiting(core, await tasks.describe(core, run))
    # Only the question that the user was shown: another may have taken its place.
    if pending and conversing.question_of(pending[0]) is not None:
        if str(pending[0].id) in before[0].text:
            answer = Decision(type="respond", message=data.messages[-1].text)
            await decide(core, caller, pending[0].id, answer)
            return await tasks.latest_run(core, caller, run.task_id)
    return run


async def _start(core: Core, caller: Caller, data: ChatRequest, key: str | None) -> Run:
    *history, last = said = [
        {"role": each.role.replace("developer", "system"), "content": each.text}
        for each in data.messages
    ]
    same = as_text([caller.org, caller.id, data.model, key, said])
    task_id = uuid5(NAMESPACE_URL, f"interlock:completion/{same}") if key else None
    asked = TaskRequest(message=last["content"], task_id=task_id, metadata=data.metadata)
    return await start_task(core, caller, caller.org, data.model, asked, history)


@post("/chat/completions", status_code=200)
async def create_completion(
    data: JSONBody[ChatRequest],
    request: Request[Any, Any, Any],
    caller: TheCaller,
    core: TheCore,
    key: Annotated[str | None, HeaderParameter(name="Idempotency-Key")] = None,
) -> Response[Any]:
    """Answer the chat. Hanging up cancels the task, unless it has an `Idempotency-Key`."""
    carried_on = run = await _carried_on(core, caller, data)
    if run is None:
        run = await _start(core, caller, data, key)
    url, cancel_if_left = public_url(core, request), not (key or carried_on)
    completion = _Completion(core, caller, run, url, cancel_if_left, data.ignored)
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
    run = await tasks.latest_run(core, caller, UUID(named[1]))
    return await _Completion(core, caller, run, public_url(core, request)).whole(request)
