"""What a stand-in can be told to do, in terms that fit every provider."""

import threading
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Usage:
    """The tokens of a call. Each provider reports them in its own way."""

    input: int
    """All of the prompt, with what was read from the cache or written to it."""
    output: int
    """All that was generated, with the reasoning."""
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0


@dataclass(frozen=True)
class Reply:
    """A model's reply. In a script, a text, a JSON object or a list of calls is short for one."""

    text: str = ""
    calls: tuple | list = ()
    """The name and the arguments of each tool call."""
    thought: str = "Let me think."
    """Sent only by a provider whose model reasons."""
    ending: Literal["stop", "length", "filter", "error", "hang_up"] = "stop"
    """`error` is reported within the stream. `hang_up` closes it without its last events."""
    usage: Usage | None = None
    """By default, a token for every four characters."""
    stall: threading.Event | None = None
    """The stream stops short of its end until this is set."""


@dataclass(frozen=True)
class Failure:
    """An error status. It answers every request, retries too, until the script is forgotten."""

    status: int
    message: str = "Something went wrong on our side"
    code: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """A call of a reply, with the id that the provider gave it."""

    id: str
    name: str
    args: dict
