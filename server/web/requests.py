"""Reading a request's JSON."""

from typing import Any

from litestar import Request

from interlock.state.base.json_data import check_value_count
from interlock.state.base.pace import Pace


class BoundedRequest(Request[Any, Any, Any]):
    """A request whose JSON is refused, before it is parsed, if it holds too many values."""

    __slots__ = ()

    async def json(self) -> Any:
        body = await self.body()
        pace = Pace()
        check_value_count(body)
        await pace.give_way()
        data = await super().json()
        await pace.give_way()
        return data
