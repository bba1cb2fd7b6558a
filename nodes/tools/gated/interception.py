"""Catching the calls of gated tools and functions.

A graph holds its tools, and copies of them, from the moment that its module is imported. So no
name is rebound: `BaseTool.run` and `arun` look each tool up, and a function is changed in place.
"""

import asyncio
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from pydantic import ValidationError

from interlock.nodes.actions.server_loop import (
    RunOnCaller,
    await_in_run,
    block_on,
    can_block_on,
    letting_tasks_block,
)
from interlock.nodes.run_context import RUN_CONTEXT_KEY, RunContext, run_context_if_any
from interlock.nodes.tools.gated.calls import GatedCall, ToolInput
from interlock.nodes.tools.gated.rule import (
    ReleasedCall,
    ToolRule,
    released_call,
    releasing,
    rule_of,
)
from interlock.nodes.tools.gated.steps import pass_gate
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError, InvalidError
from interlock.state.base.loops import await_on
from interlock.state.specs.policy import ApprovalPolicy

Make = Callable[[dict[str, Any] | None], Any]
"""Makes the call itself: with an approver's arguments, or given None with its own."""

_NOBODY = Caller("", "", ())


@dataclass
class _Process:
    is_server: bool = False
    has_gated_tools: bool = False


_process = _Process()


def refuse_calls_outside_runs() -> None:
    """Say that this process is a server, where a call that has lost its run must not go ahead."""
    _process.is_server = True


def allowing_blocking_calls() -> AbstractContextManager[None]:
    """Let async nodes in the block call gated tools without `await`, if this process has any."""
    return letting_tasks_block() if _process.has_gated_tools else nullcontext()


@functools.cache
def intercept_tools() -> Callable[..., Any]:
    """Make every LangChain tool of this process heed its rule. Return `arun` as it was."""
    _process.has_gated_tools = True
    plain_run = BaseTool.run
    plain_arun = BaseTool.arun

    @functools.wraps(plain_run)
    def run(tool: BaseTool, tool_input: ToolInput, *rest: Any, **options: Any) -> Any:
        if (rule := rule_of(tool)) is None:
            return plain_run(tool, tool_input, *rest, **options)
        call = _read_call(tool, tool_input, options.get("tool_call_id"))
        if not isinstance(call, GatedCall):
            return call

        def make(edited: dict[str, Any] | None) -> Any:
            given = tool_input if edited is None else call.input_with(edited)
            return plain_run(tool, given, *rest, **options)

        with _under(options.get("config")):
            return _call_blocking(rule, call, make)

    @functools.wraps(plain_arun)
    async def arun(tool: BaseTool, tool_input: ToolInput, *rest: Any, **options: Any) -> Any:
        if (rule := rule_of(tool)) is None:
            return await plain_arun(tool, tool_input, *rest, **options)
        call = _read_call(tool, tool_input, options.get("tool_call_id"))
        if not isinstance(call, GatedCall):
            return call

        def make(edited: dict[str, Any] | None) -> Any:
            given = tool_input if edited is None else call.input_with(edited)
            return plain_arun(tool, given, *rest, **options)

        with _under(options.get("config")):
            return await _call_async(rule, call, make)

    BaseTool.run = run  # type: ignore[method-assign,assignment]
    BaseTool.arun = arun  # type: ignore[method-assign,assignment]
    return plain_arun


