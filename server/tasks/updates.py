"""The events of a task's stream."""

from typing import Any, NamedTuple

import orjson

from interlock.server.runs.answers import text_of_chunk
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.records.failures import shown_to
from interlock.state.records.runs import Event


class Update(NamedTuple):
    """One event of a task's stream."""

    id: str
    """Numbers joined by "-", which rise through the stream and are the same on every replay."""
    name: str
    data: Any


def position_of(update_id: str, field: str = "id") -> tuple[int, ...]:
    try:
        return tuple(map(int, update_id.split("-")))
    except ValueError:
        raise InvalidError(field, "is not an id from this stream") from None


class UpdateTranslator:
    def __init__(self, viewer: Caller) -> None:
        self._viewer = viewer
        self._message: str | None = None
        self._said: list[str] = []

    def tell(self, event: Event) -> list[tuple[str, Any]]:
        if event.name == "step" and b'"detail"' in event.data:
            step = orjson.loads(event.data)
            if detail := step.pop("detail", None):
                step["notice"] = shown_to(self._viewer, step["notice"], detail)
            return [("step", step)]
        if event.name in {"route", "step"}:
            return [(event.name, orjson.Fragment(event.data))]
        if event.name.partition("|")[0] != "messages":
            return []
        chunk, _ = orjson.loads(event.data)
        text = text_of_chunk(chunk)
        if not text:
            return []
        # A new message starts over: the one before it was cut off, or was not the answer.
        restart = self._reset() if chunk["id"] != self._message else []
        self._message = chunk["id"]
        self._said.append(text)
        return [*restart, ("token", {"text": text})]

    def start_over(self) -> tuple[str, Any]:
        self._said = []
        return "reset", {}

    def _reset(self) -> list[tuple[str, Any]]:
        said, self._said = self._said, []
        return [("reset", {})] if said else []

    def complete(self, content: str | None) -> list[tuple[str, Any]]:
        """An answer that no model streamed, such as a call's result, comes as one token."""
        if content is None:
            return []
        said = "".join(self._said)
        restart = [] if content.startswith(said) else self._reset()
        rest = content if restart else content[len(said) :]
        return [*restart, ("token", {"text": rest})] if rest else restart
