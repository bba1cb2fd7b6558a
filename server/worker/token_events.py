"""Encoding the messages that a graph streams. Most are tokens, which differ only in their text."""

from typing import Any, NamedTuple

import orjson
from langchain_core.messages import AIMessageChunk

from interlock.state.base.json_data import dumps
from interlock.state.records.runs import Event
from interlock.state.stores.runs.events import TokenShortener

Encoded = tuple[Event, tuple[int, str, bytes]]
"""An event, and the row that stores it."""

_BEFORE_TEXT = b'[{"content":'


class _Pattern(NamedTuple):
    """What a reply's tokens have in common."""

    source: tuple[str, ...]
    fields: dict[str, Any]
    name: str
    event_ending: bytes
    row_opening: bytes


class TokenEncoder:
    """Encodes one run's messages, in the order of their events."""

    def __init__(self) -> None:
        self._shortener = TokenShortener()
        self._metadata: Any = None
        self._encoded_metadata = orjson.Fragment("null")
        self._pattern: _Pattern | None = None

    def encode(
        self, seq: int, name: str, source: tuple[str, ...], message: Any, metadata: Any
    ) -> Encoded:
        """Encode a message from the graph with the namespace `source`."""
        if metadata is not self._metadata:  # a reply's chunks share it
            self._encoded_metadata = orjson.Fragment(dumps(metadata))
            self._metadata = metadata
        is_plain = _is_plain_chunk(message)
        data = dumps((vars(message) if is_plain else message, self._encoded_metadata))
        event = Event(seq, name, data)
        row = self._shortener.stored(event)
        self._pattern = None
        if is_plain and row is not event and type(message.content) is str:
            start = _BEFORE_TEXT + dumps(message.content)
            if data.startswith(start) and row.data.endswith(start):
                fields = orjson.loads(data)[0]  # a copy, which the graph cannot change
                ending = data.removeprefix(start)
                self._pattern = _Pattern(source, fields, name, ending, row.data.removesuffix(start))
        return event, row

    def repeat(
        self, seq: int, source: tuple[str, ...], message: Any, metadata: Any
    ) -> Encoded | None:
        """Return what `encode` would, but sooner, for a token like the last. Else return None."""
        if not (self._pattern and metadata is self._metadata and _is_plain_chunk(message)):
            return None
        own_source, fields, name, event_ending, row_opening = self._pattern
        text = fields["content"] = message.content
        if source != own_source or type(text) is not str or vars(message) != fields:
            return None
        start = _BEFORE_TEXT + dumps(text)
        return Event(seq, name, start + event_ending), (seq, name, row_opening + start)


def _is_plain_chunk(message: Any) -> bool:
    return type(message) is AIMessageChunk and not message.__pydantic_extra__
