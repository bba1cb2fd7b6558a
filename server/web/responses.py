"""Responses that are sent whole: JSON, and one page of a list."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar

from litestar import Response
from litestar.params import QueryParameter
from pydantic import BaseModel

from interlock.state.base.json_data import dumps

T = TypeVar("T")

Limit = Annotated[int, QueryParameter(ge=1, le=1000)]
"""A query's `limit`: the most items on one page."""
Position = Annotated[int | None, QueryParameter(ge=0, le=2**62)]
"""A query's `after`, for a list whose items are numbered."""


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None
    """Pass it as `after` to get the next page."""


def page(items: Sequence[T], limit: int, cursor: Callable[[T], object]) -> Page[T]:
    """Make a page from a query that asked for one more than `limit`."""
    has_more = len(items) > limit
    next_cursor = str(cursor(items[limit - 1])) if has_more else None
    return Page(items=list(items[:limit]), next=next_cursor)


def json_response(value: Any, headers: Mapping[str, str] | None = None) -> Response[Any]:
    """Return `value` as JSON by our own encoder, which takes whatever a graph's state holds."""
    return Response(dumps(value), media_type="application/json", headers=headers)
