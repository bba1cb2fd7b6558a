"""Loads users' own graphs: compiled graphs, builders, and factories of either."""

import importlib
import importlib.util
import inspect
import sys
import traceback
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from contextlib import asynccontextmanager as async_context
from pathlib import Path
from types import ModuleType
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph_sdk.runtime import AccessContext

from interlock.graphs.user_code import import_paths
from interlock.state.base.errors import SetupError
from interlock.state.db.langgraph.sdk import factory_runtime
from interlock.state.graph import AgentState, subgraph_answer
from interlock.state.records.runs import Target

Compiled = Pregel[Any, Any, Any, Any]

# The namespace that LangGraph's server uses, so that clients' stored assistant ids still work.
_ASSISTANTS = uuid.UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8")


def load_object(reference: str, root: Path) -> Any:
    """Import `./file.py:name` or `package.module:name`. An error names the file and line."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise SetupError(f"{reference!r} must be written as ./file.py:name or module:name.")
    try:
        is_file = where.endswith(".py") or "/" in where
        module = _import_file(where, root) if is_file else importlib.import_module(where)
    except SetupError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{_origin(error, root)}{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise SetupError(f"Cannot import {reference}: {cause}") from None
    if not hasattr(module, name):
        raise SetupError(f"Cannot import {reference}: {where} defines no {name!r}.")
    return getattr(module, name)


def _import_file(where: str, root: Path) -> ModuleType:
    """Import it under the name that its neighbours use: checkpoints refer to classes by it."""
    path = (root / where).resolve()
    if not path.is_file():
        raise SetupError(f"There is no file {path}.")
    if path.suffix != ".py":
        raise SetupError(f"{path} is not a Python file.")
    names = [
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
        for folder in (Path(entry).resolve() for entry in sys.path)
        if path.is_relative_to(folder)
    ]
    for name in sorted(names, key=len):
        try:
            found = importlib.util.find_spec(name)
        except (ModuleNotFoundError, ValueError) as error:
            if isinstance(error, ModuleNotFoundError) and not name.startswith(error.name or ""):
                raise
            continue
        if found and found.origin and Path(found.origin).resolve() == path:
            return importlib.import_module(name)
    return import_paths.import_unnamed_file(path, root)


def _origin(error: BaseException, root: Path) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: "
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in {__file__, import_paths.__file__}
        and "importlib" not in frame.filename
    ]
    own = [
        frame
        for frame in frames
        if Path(frame.filename).is_relative_to(root) and "site-packages" not in frame.filename
    ]
    return f"{(own or frames)[-1].filename}, line {(own or frames)[-1].lineno}: " if frames else ""


def _compiled(value: Any, name: str) -> Compiled:
    if isinstance(value, StateGraph):
        return value.compile()
    if isinstance(value, Pregel):
        return value
    kind = type(value).__name__
    raise SetupError(f"The graph {name!r} is a {kind}, not a graph or a function that makes one.")


def _factory_arguments(factory: Callable[..., Any], name: str) -> dict[str, str]:
    """Which of its parameters takes the config, and which the runtime."""
    wanted = {}
    for parameter in inspect.signature(factory).parameters.values():
        hint = f"{parameter.name} {parameter.annotation}".lower()
        if parameter.kind in {parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD}:
            continue
        if "runtime" in hint:
            wanted[parameter.name] = "runtime"
        elif "config" in hint or parameter.default is parameter.empty:
            wanted[parameter.name] = "config"
    if len(set(wanted.values())) < len(wanted):
        raise SetupError(f"The factory of {name!r} may take only a config and a runtime.")
    return wanted


class CodeGraph:
    def __init__(self, name: str, value: Any, description: str | None = None) -> None:
        self.name = name
        self.description = description
        self.target = Target(name=name, assistant_id=uuid.uuid5(_ASSISTANTS, name), graphs=(name,))
        self.is_factory = is_factory = callable(value) and not isinstance(
            value, Pregel | StateGraph
        )
        self._factory = value
        self._arguments = _factory_arguments(value, name) if is_factory else {}
        self._graph = None if is_factory else _compiled(value, name)

    @async_context
    async def open(
        self, config: RunnableConfig, access: AccessContext, context: Any = None
    ) -> AsyncIterator[Compiled]:
        if self._graph is not None:
            yield self._graph
            return
        given = {"config": config, "runtime": factory_runtime(config, access, context)}
        async with AsyncExitStack() as stack:
            made = self._factory(**{name: given[what] for name, what in self._arguments.items()})
            if isinstance(made, AbstractAsyncContextManager):
                made = await stack.enter_async_context(made)
            elif isinstance(made, AbstractContextManager):
                made = stack.enter_context(made)
            elif inspect.isawaitable(made):
                made = await made
            yield _compiled(made, self.name)

    def as_member(self) -> Compiled:
        """A factory's graph exists only while it runs, so a node makes it each time."""
        if self._graph is not None:
            return self._graph

        async def run(state: AgentState) -> Any:
            async with self.open(get_config(), "threads.create_run") as graph:
                result = await graph.ainvoke({"messages": state.get("messages", [])})
            return {"messages": [subgraph_answer(result, state.get("messages", []))]}

        return StateGraph(AgentState).add_node("run", run).set_entry_point("run").compile()
