"""Reading the JSON of a request, or of a frame on a socket."""

from typing import Any

import orjson
from litestar import Request

from interlock.state.base.json_sizes import check_request_size
from interlock.state.base.pace import Pace


class BoundedRequest(Request[Any, Any, Any]):
    """A request whose JSON is refused, before it is parsed, if it holds too much."""

    __slots__ = ()

    async def json(self) -> Any:
        await check_request_size(await self.body())
        pace = Pace()
        data = await super().json()
        await pace.give_way()
        return data


async def read_json(text: str | bytes) -> Any:
    """Return the data in a client's JSON, or raise InvalidError or orjson.JSONDecodeError."""
    encoded = text.encode() if isinstance(text, str) else text
    await check_request_size(encoded)
    pace = Pace()
    data = orjson.loads(encoded)
    await pace.give_way()
    return data
