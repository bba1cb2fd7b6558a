"""The updates of a task's stream, and how a run's logged events become them."""

from typing import Any, Literal, NamedTuple

import orjson

from interlock.server.runs.answers import text_of_chunk
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.records.failures import shown_to
from interlock.state.records.runs import Event

UpdateName = Literal["token", "reset", "route", "step", "approval", "done"]
UpdateBody = tuple[UpdateName, Any]
"""An update's name and data, before it has an id."""
Position = tuple[int, ...]
"""The numbers of an update's id, which compare in the order of the stream."""


class Update(NamedTuple):
    """One event of a task's stream."""

    id: str
    """Numbers joined by "-", which rise through the stream and are the same on every replay."""
    name: UpdateName
    data: Any


def position_of(update_id: str, field: str = "id") -> Position:
    """Return the position that an update's id stands for. An error names `field`."""
    try:
        return tuple(map(int, update_id.split("-")))
    except ValueError:
        raise InvalidError(field, "is not an id from this stream") from None


class UpdateTranslator:
    """Turns logged events into updates for one viewer, and remembers the tokens sent so far."""

    def __init__(self, viewer: Caller) -> None:
        self._viewer = viewer
        self._message_id: str | None = None
        self._tokens: list[str] = []

    def translate(self, event: Event) -> list[UpdateBody]:
        """Return the updates for one logged event. Most kinds of event have none."""
        if event.name == "step" and b'"detail"' in event.data:
            step = orjson.loads(event.data)
            if detail := step.pop("detail", None):
                step["notice"] = shown_to(self._viewer, step["notice"], detail)
            return [("step", step)]
        if event.name == "step":
            return [("step", orjson.Fragment(event.data))]
        if event.name == "route":
            return [("route", orjson.Fragment(event.data))]
        if event.name.partition("|")[0] != "messages":
            return []
        chunk, _ = orjson.loads(event.data)
        text = text_of_chunk(chunk)
        if not text:
            return []
        # A new message starts over: the one before it was cut off, or was not the answer.
        restart = self._start_over_if_needed() if chunk["id"] != self._message_id else []
        self._message_id = chunk["id"]
        self._tokens.append(text)
        return [*restart, ("token", {"text": text})]

    def start_over(self) -> UpdateBody:
        """Forget the tokens so far, and return the `reset` that tells the client to."""
        self._tokens = []
        return "reset", {}

    def _start_over_if_needed(self) -> list[UpdateBody]:
        """Return a `reset` if tokens were sent since the last one."""
        return [self.start_over()] if self._tokens else []

    def complete(self, content: str | None) -> list[UpdateBody]:
        """Return the updates that make the tokens add up to the task's final content.

        An answer that no model streamed, such as a call's result, comes as one token.
        """
        if content is None:
            return []
        streamed = "".join(self._tokens)
        restart = [] if content.startswith(streamed) else self._start_over_if_needed()
        rest = content if restart else content[len(streamed) :]
        return [*restart, ("token", {"text": rest})] if rest else restart
