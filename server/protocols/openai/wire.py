"""The shapes of OpenAI's requests and errors."""

import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from interlock.server.tasks.attachments import Attachment
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import Input, Labels
from interlock.state.db.langgraph.state_limit import MAX_NEW_MESSAGES

# What a client may send for each option that an agent cannot honour.
_ALLOWED_VALUES: dict[str, tuple[Any, ...]] = {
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
# OpenAI's `type` and `code` of an error, for the HTTP statuses that have their own.
_ERROR_TYPES = {403: "permission_error", 429: "rate_limit_error"}
_ERROR_CODES = {401: "invalid_api_key", 404: "not_found", 429: "rate_limit_exceeded"}
_MEDIA_TYPE = re.compile(r"data:([^;,]*)")


class ChatMessage(BaseModel):
    """One message of a chat. Its content is text, or a list of parts. A user's may be files."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        """The content as one string, without its files."""
        if not isinstance(self.content, list):
            return self.content or ""
        return "\n".join(part["text"] for part in self.content if _is_text(part))

    @property
    def attachments(self) -> list[Attachment]:
        """Its images and files. Any other part that is not text raises `InvalidError`."""
        parts = self.content if isinstance(self.content, list) else []
        others = [part for part in parts if not _is_text(part)]
        if others and self.role != "user":
            raise InvalidError("messages", f"one with the role {self.role} holds only text")
        return list(map(_attachment_of, others))


def _is_text(part: dict[str, Any]) -> bool:
    return part.get("type") == "text" and isinstance(part.get("text"), str)


def _attachment_of(part: dict[str, Any]) -> Attachment:
    """Return the file in a message's part, which must hold the bytes themselves."""
    match part:
        case {"type": "image_url", "image_url": {"url": str(data)} | str(data)} if data.startswith(
            "data:"
        ):
            name = "image"
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            name = file.get("filename") or "file"
        case {"type": "image_url" | "file"}:
            raise InvalidError("messages", "send a file as a data: URL; no link or id is fetched")
        case _:
            cause = f"an agent takes text, images and files, not {part.get('type')!r}"
            raise InvalidError("messages", cause)
    declared = _MEDIA_TYPE.match(data)
    try:
        return Attachment.parse(
            {"name": name, "media_type": declared and declared[1], "data": data}
        )
    except InvalidError as error:
        raise error.under("messages") from None


class StreamOptions(BaseModel):
    """Options of a streamed completion. `include_usage` adds a last chunk with token counts."""

    include_usage: bool = False


class ChatRequest(Input):
    """A request for a chat completion. `model` is an agent's slug."""

    # Front ends send sampling options with every request, so a refusal would shut them out.
    model_config = ConfigDict(extra="allow")

    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_NEW_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: Labels | None = None

    @model_validator(mode="after")
    def _check_supported(self) -> Self:
        """Refuse an option that an agent cannot honour, or a chat that the user does not end."""
        for name, allowed in _ALLOWED_VALUES.items():
            if (self.model_extra or {}).get(name) not in (None, *allowed):
                raise InvalidError(name, "an agent gives one answer in text, with its own tools")
        last = self.messages[-1]
        if last.role != "user" or not (last.attachments or last.text.strip()):
            raise InvalidError("messages", "the last one must be from the user, and not be empty")
        return self

    @property
    def ignored_options(self) -> list[str]:
        """The names of the options that were sent and have no effect, such as `temperature`.

        The agent's spec tunes its models, and a front end's defaults must not undo that.
        """
        sent = [name for name, value in (self.model_extra or {}).items() if value is not None]
        return sorted(name for name in sent if name not in _ALLOWED_VALUES)


def error_body(status: int, message: str, param: str | None = None) -> dict[str, Any]:
    """Return an error in OpenAI's format. `param` names the request's field that is at fault."""
    default_type = "server_error" if status >= 500 else "invalid_request_error"
    error_type = _ERROR_TYPES.get(status, default_type)
    code = _ERROR_CODES.get(status)
    return {"error": {"message": message, "type": error_type, "param": param, "code": code}}
