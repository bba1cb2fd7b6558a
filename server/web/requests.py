"""Reading the JSON of a request, or of a frame on a socket."""

import re
from typing import Any

import orjson
from litestar import Request
from litestar.serialization import decode_json
from msgspec import Raw

from interlock.state.base.errors import InvalidError
from interlock.state.base.json_sizes import check_request_size
from interlock.state.base.pace import Pace, joined

_MOST_BYTES_AT_ONCE = 20_000_000
_MOST_LEVELS = 3
_OBJECT = re.compile(rb"\s{0,1000}\{")


class BoundedRequest(Request[Any, Any, Any]):
    """A request whose JSON is refused, before it is parsed, if it holds too much."""

    __slots__ = ()

    async def json(self) -> Any:
        await check_request_size(await self.body())
        pace = Pace()
        data = await super().json()
        await pace.give_way()
        return data


class LongRequest(Request[Any, Any, Any]):
    """A request whose JSON may be too long to parse at once."""

    _whole_body: bytes | None = None

    async def body(self) -> bytes:
        if self._whole_body is None:
            self._whole_body = await joined([chunk async for chunk in self.stream()])
        return self._whole_body

    async def json(self) -> Any:
        body = await self.body()
        await check_request_size(body)
        return await _parse_by_members(body or b"null", (), Pace())


async def _parse_by_members(encoded: Any, path: tuple[str, ...], pace: Pace) -> Any:
    """Parse JSON, and a long object one member at a time. Finding its members copies nothing."""
    await pace.give_way()
    if len(encoded) <= _MOST_BYTES_AT_ONCE:
        return decode_json(encoded)
    if len(path) == _MOST_LEVELS or not _OBJECT.match(encoded):
        raise InvalidError(".".join(path), f"is longer than {_MOST_BYTES_AT_ONCE:,} bytes")
    members = decode_json(encoded, dict[str, Raw])
    return {
        name: await _parse_by_members(member, (*path, name), pace)
        for name, member in members.items()
    }


async def read_json(text: str | bytes) -> Any:
    """Return the data in a client's JSON, or raise InvalidError or orjson.JSONDecodeError."""
    encoded = text.encode() if isinstance(text, str) else text
    await check_request_size(encoded)
    pace = Pace()
    data = orjson.loads(encoded)
    await pace.give_way()
    return data
