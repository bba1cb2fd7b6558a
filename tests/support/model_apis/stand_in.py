"""What all stand-ins share: the script, the key, the record of requests, and streaming."""

import json
import uuid
from collections import deque
from dataclasses import replace
from urllib.parse import urlsplit

from support.model_apis.script import Failure, Reply, ToolCall, Usage
from support.service import Service


class RefusedError(Exception):
    """The real provider would not take this request."""

    def __init__(self, message, status=400, **details):
        super().__init__(message)
        self.message = message
        self.status = status
        self.details = details


class StandIn(Service):
    """A provider's API. A subclass checks requests and writes replies in that provider's form."""

    provider = "compatible"
    """The `provider` of a connection to it."""
    model = "m"
    base_path = "/v1"
    key_header = "Authorization"
    stream_type = "text/event-stream"
    closing_events = 1
    """How many events at the end of a stream say that it is complete."""

    def __init__(self, model=None):
        super().__init__()
        self.handler = self._answer
        self.model = model or self.model
        self.key = f"marker-secret-{uuid.uuid4().hex}"
        self.window = None
        """A prompt of more tokens than this is refused."""
        self.blocked_word = None
        """A prompt that holds this word is stopped by the content filter."""
        self.requests = []
        """The body of each request that was accepted."""
        self.refusals = []
        """Why each of the others was refused."""
        self.signatures = []
        """The opaque values that it sent with its reasoning."""
        self._script = deque()

    @property
    def base_url(self):
        """What the maker's SDK takes as its base URL."""
        return self.url + self.base_path

    @property
    def headers(self):
        is_bearer = self.key_header == "Authorization"
        return {self.key_header: f"Bearer {self.key}" if is_bearer else self.key}

    @property
    def prompt(self):
        """The latest accepted request, as text."""
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def connect(self, admin, name="own"):
        """Save a connection to it, and return the name of its model for an agent's spec."""
        admin.connect(name, self.base_url, "model", provider=self.provider, headers=self.headers)
        return f"{name}:{self.model}"

    def say(self, *steps):
        """Add replies to the script."""
        self._script.extend(map(_as_step, steps))

    def forget_script(self):
        self._script.clear()

    def sign(self):
        """Return a new signature. It is valid base64, which some SDKs decode and encode again."""
        self.signatures.append(uuid.uuid4().hex)
        return self.signatures[-1]

    # What differs between providers.

    def serves(self, path):
        """Return whether this is the path of its chat route."""
        raise NotImplementedError

    def look_up(self, path, call):
        """Return the answer of another route, such as the list of models, or None."""
        if path.endswith("/models"):
            return {"object": "list", "data": [{"id": self.model, "object": "model"}]}
        return None

    def check(self, body):
        """Raise RefusedError if the real provider would refuse this request."""

    def check_key(self, headers):
        for name, value in self.headers.items():
            if headers.get_all(name) != [value]:
                raise RefusedError(f"Incorrect API key provided: {headers.get(name)}", 401)

    def check_query(self, query):
        """Raise RefusedError if the URL lacks a parameter."""

    def too_long(self, tokens):
        """Return the refusal of a prompt that exceeds the window."""
        raise NotImplementedError

    def blocked(self):
        """Return the reply to a prompt that the filter stops, or raise RefusedError."""
        return Reply(thought="", ending="filter")

    def error_body(self, status, message, **details):
        raise NotImplementedError

    def is_streamed(self, call):
        return call.json.get("stream", False)

    def new_call_id(self):
        return f"call_{uuid.uuid4().hex[:24]}"

    def whole(self, body, reply):
        """Return the JSON of a reply that is not streamed."""
        raise NotImplementedError

    def events(self, body, reply):
        """Yield the events of a streamed reply."""
        raise NotImplementedError

    def error_event(self):
        return self.error_body(500, "The server had an error while it was answering")

    def encode(self, event):
        return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    # Answering a request.

    def _answer(self, call):
        url = urlsplit(call.path)
        try:
            self.check_key(call.headers)
            self.check_query(url.query)
            if found := self.look_up(url.path, call):
                return 200, found
            if not self.serves(url.path):
                raise RefusedError(f"Invalid URL ({call.method} {url.path})", 404)
            step = self._next_step(call.json)
        except RefusedError as refusal:
            self.refusals.append(refusal.message)
            body = self.error_body(refusal.status, refusal.message, **refusal.details)
            return refusal.status, body
        self.requests.append(call.json)
        if isinstance(step, Failure):
            body = self.error_body(step.status, step.message, code=step.code)
            return step.status, body, {"Retry-After-Ms": "1"}
        reply = self._filled_in(step, call.json)
        if self.is_streamed(call):
            return 200, self._stream(call.json, reply), {"Content-Type": self.stream_type}
        if reply.ending == "error":
            return 500, self.error_event()
        return None if reply.ending == "hang_up" else (200, self.whole(call.json, reply))

    def _next_step(self, body):
        self.check(body)
        if self.window and tokens_in(body) > self.window:
            raise self.too_long(tokens_in(body))
        if self.blocked_word and self.blocked_word in json.dumps(body):
            return self.blocked()
        if not self._script:
            raise RefusedError("The test's script has no reply left")
        return self._script[0] if isinstance(self._script[0], Failure) else self._script.popleft()

    def _filled_in(self, reply, body):
        """Return the reply with ids for its calls, and with its usage."""
        calls = [ToolCall(self.new_call_id(), name, args) for name, args in reply.calls]
        usage = reply.usage or Usage(tokens_in(body), tokens_in([reply.text, reply.calls]))
        return replace(reply, calls=calls, usage=usage)

    def _stream(self, body, reply):
        events = list(self.events(body, reply))
        closing = events[-self.closing_events :]
        for event in events[: -self.closing_events]:
            yield self.encode(event).encode()
        if reply.stall:
            reply.stall.wait(60)
        for event in {"error": [self.error_event()], "hang_up": []}.get(reply.ending, closing):
            yield self.encode(event).encode()


def _as_step(step):
    match step:
        case str():
            return Reply(step)
        case dict():
            return Reply(json.dumps(step))
        case list():
            return Reply(calls=step)
    return step


def tokens_in(value):
    return len(json.dumps(value, ensure_ascii=False)) // 4


def pieces(text, size=6):
    return [text[start : start + size] for start in range(0, len(text), size)]


def first_unknown(fields, known):
    """Return the first of the fields that is not among the space-separated `known`, or None."""
    return next((field for field in fields if field not in known.split()), None)
