"""A limit on the replies that an SDK reads by itself, which would otherwise be read whole."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import NoReturn, cast

import httpx2

from interlock.state.base.json_sizes import find_excess

MAX_BYTES = 20_000_000
"""Of a reply once it is unpacked, or of one event in a stream."""

_PIECE_BYTES = 16_384
# What ends one message, for the media types that are streams.
_SEPARATORS = {
    "text/event-stream": re.compile(rb"\n\n|\r\r|\n\r\n"),
    "application/x-ndjson": re.compile(rb"\n"),
}


def bound_reply(
    response: httpx2.Response,
    *,
    max_values: int,
    max_bytes: int = MAX_BYTES,
    on_excess: Callable[[str], None] | None = None,
) -> None:
    """Make reading the response raise httpx2.ReadError once a message in it is too large.

    `on_excess` is told why, for an SDK that does not pass the error on.
    """
    packed = httpx2.Response(
        response.status_code,
        headers={"content-encoding": response.headers.pop("content-encoding", "identity")},
        stream=response.stream,
    )
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    response.stream = _BoundedBody(
        packed, _SEPARATORS.get(media_type), max_values, max_bytes, on_excess
    )


def excess_size(max_bytes: int) -> str:
    """Return why a message that is too large is not read."""
    return f"its reply is larger than {max_bytes:,} bytes"


async def excess_of_values(message: bytes | bytearray, most: int) -> str | None:
    """Return why a message is not read, if it holds too many values or keys."""
    excess = await find_excess(message, most)
    return excess and f"its reply holds {excess}"


class _BoundedBody(httpx2.AsyncByteStream):
    """A response's body, unpacked."""

    def __init__(
        self,
        packed: httpx2.Response,
        separator: re.Pattern[bytes] | None,
        max_values: int,
        max_bytes: int,
        on_excess: Callable[[str], None] | None,
    ) -> None:
        self._packed = packed
        self._separator = separator
        self._max_values = max_values
        self._max_bytes = max_bytes
        self._on_excess = on_excess
        self._message = bytearray()
        """What has come since a message last ended."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        is_plain = self._packed.headers["content-encoding"] == "identity"
        plain = cast("httpx2.AsyncByteStream", self._packed.stream)
        async for chunk in plain if is_plain else self._packed.aiter_bytes():
            for start in range(0, len(chunk), _PIECE_BYTES):
                if start:  # a few packed bytes can hold many thousands of events
                    await asyncio.sleep(0)
                piece = chunk[start : start + _PIECE_BYTES]
                if self._ends_message(piece):
                    if len(self._message) > self._max_values:
                        await self._check_values()
                    self._message.clear()
                yield piece
        await self._check_values()

    def _ends_message(self, piece: bytes) -> bool:
        """Add a piece to the present message, and return whether the SDK can then parse that."""
        searched = max(0, len(self._message) - 2)  # a separator may lie across two pieces
        self._message += piece
        if len(self._message) > self._max_bytes:
            self._refuse(excess_size(self._max_bytes))
        return bool(self._separator and self._separator.search(self._message, searched))

    async def _check_values(self) -> None:
        if excess := await excess_of_values(self._message, self._max_values):
            self._refuse(excess)

    def _refuse(self, excess: str) -> NoReturn:
        if self._on_excess:
            self._on_excess(excess)
        raise httpx2.ReadError(excess)

    async def aclose(self) -> None:
        await self._packed.aclose()
