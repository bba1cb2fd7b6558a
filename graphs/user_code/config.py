"""`langgraph.json`. Every key in it works, is reported as having no effect, or is refused."""

import importlib.metadata
import io
import json
import logging
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from dotenv import dotenv_values
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from pydantic import Field

from interlock.graphs.user_code.auth import AuthConfig, UserAuth
from interlock.graphs.user_code.import_paths import add_to_import_path
from interlock.graphs.user_code.loader import CodeGraph, load_object
from interlock.nodes.clients.mcp import Command
from interlock.nodes.tools.tool import Tool
from interlock.nodes.tools.toolbox import python_tool
from interlock.state.base.documents import read_text
from interlock.state.base.errors import InvalidError, SetupError
from interlock.state.base.json_data import Strict
from interlock.state.specs.agents import Slug

log = logging.getLogger(__name__)

# They tell LangGraph's CLI how to build an image, and Interlock builds none.
_BUILD_KEYS = frozenset(
    {"python_version", "node_version", "api_version", "base_image", "image_distro", "source",
     "dockerfile_lines", "pip_config_file", "pip_installer", "keep_pkg_tools"}
)  # fmt: skip


class GraphEntry(Strict):
    path: str
    description: str | None = None


class ToolEntry(Strict):
    path: str
    idempotent: bool = False
    read_only: bool = False


class StoreIndex(Strict):
    embed: str
    dims: int = Field(ge=1)
    fields: list[str] | None = None


class StoreTtl(Strict):
    default_ttl: float | None = Field(default=None, gt=0)
    refresh_on_read: bool = True
    sweep_interval_minutes: float = Field(default=1, gt=0)


class StoreConfig(Strict):
    index: StoreIndex | None = None
    ttl: StoreTtl = StoreTtl()


class ThreadTtl(Strict):
    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: float | None = Field(default=None, gt=0)
    sweep_interval_minutes: float = Field(default=1, gt=0)


class SerdeConfig(Strict):
    allowed_msgpack_modules: list[list[str]] = []
    pickle_fallback: Literal[False] = False


class CheckpointerConfig(Strict):
    ttl: ThreadTtl = ThreadTtl()
    serde: SerdeConfig = SerdeConfig()


class Cors(Strict):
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
    dependencies: list[str] = []
    graphs: dict[str, str | GraphEntry] = {}
    auth: AuthConfig | None = None
    tools: dict[str, str | ToolEntry] = {}
    mcp_servers: dict[Slug, Command] = {}
    env: str | dict[str, str] | None = None
    store: StoreConfig = StoreConfig()
    checkpointer: CheckpointerConfig = CheckpointerConfig()
    http: HttpConfig = HttpConfig()


@dataclass(frozen=True)
class UserCode:
    config: LangGraphConfig = field(default_factory=LangGraphConfig)
    root: Path = field(default_factory=Path)
    graphs: dict[str, CodeGraph] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    auth: UserAuth | None = None

    @property
    def mcp_servers(self) -> dict[str, Command]:
        """Each starts in the config's folder."""
        return {
            name: server.model_copy(update={"cwd": self.root / (server.cwd or "")})
            for name, server in self.config.mcp_servers.items()
        }

    @property
    def allowed_classes(self) -> list[tuple[str, ...]]:
        names = self.config.checkpointer.serde.allowed_msgpack_modules
        return [(".".join(parts[:-1]), parts[-1]) for parts in names if parts]


def load_user_code(path: Path | None) -> UserCode:
    """Read the file, set its environment and import its graphs."""
    if path is None:
        return UserCode()
    config, root = _read(path), path.resolve().parent
    _set_environment(config.env, root)
    folders = [entry for entry in config.dependencies if entry[:1] in "./"]
    for package in set(config.dependencies) - set(folders):
        if not any(importlib.metadata.distributions(name=re.split(r"[^\w.-]", package)[0])):
            log.warning(
                "dependencies: %s is not installed, and Interlock installs nothing.", package
            )
    paths = [root, *((root / entry).resolve() for entry in folders)]
    for folder in paths:
        if not folder.is_dir():
            raise SetupError(f"{path}: dependencies: there is no folder {folder}.")
    add_to_import_path(paths, root)
    graphs = {}
    for name, given in config.graphs.items():
        entry = GraphEntry(path=given) if isinstance(given, str) else given
        graphs[name] = CodeGraph(name, load_object(entry.path, root), entry.description)
    tools = {name: _load_tool(name, given, root) for name, given in config.tools.items()}
    auth = UserAuth(config.auth, root) if config.auth else None
    return UserCode(config, root, graphs, tools, auth)


def _load_tool(name: str, given: str | ToolEntry, root: Path) -> Tool:
    entry = ToolEntry(path=given) if isinstance(given, str) else given
    found = load_object(entry.path, root)
    try:
        tool = found if isinstance(found, BaseTool) else as_tool(found)
        return python_tool(name, tool, idempotent=entry.idempotent, read_only=entry.read_only)
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"tools: {entry.path} cannot be a tool: {error}") from None


def _without_nulls(found: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in found.items() if value is not None}


def _read_text(path: Path) -> str:
    """Return the text of a file that the server cannot start without."""
    try:
        return read_text(path)
    except InvalidError as error:
        raise SetupError(str(error)) from None


def _read(path: Path) -> LangGraphConfig:
    try:
        data: Any = json.loads(_read_text(path), object_hook=_without_nulls)
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from None
    if not isinstance(data, dict):
        raise SetupError(f"{path} must hold a JSON object.")
    for key in sorted(data.keys() & _BUILD_KEYS):
        log.warning("%s: %s has no effect, because Interlock builds no image.", path.name, key)
    kept = data.keys() - _BUILD_KEYS - {"$schema"}
    try:
        return LangGraphConfig.parse({key: data[key] for key in kept})
    except InvalidError as error:
        unsupported = str(error).replace("Extra inputs are not permitted", "is not supported")
        raise SetupError(f"{path}: {unsupported}") from None


def _set_environment(env: str | dict[str, str] | None, root: Path) -> None:
    """A variable that the process was given wins over the file's."""
    values: dict[str, str | None] = dict(env) if isinstance(env, dict) else {}
    if isinstance(env, str):
        if (root / env).is_file():
            values = dotenv_values(stream=io.StringIO(_read_text(root / env)))
        else:
            log.warning("env: there is no file %s.", root / env)
    for name, value in values.items():
        if value is not None:
            os.environ.setdefault(name, value)
