"""Checks of what a server depends on. None of them makes anything happen on the far side."""

import uuid
from collections.abc import AsyncIterator, Awaitable
from functools import partial

from langchain_core.messages import HumanMessage

from interlock.nodes.clients.models.catalogue import list_models
from interlock.nodes.clients.models.chat import Chat
from interlock.server.core import Core
from interlock.state.base.caller import GLOBAL, Caller
from interlock.state.base.errors import InterlockError, SetupError
from interlock.state.db.signals import notify
from interlock.state.specs.models import ModelSpec
from interlock.state.stores.access import connections
from interlock.state.stores.reports import backlog

Finding = tuple[bool, str, str]
"""Whether it passed, what was checked, and what was found."""

_SECONDS = 20


async def examine(core: Core) -> AsyncIterator[Finding]:
    yield await _check("database", _database(core))
    yield await _check("notifications from the database", _signals(core))
    yield await _check("queue", _queue(core))
    yield await _check(f"model {core.clients.models.default}", _chat(core))
    yield await _check(f"embeddings {core.clients.embedder.name}", _embeddings(core))
    for name, command in core.user_code.mcp_servers.items():
        yield await _check(f"MCP server {name}", _tools(core, (command.orgs or [GLOBAL])[0], name))
    for org, name, kind in await connections.of_every_org(core.db):
        probe = {"mcp": _tools, "model": _provider, "http": _reachable}[kind]
        yield await _check(f"connection {org}/{name}", probe(core, org, name))


async def _check(subject: str, probe: Awaitable[str]) -> Finding:
    try:
        return True, subject, await probe
    except InterlockError as error:
        return False, subject, error.in_full


async def _database(core: Core) -> str:
    [row] = await core.db.all(
        """SELECT current_setting('server_version') AS version, current_setting('fsync') AS fsync,
            current_setting('synchronous_commit') AS commits,
            pg_size_pretty(pg_database_size(current_database())) AS size,
            EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector') AS vector"""
    )
    if "off" in {row["fsync"], row["commits"]}:
        raise SetupError("fsync or synchronous_commit is off, so a crash can lose what was saved.")
    return f"Postgres {row['version']}, {row['size']}, {'with' if row['vector'] else 'no'} pgvector"


async def _signals(core: Core) -> str:
    topic, wakes = uuid.uuid4(), 0
    with core.signals.watch(topic) as watch:
        for _ in range(_SECONDS):
            await notify(core.db, topic)
            wakes += await watch.wait(1) is None
            if wakes == 2:  # starting to listen wakes everyone once
                return "they arrive"
    raise SetupError("None arrives. Behind a pooler, set INTERLOCK_DATABASE_DIRECT_URL.")


async def _queue(core: Core) -> str:
    now = await backlog.measure(core.db, core.settings.takeover_seconds)
    workers = now["workers"]
    waiting = now["queue_depth"] + (0 if workers else now["runs_executing"])
    finding = f"{workers:.0f} workers, {waiting:.0f} runs waiting"
    if waiting and not workers:
        raise SetupError(f"{finding}. Start `interlock worker`.")
    return finding


async def _chat(core: Core) -> str:
    chat = Chat(core.clients.models, GLOBAL, ModelSpec(max_tokens=16, timeout_seconds=_SECONDS))
    await chat.answer([HumanMessage("Say OK.")])
    return "it answers"


async def _embeddings(core: Core) -> str:
    if not await core.clients.embedder.available(GLOBAL):
        return "none, so routing uses the chat model and search uses full text"
    return f"{(await core.clients.embedder.embed(GLOBAL, ['OK'])).shape[1]} dimensions"


async def _connection(
    core: Core, org: str, name: str, kind: connections.Kind
) -> connections.Connection:
    vouch = partial(core.clients.signing_keys.sign_token, Caller("doctor", org))
    return await connections.unseal(core.db, core.vault, org, name, kind, vouch)


async def _tools(core: Core, org: str, name: str) -> str:
    stored = partial(_connection, core, org, name, "mcp")
    _, tools = await core.clients.mcp.open(Caller("doctor", org), name, stored, _SECONDS)
    return f"{len(tools)} tools"


async def _provider(core: Core, org: str, name: str) -> str:
    found = await list_models(core.clients.models, core.db, org, name)
    if name in found.unreachable:
        raise SetupError(found.unreachable[name])
    return f"{len(found.items)} models"


async def _reachable(core: Core, org: str, name: str) -> str:
    """A request could be an action, so this only connects."""
    connection = await _connection(core, org, name, "http")
    if connection.trusted:
        return "it leads to Interlock itself"
    await core.clients.outbound.check_reachable(connection.url, _SECONDS)
    return "it accepts connections"