def intercept_function(function: types.FunctionType, tool: BaseTool, rule: ToolRule) -> None:
    """Gate plain calls of a function, under whatever name. `tool` is the function as a tool."""
    if "_interlock_gate" in (function.__kwdefaults__ or {}):  # two copies of a tool share it
        return
    signature = inspect.signature(function)
    original = types.FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    original.__kwdefaults__ = function.__kwdefaults__
    # A tool's `coroutine` may be a plain function that returns one.
    is_async = inspect.iscoroutinefunction(function) or function is getattr(tool, "coroutine", None)

    def gated(*args: Any, **kwargs: Any) -> Any:
        if (released := released_call()) and released.rule is rule:  # its tool has passed the gate
            return original(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        call = GatedCall.of_function(tool, bound)

        def make(edited: dict[str, Any] | None) -> Any:
            if edited is None:
                return original(*args, **kwargs)
            bound.arguments.update(call.parse(edited) | dict(call.injected))
            return original(*bound.args, **bound.kwargs)

        return (_call_async if is_async else _call_blocking)(rule, call, make)

    # A function's code must name as many free variables as its closure has, used or not.
    code = (_forward_async if is_async else _forward).__code__
    function.__code__ = code.replace(co_freevars=original.__code__.co_freevars)
    function.__defaults__ = None
    function.__kwdefaults__ = {"_interlock_gate": gated}
    function.__signature__ = signature  # type: ignore[attr-defined]


# The code of these two runs under a user's globals, so it can use nothing but its arguments.
def _forward(*args: Any, _interlock_gate: Any, **kwargs: Any) -> Any:
    return _interlock_gate(*args, **kwargs)


async def _forward_async(*args: Any, _interlock_gate: Any, **kwargs: Any) -> Any:
    return await _interlock_gate(*args, **kwargs)


async def call_released(tool: BaseTool, args: dict[str, Any], key: UUID) -> Any:
    """Run a tool for a stored agent, whose own path has already taken the call past the gate."""
    rule = rule_of(tool)
    with releasing(ReleasedCall(tool.name, rule, key)):
        if rule is None:
            return await tool.ainvoke(args)
        config = ensure_config()
        return await intercept_tools()(tool, args, callbacks=config.get("callbacks"), config=config)


def _read_call(
    tool: BaseTool, tool_input: ToolInput, tool_call_id: str | None
) -> GatedCall | ToolMessage:
    """Return the call, or what its model is told if it is not valid. Nobody is asked about that."""
    try:
        return GatedCall.of_tool(tool, tool_input, tool_call_id)
    except (InvalidError, ValidationError, ToolException) as error:
        if tool_call_id is None:
            raise
        problem = InvalidError.of(error) if isinstance(error, ValidationError) else error
        text = f"The call is not valid: {problem}."
        return ToolMessage(text, name=tool.name, tool_call_id=tool_call_id, status="error")


@contextmanager
def _under(config: RunnableConfig | None) -> Iterator[None]:
    """Make the call's config the current one, on a thread that has not inherited the run's."""
    is_needed = config and RUN_CONTEXT_KEY in config.get("configurable", {})
    current = config if is_needed and not run_context_if_any() else var_child_runnable_config.get()
    token = var_child_runnable_config.set(current)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


async def _call_async(rule: ToolRule, call: GatedCall, make: Make) -> Any:
    if _run_for(rule, call) is None:
        return await make(None)
    callers_loop = asyncio.get_running_loop()  # the tool's clients may belong to it

    async def run_tool(edited: dict[str, Any] | None) -> Any:
        return await make(edited)

    return await await_in_run(
        pass_gate(rule, call, lambda edited: await_on(callers_loop, run_tool(edited)))
    )


def _call_blocking(rule: ToolRule, call: GatedCall, make: Make) -> Any:
    context = _run_for(rule, call)
    if context is None:
        return make(None)
    if not can_block_on(context.loop):
        raise InterlockError(
            f"The gated tool {rule.name} was not called: async code called it without `await`, "
            "which blocks the server that must check the call. Use `await tool.ainvoke(...)` or "
            "`asyncio.to_thread`, or make the node a plain `def`."
        )

    async def on_loop(run_on_caller: RunOnCaller) -> Any:
        return await pass_gate(rule, call, lambda edited: run_on_caller(lambda: make(edited)))

    return block_on(context.loop, on_loop)


def _run_for(rule: ToolRule, call: GatedCall) -> RunContext | None:
    """Return the call's run, or None if there is no server and the call needs none."""
    if context := run_context_if_any():
        return context
    if _process.is_server:
        raise InterlockError(
            f"The gated tool {rule.name} was not called, because this code is not part of a run. "
            "Pass the node's `config` on to a thread of your own, and to a chain or a sub-agent "
            "that is given a `configurable` of its own."
        )
    if _needs_approval(rule.policy, call):
        raise InterlockError(
            f"This call of {rule.name} needs approval, which needs the Interlock server. Serve "
            "the graph with `interlock serve --config langgraph.json`, or test it with the "
            "`interlock_server` pytest fixture."
        )
    return None


def _needs_approval(policy: ApprovalPolicy | None, call: GatedCall) -> bool:
    return policy is not None and policy.holds(call.args, _NOBODY)
