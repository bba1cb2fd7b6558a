"""The keys that `langgraph.json` may hold. Any other key is refused."""

from typing import Literal

from pydantic import Field

from interlock.nodes.clients.mcp import Command
from interlock.state.base.json_data import Strict
from interlock.state.specs.agents import Slug


class AuthConfig(Strict):
    """`auth`: where the `langgraph_sdk.Auth` object is."""

    path: str
    disable_studio_auth: Literal[True] = True
    """Interlock never lets LangSmith vouch for a user."""


class GraphEntry(Strict):
    """An entry of `graphs`: where a graph or its factory is."""

    path: str
    description: str | None = None


class ToolEntry(Strict):
    """An entry of `tools`: where a Python tool is, and whether it is safe to call again."""

    path: str
    idempotent: bool = False
    read_only: bool = False


class StoreIndex(Strict):
    """`store.index`: how the store's items are embedded, for search by meaning."""

    embed: str
    dims: int = Field(ge=1)
    fields: list[str] | None = None


class StoreTtl(Strict):
    """`store.ttl`: when the store's items expire, in minutes."""

    default_ttl: float | None = Field(default=None, gt=0)
    refresh_on_read: bool = True
    sweep_interval_minutes: float = Field(default=1, gt=0)


class StoreConfig(Strict):
    index: StoreIndex | None = None
    ttl: StoreTtl = StoreTtl()


class ThreadTtl(Strict):
    """`checkpointer.ttl`: when threads expire, in minutes, and what is then deleted."""

    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: float | None = Field(default=None, gt=0)
    sweep_interval_minutes: float = Field(default=1, gt=0)


class SerdeConfig(Strict):
    """`checkpointer.serde`: the further classes that a checkpoint may be read into."""

    allowed_msgpack_modules: list[list[str]] = []
    pickle_fallback: Literal[False] = False


class CheckpointerConfig(Strict):
    ttl: ThreadTtl = ThreadTtl()
    serde: SerdeConfig = SerdeConfig()


class Cors(Strict):
    """`http.cors`: what pages of other origins may ask of the server."""

    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class HttpConfig(Strict):
    cors: Cors | None = None


class LangGraphConfig(Strict):
    """The whole of `langgraph.json`."""

    dependencies: list[str] = []
    graphs: dict[str, str | GraphEntry] = {}
    auth: AuthConfig | None = None
    tools: dict[str, str | ToolEntry] = {}
    mcp_servers: dict[Slug, Command] = {}
    env: str | dict[str, str] | None = None
    store: StoreConfig = StoreConfig()
    checkpointer: CheckpointerConfig = CheckpointerConfig()
    http: HttpConfig = HttpConfig()
