"""Loads `langgraph.json`. Every key in it works, is reported as having no effect, or is refused."""

import importlib.metadata
import io
import json
import logging
import os
import re
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool

from interlock.graphs.user_code.app import UserApp
from interlock.graphs.user_code.auth import UserAuth
from interlock.graphs.user_code.code_graph import CodeGraph
from interlock.graphs.user_code.gated_tools import gate_tools
from interlock.graphs.user_code.import_paths import add_to_import_path
from interlock.graphs.user_code.loader import load_object
from interlock.graphs.user_code.schema import GraphEntry, LangGraphConfig, ToolEntry
from interlock.nodes.clients.mcp import Command
from interlock.nodes.tools.gated.interception import refuse_calls_outside_runs
from interlock.nodes.tools.tool import Tool
from interlock.nodes.tools.toolbox import python_tool
from interlock.state.base.documents import read_text
from interlock.state.base.errors import InvalidError, SetupError
from interlock.state.db.langgraph.halting import let_nodes_be_halted
from interlock.state.db.langgraph.unsaved_subgraphs import allow_unsaved_subgraphs

log = logging.getLogger(__name__)

# They tell LangGraph's CLI how to build an image, and Interlock builds none.
_BUILD_KEYS = frozenset(
    {"python_version", "node_version", "api_version", "base_image", "image_distro", "source",
     "dockerfile_lines", "pip_config_file", "pip_installer", "keep_pkg_tools"}
)  # fmt: skip
_UI_KEYS = frozenset({"ui", "ui_config"})
_WHY_NO_EFFECT = {
    **dict.fromkeys(_BUILD_KEYS, "Interlock builds no image"),
    **dict.fromkeys(_UI_KEYS, "Interlock serves no UI components: bundle them with your client"),
}


@dataclass(frozen=True)
class UserCode:
    """A `langgraph.json` and all that was imported for it. Empty if the server has none."""

    config: LangGraphConfig = field(default_factory=LangGraphConfig)
    root: Path = field(default_factory=Path)
    graphs: dict[str, CodeGraph] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    auth: UserAuth | None = None
    app: UserApp | None = None

    def lifespan(self) -> AbstractAsyncContextManager[None]:
        """Return the block within which graphs may run: they can need what `app` starts."""
        return self.app.lifespan() if self.app else nullcontext()

    @property
    def mcp_servers(self) -> dict[str, Command]:
        """The declared MCP servers, each with its `cwd` resolved from the config's folder."""
        return {
            name: server.model_copy(update={"cwd": self.root / (server.cwd or "")})
            for name, server in self.config.mcp_servers.items()
        }

    @property
    def allowed_classes(self) -> list[tuple[str, ...]]:
        """The module and name of each further class that a checkpoint may be read into."""
        names = self.config.checkpointer.serde.allowed_msgpack_modules
        return [(".".join(parts[:-1]), parts[-1]) for parts in names if parts]


def load_user_code(path: Path | None) -> UserCode:
    """Read `langgraph.json`, set its environment, and import all that it names."""
    if path is None:
        return UserCode()
    config = _read_config(path)
    root = path.resolve().parent
    refuse_calls_outside_runs()
    allow_unsaved_subgraphs()
    let_nodes_be_halted()
    _set_environment(config.env, root)
    _add_dependencies(config.dependencies, root, config_path=path)
    graphs = {name: _load_graph(name, entry, root) for name, entry in config.graphs.items()}
    auth = UserAuth(config.auth, root) if config.auth else None
    app = UserApp(config.http.app, root) if config.http.app else None
    gate_tools(config.gated_tools, root, graphs)
    tools = {name: _load_tool(name, entry, root) for name, entry in config.tools.items()}
    return UserCode(config=config, root=root, graphs=graphs, tools=tools, auth=auth, app=app)


def _add_dependencies(dependencies: list[str], root: Path, *, config_path: Path) -> None:
    """Put the root and the folders in `dependencies` on the import path.

    A file, such as `./pyproject.toml`, stands for its folder. The other entries name packages, and
    one that is not installed gets a warning.
    """
    paths = [entry for entry in dependencies if entry[:1] in "./" or (root / entry).exists()]
    for requirement in set(dependencies) - set(paths):
        package = re.split(r"[^\w.-]", requirement)[0]
        if not any(importlib.metadata.distributions(name=package)):
            log.warning(
                "dependencies: %s is not installed, and Interlock installs nothing.", requirement
            )
    folders = [root]
    for path in ((root / entry).resolve() for entry in paths):
        if not path.exists():
            raise SetupError(f"{config_path}: dependencies: there is no folder or file {path}.")
        folders.append(path if path.is_dir() else path.parent)
    add_to_import_path(folders, root)


def _load_graph(name: str, entry: str | GraphEntry, root: Path) -> CodeGraph:
    """Import the graph or factory that an entry of `graphs` names."""
    if isinstance(entry, str):
        entry = GraphEntry(path=entry)
    return CodeGraph(name, load_object(entry.path, root), entry.description)


def _load_tool(name: str, entry: str | ToolEntry, root: Path) -> Tool:
    """Import the function or LangChain tool that an entry of `tools` names."""
    if isinstance(entry, str):
        entry = ToolEntry(path=entry)
    loaded = load_object(entry.path, root)
    try:
        tool = loaded if isinstance(loaded, BaseTool) else as_tool(loaded)
        return python_tool(name, tool, idempotent=entry.idempotent, read_only=entry.read_only)
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"tools: {entry.path} cannot be a tool: {error}") from None


def _without_nulls(json_object: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in json_object.items() if value is not None}


def _read_text(path: Path) -> str:
    """Return the text of a file that the server cannot start without."""
    try:
        return read_text(path)
    except InvalidError as error:
        raise SetupError(str(error)) from None


def _read_config(path: Path) -> LangGraphConfig:
    """Parse and check `langgraph.json`, and warn of the keys that have no effect."""
    try:
        data: Any = json.loads(_read_text(path), object_hook=_without_nulls)
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from None
    if not isinstance(data, dict):
        raise SetupError(f"{path} must hold a JSON object.")
    for key in sorted(data.keys() & _WHY_NO_EFFECT.keys()):
        log.warning("%s: %s has no effect, because %s.", path.name, key, _WHY_NO_EFFECT[key])
    effective_keys = data.keys() - _WHY_NO_EFFECT.keys() - {"$schema"}
    try:
        return LangGraphConfig.parse({key: data[key] for key in effective_keys})
    except InvalidError as error:
        unsupported = str(error).replace("Extra inputs are not permitted", "is not supported")
        raise SetupError(f"{path}: {unsupported}") from None


def _set_environment(env: str | dict[str, str] | None, root: Path) -> None:
    """Set the variables in `env`, or in the file that it names.

    A variable that the process already has keeps its value.
    """
    values: dict[str, str | None] = dict(env) if isinstance(env, dict) else {}
    if isinstance(env, str):
        if (root / env).is_file():
            values = dotenv_values(stream=io.StringIO(_read_text(root / env)))
        else:
            log.warning("env: there is no file %s.", root / env)
    for name, value in values.items():
        if value is not None:
            os.environ.setdefault(name, value)
