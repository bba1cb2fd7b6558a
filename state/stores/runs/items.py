"""LangGraph's store as one user sees it: private, except namespaces that start with `shared`."""

import asyncio
import functools
import hashlib
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, cast

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from langgraph.store.postgres.aio import AsyncPostgresStore

from interlock.state.base.caller import Caller
from interlock.state.base.json_data import plain_in_stages
from interlock.state.base.loops import is_running_on, wait_on_server
from interlock.state.db.pool import Database, Sql

SHARED = "shared"
Namespace = tuple[str, ...]
# LangGraph's store holds only objects. Graphs that were written for its earlier in-memory one also
# put texts and lists, so such a value is stored under this key.
_BARE_VALUE = "__bare_value__"

STORE_USER: ContextVar[Caller | None] = ContextVar("store_user", default=None)
"""For whom the store is working. LangGraph gives the function that embeds only the texts."""


@functools.lru_cache(maxsize=1024)
def _hashed_label(*names: str) -> str:
    """Return one namespace label that stands for these names.

    It is a hash, because names may hold the store's separator and wildcards.
    """
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:32]


async def _as_object(value: Any) -> dict[str, Any] | None:
    """Return a value in the form that is stored. None, which deletes the item, stays."""
    value = await plain_in_stages(value)
    return value if value is None or isinstance(value, dict) else {_BARE_VALUE: value}


def _restore(item: Item) -> None:
    """Give a stored item the namespace and the value that it was put with."""
    item.namespace = item.namespace[1:]
    item.value = item.value[_BARE_VALUE] if item.value.keys() == {_BARE_VALUE} else item.value


async def erase_of_user(sql: Sql, org: str, user: str) -> None:
    """Delete a user's private items, and the shared ones that they were the last to write."""
    root = _hashed_label(org, user)
    query = "DELETE FROM store WHERE prefix = %(root)s OR prefix LIKE %(below)s"
    await sql.all(query, root=root, below=f"{root}.%")
    await sql.all(
        """DELETE FROM store WHERE (prefix, key) IN (
            SELECT prefix, key FROM item_authors WHERE org = %(org)s AND user_id = %(user)s
        )""",
        org=org,
        user=user,
    )


class UserStore(BaseStore):
    """A view of the store that confines a user to their own and their organisation's items.

    Each namespace gets a hidden first label, its root: the user's, or the organisation's for a
    shared one. Results have that label taken off again.
    """

    supports_ttl = True

    def __init__(self, store: AsyncPostgresStore, db: Database, caller: Caller) -> None:
        self._store = store
        self._db = db
        self._caller = caller
        self._private = _hashed_label(caller.org, caller.id)
        self._shared = _hashed_label(caller.org)
        self.ttl_config = store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Apply the operations from a sync node's thread, and wait for their results."""
        if is_running_on(self._store.loop):
            raise asyncio.InvalidStateError("In an async node, await the store's a* methods.")
        return wait_on_server(self._store.loop, self.abatch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Apply the operations in order, and return their results."""
        return [await self._apply(op) for op in ops]

    def _roots(self, namespace: Namespace) -> list[str]:
        """Return the roots to search for a namespace prefix: both, if it is empty or a wildcard."""
        if not namespace or namespace[0] == "*":
            return [self._private, self._shared]
        return [self.root_of(namespace)]

    def root_of(self, namespace: Namespace) -> str:
        """Return the hidden first label of a namespace: the organisation's or the user's."""
        return self._shared if namespace[:1] == (SHARED,) else self._private

    async def _run_batch(self, *ops: Op) -> list[Any]:
        """Run operations on the real store, retrying if the database is away."""
        token = STORE_USER.set(self._caller)
        try:
            return await self._db.retrying(lambda: self._store.abatch(ops))
        finally:
            STORE_USER.reset(token)

    async def _apply(self, op: Op) -> Result:
        """Apply one operation within the user's roots, and return its result."""
        if isinstance(op, SearchOp):
            return await self._search(op)
        if isinstance(op, ListNamespacesOp):
            return await self._list_namespaces(op)
        inner: GetOp | PutOp = op._replace(namespace=(self.root_of(op.namespace), *op.namespace))
        if isinstance(inner, PutOp):
            inner = inner._replace(value=await _as_object(inner.value))
        [item] = await self._run_batch(inner)
        if isinstance(inner, PutOp) and inner.namespace[0] == self._shared:
            await self._record_author(inner)
        if isinstance(item, Item):
            _restore(item)
        return cast("Result", item)

    async def _record_author(self, put: PutOp) -> None:
        """Record who wrote a shared item last, so that it can be erased with their other words."""
        await self._db.all(
            """INSERT INTO item_authors (prefix, key, org, user_id)
            SELECT prefix, key, %(org)s, %(user)s FROM store
            WHERE prefix = %(prefix)s AND key = %(key)s FOR KEY SHARE
            ON CONFLICT (prefix, key) DO UPDATE SET user_id = excluded.user_id""",
            prefix=".".join(put.namespace),
            key=put.key,
            org=self._caller.org,
            user=self._caller.id,
        )

    async def _search(self, op: SearchOp) -> list[SearchItem]:
        """Search each root, and return one page of the merged items, best and newest first."""
        prefix = op.namespace_prefix
        # Any root may hold the whole page, so each is read from its start to the page's end.
        from_start = op._replace(limit=op.offset + op.limit, offset=0)
        pages = await self._run_batch(
            *(from_start._replace(namespace_prefix=(root, *prefix)) for root in self._roots(prefix))
        )
        items: list[SearchItem] = [item for page in pages for item in page]
        for item in items:
            _restore(item)
        items.sort(key=lambda item: (item.score or 0, item.updated_at), reverse=True)
        return items[op.offset : op.offset + op.limit]

    async def _list_namespaces(self, op: ListNamespacesOp) -> list[Namespace]:
        """List the namespaces of each root, and return one page of them merged and sorted."""
        conditions = op.match_conditions or ()
        prefix = next(
            (tuple(condition.path) for condition in conditions if condition.match_type == "prefix"),
            (),
        )
        others = [condition for condition in conditions if condition.match_type != "prefix"]
        pages = await self._run_batch(
            *(
                ListNamespacesOp(
                    (MatchCondition("prefix", (root, *prefix)), *others),
                    None if op.max_depth is None else op.max_depth + 1,
                    op.offset + op.limit,
                )
                for root in self._roots(prefix)
            )
        )
        names = sorted({namespace[1:] for page in pages for namespace in page}, key=".".join)
        return names[op.offset : op.offset + op.limit]
