"""A model that says what a test tells it to, as an OpenAI-compatible server on loopback."""

import json
import re
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Calls = Sequence[tuple[str, dict[str, Any] | str]]
"""Each tool with its arguments. Arguments that are a string are sent as they are."""


@dataclass(frozen=True)
class CutOff:
    """A reply that ends abnormally. With no `finish_reason`, the connection just closes."""

    reply: str | Calls
    finish_reason: str | None = "length"


Reply = str | dict[str, Any] | Calls | CutOff
Step = Reply | Callable[[dict[str, Any]], Reply]


class ScriptedModel:
    """Answers each request with the next step.

    A step is text, a dict (sent as JSON), a list of (tool, arguments) to call, or a function of
    the request that returns one of those.
    A request that the script did not expect gets an error, and fails `check`.
    """

    def __init__(self) -> None:
        self.requests: list[dict[str, Any]] = []
        """The body of every request so far."""
        self._steps: deque[Step] = deque()
        self._otherwise: Step | None = None
        self._faults: list[str] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def say(self, *steps: Step) -> None:
        self._steps.extend(steps)

    def otherwise(self, step: Step) -> None:
        """Answer with this whenever the script has no step left, until `check`."""
        self._otherwise = step

    def check(self) -> None:
        """Fail if a step is unused or a request was unexpected, and start afresh."""
        faults = [*self._faults, *(f"unused step: {step!r}" for step in self._steps)]
        self._steps.clear()
        self._otherwise = None
        self._faults.clear()
        self.requests.clear()
        if faults:
            raise AssertionError("The scripted model had " + "; ".join(faults))

    def _reply(self, request: dict[str, Any]) -> str | Calls | CutOff | None:
        self.requests.append(request)
        try:
            step = self._steps.popleft()
        except IndexError:
            if self._otherwise is None:
                self._faults.append(f"an unexpected request: {request['messages'][-1:]}")
                return None
            step = self._otherwise
        try:
            reply = step(request) if callable(step) else step
        except Exception as error:
            self._faults.append(f"a step that raised {error!r} on {request['messages'][-1:]}")
            return None
        return json.dumps(reply) if isinstance(reply, dict) else reply

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        reply = self._reply

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                text = reply(request)
                kind, body = _response(request, text)
                self.send_response(400 if text is None else 200)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_: Any) -> None:
                pass

        return Handler


def _tool_calls(calls: Calls) -> dict[str, Any]:
    functions = (
        {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)}
        for name, args in calls
    )
    return {
        "tool_calls": [
            {"index": index, "id": f"call_{index}", "type": "function", "function": function}
            for index, function in enumerate(functions)
        ]
    }


def _response(request: dict[str, Any], reply: str | Calls | CutOff | None) -> tuple[str, str]:
    if reply is None:
        return "application/json", json.dumps({"error": {"message": "The script has no answer."}})
    finish_reason: str | None = "stop"
    if isinstance(reply, CutOff):
        finish_reason = reply.finish_reason
        reply = reply.reply
    text, calls = (reply, {}) if isinstance(reply, str) else ("", _tool_calls(reply))
    words = re.findall(r"\S+\s*|\s+", text)
    asked = sum(len(str(message.get("content")).split()) for message in request["messages"])
    usage = {
        "prompt_tokens": asked,
        "completion_tokens": len(words),
        "total_tokens": asked + len(words),
    }
    head = {"id": "scripted", "model": request["model"], "created": 0}
    if not request.get("stream"):
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text} | calls,
            "finish_reason": finish_reason,
        }
        body = json.dumps(head | {"choices": [choice], "usage": usage})
        return "application/json", body if finish_reason else body[: len(body) // 2]
    deltas = [{"role": "assistant", "content": word} for word in words or [""]]
    deltas[-1] |= calls
    chunks: list[dict[str, Any]] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
    chunks.append({"choices": [], "usage": usage})
    events = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
    if finish_reason is None:
        del events[len(deltas) :]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in events)
