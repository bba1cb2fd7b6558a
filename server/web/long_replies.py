"""Replies that can add up many large values, encoded one value at a time.

A single call to an encoder would hold up the event loop for as long as all of them take.
"""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from litestar import Response
from pydantic import BaseModel, TypeAdapter

from interlock.server.web.responses import Page
from interlock.server.web.streams import StreamedResponse
from interlock.state.base.json_data import dumps
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.base.pace import joined

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)
_MOST_BYTES_HELD = 4_000_000


async def large_response(value: Any) -> Response[Any]:
    """Do as `json_response` does, for a value that holds a thread's state."""
    return Response(await dumps_in_pieces(value), media_type="application/json")


async def endless_list_response(items: AsyncGenerator[bytes]) -> Response[Any]:
    """Return a list of items that are JSON already. A long one is sent while they still come.

    So it is never all in memory. An error after its first megabytes cuts the body short.
    """
    parts = [b"["]
    size = 0
    async for item in items:
        parts += [b",", item] if size else [item]
        size += len(item)
        if size > _MOST_BYTES_HELD:
            return StreamedResponse(_continued(parts, items), "application/json", b"", None)
    return Response(await joined([*parts, b"]"]), media_type="application/json")


async def _continued(first: list[bytes], items: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    yield await joined(first)
    first.clear()
    async with aclosing(items):
        async for item in items:
            yield b","
            yield item
    yield b"]"


async def list_response(
    value: list[Any] | dict[str, Any], headers: Mapping[str, str] | None = None
) -> Response[Any]:
    """Do as `json_response` does, for a list or for an object that holds one."""
    return Response(await _encoded(value, dumps), media_type="application/json", headers=headers)


async def model_response(model: BaseModel) -> Response[Any]:
    """Return a model whose fields are lists or maps of large values."""
    return Response(await _encoded(dict(model), _dump_field), media_type="application/json")


async def encode_pages(response: Response[Any]) -> Response[Any]:
    """Encode a page or a list that a handler has returned. This is Litestar's `after_request`."""
    content = getattr(response, "content", None)
    if isinstance(content, list):
        response.content = await _encoded(content, _dump_field)
    elif isinstance(content, Page):
        response.content = await _encoded(dict(content), _dump_field)
    return response


def _dump_field(value: Any) -> bytes:
    """Encode a value as it would be in a model's field."""
    return dumps(_ANYTHING.dump_python(value, mode="json", by_alias=False))


async def _encoded(value: list[Any] | dict[str, Any], encode: Callable[[Any], bytes]) -> bytes:
    return await dumps_in_pieces(value, encode, levels=1 if isinstance(value, list) else 2)
