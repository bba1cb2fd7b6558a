"""The `/store` routes: JSON items that outlive threads, by namespace and key."""

from typing import Annotated, Any, Literal

from litestar import Response, delete, get, post, put
from litestar.params import FromQuery, JSONBody
from pydantic import AfterValidator, Field

from interlock.server.protocols.langgraph.bodies import Body
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.long_replies import list_response
from interlock.server.web.responses import json_response
from interlock.state.base.errors import InvalidError
from interlock.state.base.json_data import dumps
from interlock.state.base.json_sizes import excess_in


def _check_label(label: str) -> str:
    """Return one label of a namespace, or raise if it is empty or holds a dot."""
    if not label or "." in label:
        raise ValueError("a label is not empty and holds no '.'")
    return label


Namespace = tuple[Annotated[str, AfterValidator(_check_label)], ...]

_MAX_FILTER_VALUES = 100  # each can be a condition in SQL


class Key(Body):
    """The namespace and key of a store item."""

    namespace: Namespace
    key: str


class Put(Key):
    """An item to store, the fields of it to index, and its time to live in minutes."""

    value: dict[str, Any]
    index: Literal[False] | list[str] | None = None
    ttl: float | None = Field(default=None, gt=0, le=1e8)


@put("/store/items", status_code=204)
async def put_item(data: JSONBody[Put], caller: TheCaller, core: TheCore) -> None:
    """Store an item, in place of any that has the same namespace and key."""
    if data.index and core.user_code.config.store.index is None:
        raise InvalidError("index", "needs store.index in langgraph.json")
    options: dict[str, Any] = {"ttl": data.ttl} if data.ttl else {}
    await core.store_of(caller).aput(data.namespace, data.key, data.value, data.index, **options)


@get("/store/items")
async def get_item(
    namespace: FromQuery[str],
    key: FromQuery[str],
    caller: TheCaller,
    core: TheCore,
    refresh_ttl: FromQuery[bool | None] = None,
) -> Response[Any]:
    """Return an item, or null if there is none. Dots separate the labels of `namespace`."""
    address = Key.parse({"namespace": namespace.split("."), "key": key})
    item = await core.store_of(caller).aget(address.namespace, address.key, refresh_ttl=refresh_ttl)
    return json_response(item and item.dict())


@delete("/store/items")
async def delete_item(data: JSONBody[Key], caller: TheCaller, core: TheCore) -> None:
    """Delete an item."""
    await core.store_of(caller).adelete(data.namespace, data.key)


class Range(Body):
    """Which page of the store's results to return."""

    limit: int = Field(default=10, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=100_000)


class Search(Range):
    """A search of the items under a namespace prefix."""

    namespace_prefix: Namespace = ()
    filter: dict[str, Any] | None = None
    query: str | None = None
    refresh_ttl: bool | None = None


@post("/store/items/search", status_code=200)
async def search_items(data: JSONBody[Search], caller: TheCaller, core: TheCore) -> Response[Any]:
    """Search the items under a namespace prefix.

    `filter` matches fields of their values. `query` searches by meaning, and needs `store.index` in
    langgraph.json.
    """
    if data.query and core.user_code.config.store.index is None:
        raise InvalidError("query", "needs store.index in langgraph.json")
    if excess_in(dumps(data.filter), _MAX_FILTER_VALUES):
        raise InvalidError("filter", f"holds more than {_MAX_FILTER_VALUES} values")
    options = data.model_dump(exclude={"namespace_prefix"})
    try:
        items = await core.store_of(caller).asearch(data.namespace_prefix, **options)
    except ValueError as error:
        raise InvalidError("filter", str(error)) from None
    return await list_response({"items": [item.dict() for item in items]})


class Listing(Range):
    """The conditions that namespaces must match, and the depth at which to cut them."""

    prefix: Namespace | None = None
    suffix: Namespace | None = None
    max_depth: int | None = Field(default=None, ge=1, le=1000)
    limit: int = Field(default=100, ge=1, le=1000)


@post("/store/namespaces", status_code=200)
async def list_namespaces(
    data: JSONBody[Listing], caller: TheCaller, core: TheCore
) -> Response[Any]:
    """List the namespaces that hold items."""
    found = await core.store_of(caller).alist_namespaces(**dict(data))
    return json_response({"namespaces": found})


handlers = [put_item, get_item, delete_item, search_items, list_namespaces]
