"""The shapes of OpenAI's requests and errors."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input

# What a client may send for each option that an agent cannot honour.
_ONLY: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "web_search_options": (),
    "response_format": ({"type": "text"},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "audio": (),
}
_KINDS = {
    401: ("invalid_request_error", "invalid_api_key"),
    403: ("permission_error", None),
    404: ("invalid_request_error", "not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        for part in self.content:
            if part.get("type") != "text" or not isinstance(part.get("text"), str):
                raise InvalidError("messages", f"an agent takes text, not {part.get('type')!r}")
        return "\n".join(part["text"] for part in self.content)


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(Input):
    # Front ends send sampling options with every request, so a refusal would shut them out.
    model_config = ConfigDict(extra="allow")

    model: str
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _can_be_honoured(self) -> Self:
        for name, allowed in _ONLY.items():
            if (self.model_extra or {}).get(name) not in (None, *allowed):
                raise InvalidError(name, "an agent gives one answer in text, with its own tools")
        if self.messages[-1].role != "user" or not self.messages[-1].text.strip():
            raise InvalidError("messages", "the last one must be from the user, and hold text")
        return self

    @property
    def ignored(self) -> list[str]:
        """The agent's spec tunes its models, and a front end's defaults must not undo that."""
        extra = (self.model_extra or {}).items()
        return sorted(name for name, value in extra if value is not None and name not in _ONLY)


def error_body(status: int, message: str, param: str | None = None) -> dict[str, Any]:
    usual = "server_error" if status >= 500 else "invalid_request_error"
    kind, code = _KINDS.get(status, (usual, None))
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
