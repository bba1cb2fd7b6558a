"""The chat completions protocol, as a lenient server such as vLLM speaks it."""

import json
import uuid

from support.model_apis.stand_in import RefusedError, StandIn, pieces


class Compatible(StandIn):
    """It checks only what every server does: that calls and their results come in pairs."""

    closing_events = 3

    def __init__(self, model=None):
        super().__init__(model)
        self.usage_in_every_chunk = False
        self.reads_at_most = None
        """It cuts a longer prompt without a word, and reports this many tokens."""

    def serves(self, path):
        return path == f"{self.base_path}/chat/completions"

    def check(self, body):
        unanswered = []
        for message in [*body["messages"], {"role": "end"}]:
            if message["role"] == "tool":
                if message.get("tool_call_id") not in unanswered:
                    raise RefusedError(
                        "Messages with role 'tool' must be a response to a preceding message "
                        "with 'tool_calls'."
                    )
                unanswered.remove(message["tool_call_id"])
                continue
            if unanswered:
                raise RefusedError(
                    "An assistant message with 'tool_calls' must be followed by tool messages "
                    "responding to each 'tool_call_id'."
                )
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
            for call in message.get("tool_calls") or ():
                _check_call(call)

    def too_long(self, tokens):
        return RefusedError(
            f"This model's maximum context length is {self.window} tokens. However, your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages.",
            code="context_length_exceeded",
            param="messages",
        )

    def error_body(self, status, message, **details):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None} | details}

    def whole(self, body, reply):
        message = {"role": "assistant", "content": reply.text or None}
        message |= self.whole_reasoning(reply)
        if reply.calls:
            message["tool_calls"] = [call_json(call) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason(reply)}
        usage = self.usage_json(reply.usage)
        return self._envelope("chat.completion") | {"choices": [choice], "usage": usage}

    def events(self, body, reply):
        envelope = self._envelope("chat.completion.chunk")
        usage = {"usage": self.usage_json(reply.usage)}
        deltas = [
            {"role": "assistant", "content": ""},
            *self.reasoning_deltas(reply),
            *({"content": piece} for piece in pieces(reply.text)),
            *({"tool_calls": [piece]} for piece in self.call_pieces(reply.calls)),
        ]
        running = usage if self.usage_in_every_chunk else {}
        for delta in deltas:
            choice = {"index": 0, "delta": delta, "finish_reason": None}
            yield envelope | {"choices": [choice]} | running
        last = {"index": 0, "delta": {}, "finish_reason": self.finish_reason(reply)}
        yield envelope | {"choices": [last]} | running
        yield envelope | {"choices": []} | (usage if self.streams_usage(body) else {})
        yield "[DONE]"

    def streams_usage(self, body):
        return body.get("stream_options", {}).get("include_usage")

    def reasoning_deltas(self, reply):
        return []

    def whole_reasoning(self, reply):
        """Return the fields of a whole message that carry its reasoning."""
        return {}

    def call_pieces(self, calls):
        """Yield the calls as they are streamed: numbered, each with its arguments in pieces."""
        for index, call in enumerate(calls):
            opening = {"name": call.name, "arguments": ""}
            yield {"index": index, "id": call.id, "type": "function", "function": opening}
            for piece in pieces(json.dumps(call.args)):
                yield {"index": index, "function": {"arguments": piece}}

    def finish_reason(self, reply):
        usual = "tool_calls" if reply.calls else "stop"
        return {"length": "length", "filter": "content_filter"}.get(reply.ending, usual)

    def usage_json(self, usage):
        read = min(usage.input, self.reads_at_most or usage.input)
        return {
            "prompt_tokens": read,
            "completion_tokens": usage.output,
            "total_tokens": read + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }

    def _envelope(self, kind):
        reply_id = f"chatcmpl-{uuid.uuid4().hex}"
        return {"id": reply_id, "object": kind, "created": 1, "model": self.model}


def _check_call(call):
    if not call["id"] or not call["function"]["name"]:
        raise RefusedError("Invalid 'tool_calls': empty string. Expected a minimum length of 1.")
    try:
        json.loads(call["function"]["arguments"])
    except ValueError as error:
        raise RefusedError(f"The arguments of a tool call are not JSON: {error}") from None


def call_json(call):
    function = {"name": call.name, "arguments": json.dumps(call.args)}
    return {"id": call.id, "type": "function", "function": function}


def current_turn(messages):
    """Return the messages that follow the user's latest."""
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    return messages[users[-1] + 1 :] if users else messages


def is_empty(message):
    return not message.get("content") and not message.get("tool_calls")
