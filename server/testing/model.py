"""A model that says what a test tells it to, on loopback, in the APIs of OpenAI and Anthropic."""

import json
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from interlock.server.testing.completions import Body, Calls, CutOff, completion_body, error_body
from interlock.server.testing.messages import message_body
from interlock.server.testing.responses import response_body

Reply = str | dict[str, Any] | Calls | CutOff
Step = Reply | Callable[[dict[str, Any]], Reply]

# What writes a reply, by how the request's path ends.
_WRITERS: dict[str, Callable[[dict[str, Any], Any], Body]] = {
    "completions": completion_body,
    "responses": response_body,
    "messages": message_body,
}


class ScriptedModel:
    """A chat model that answers each request with the next step of a script.

    A step is text, a dict (sent as JSON), a list of (tool, arguments) to call, or a function of
    the request that returns one of those.
    A request that the script did not expect gets an error, and fails `check`.
    """

    def __init__(self) -> None:
        self.requests: list[dict[str, Any]] = []
        """The body of every request so far."""
        self._steps: deque[Step] = deque()
        self._default_step: Step | None = None
        self._problems: list[str] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler_class())
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        options = {"poll_interval": 0.25}  # the longest that shutting down waits
        threading.Thread(target=self._server.serve_forever, kwargs=options, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def say(self, *steps: Step) -> None:
        """Add steps to the end of the script."""
        self._steps.extend(steps)

    def otherwise(self, step: Step) -> None:
        """Answer with this whenever the script has no step left, until `check`."""
        self._default_step = step

    def check(self) -> None:
        """Fail if a step is unused or a request was unexpected, and start afresh."""
        problems = [*self._problems, *(f"unused step: {step!r}" for step in self._steps)]
        self._steps.clear()
        self._default_step = None
        self._problems.clear()
        self.requests.clear()
        if problems:
            raise AssertionError("The scripted model had " + "; ".join(problems))

    def _next_reply(self, request: dict[str, Any]) -> str | Calls | CutOff | None:
        """Record a request and play the next step. If that fails, note why and return None."""
        self.requests.append(request)
        latest = (request.get("messages") or request.get("input", []))[-1:]
        try:
            step = self._steps.popleft()
        except IndexError:
            if self._default_step is None:
                self._problems.append(f"an unexpected request: {latest}")
                return None
            step = self._default_step
        try:
            reply = step(request) if callable(step) else step
        except Exception as error:
            self._problems.append(f"a step that raised {error!r} on {latest}")
            return None
        return json.dumps(reply) if isinstance(reply, dict) else reply

    def _handler_class(self) -> type[BaseHTTPRequestHandler]:
        """Return the HTTP handler that serves this model's replies."""
        next_reply = self._next_reply

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                write = _WRITERS.get(urlsplit(self.path).path.rpartition("/")[2])
                if write is None:
                    self.send_response(404)
                    body = error_body(f"The scripted model only chats, and has no {self.path}.")
                elif (reply := next_reply(request)) is None:
                    self.send_response(400)
                    body = error_body("The script has no answer.")
                else:
                    self.send_response(200)
                    body = write(request, reply)
                self.send_header("Content-Type", body.content_type)
                with suppress(ConnectionError):  # the call was cancelled
                    self.end_headers()
                    self.wfile.write(body.text.encode())

            def log_message(self, *_: Any) -> None:
                pass

        return Handler
