"""Replies that can add up many large values, encoded one value at a time.

A single call to an encoder would hold up the event loop for as long as all of them take.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from litestar import Response
from pydantic import BaseModel, TypeAdapter

from interlock.server.web.responses import Page
from interlock.state.base.json_data import dumps
from interlock.state.base.pace import Pace, joined

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any)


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
    pace = Pace()
    parts = []
    for part in _parts(value, encode, levels=1 if isinstance(value, list) else 2):
        parts.append(part)
        await pace.give_way()
    return await joined(parts)


def _parts(value: Any, encode: Callable[[Any], bytes], levels: int) -> Iterator[bytes]:
    """Yield a value's JSON, taking apart the lists and dicts of its outer levels."""
    if levels and value and isinstance(value, list):
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _parts(item, encode, levels - 1)
        yield b"]"
    elif levels and value and isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + dumps(key) + b":"
            yield from _parts(item, encode, levels - 1)
        yield b"}"
    else:
        yield encode(value)
