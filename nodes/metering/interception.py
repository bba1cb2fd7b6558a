"""Getting between LangChain and its integrations, for the calls that a budget or a limit covers.

A callback can neither change a request nor wait without a thread. So the four methods that an
integration implements are wrapped, once a first such call is made. Other calls pass straight on.
"""

import functools
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

from langchain_core.callbacks import BaseRunManager
from langchain_core.language_models import BaseChatModel

from interlock.nodes.metering.held_call import Arguments, HeldCall
from interlock.nodes.metering.tally import OwnModelCall, Tally

Send = Callable[[BaseChatModel, Arguments], Any]

_OPEN_CALLS: ContextVar[tuple[tuple[Tally, OwnModelCall], ...]] = ContextVar("calls", default=())
_WRAPPERS: WeakSet[Callable[..., Any]] = WeakSet()
_SEEN: WeakSet[type] = WeakSet()
_WRAPPING = threading.Lock()


def hold(tally: Tally, call: OwnModelCall) -> None:
    """Have the call that this code is about to make held to its budgets and limits."""
    with _WRAPPING:
        _wrap_subclasses(BaseChatModel)  # each time, since a node may import an integration
    still_open = [each for each in _OPEN_CALLS.get() if not each[1].has_ended]
    for _, outer in still_open:
        if outer.has_begun:  # it waits for this code, which must therefore not wait for it
            tally.give_way(outer)
    _OPEN_CALLS.set((*still_open, (tally, call)))


def _wrap_subclasses(parent: type[Any]) -> None:
    for model_type in parent.__subclasses__():
        if model_type not in _SEEN and not model_type.__module__.startswith("interlock."):
            _SEEN.add(model_type)
            for name, make in _METHODS.items():
                plain = getattr(model_type, name)
                # LangChain tells by identity which of its defaults are overridden.
                if plain is not getattr(BaseChatModel, name) and plain not in _WRAPPERS:
                    setattr(model_type, name, _wrapper(name, plain, make))
        _wrap_subclasses(model_type)


def _wrapper(
    name: str, plain: Callable[..., Any], make: Callable[[HeldCall, Send], Any]
) -> Callable[..., Any]:
    @functools.wraps(plain)  # LangChain reads its signature
    def wrapper(model: BaseChatModel, /, *given: Any, **arguments: Any) -> Any:
        is_outermost = getattr(type(model), name) is wrapper  # and not reached through `super()`
        found = _call_to_begin([*given, *arguments.values()]) if is_outermost else None
        if found is None:
            return plain(model, *given, **arguments)
        tally, call = found
        call.has_begun = True
        held = HeldCall(tally, call, model, arguments)
        return make(held, lambda sender, sent: plain(sender, *given, **sent))

    _WRAPPERS.add(wrapper)
    return wrapper


def _call_to_begin(given: list[Any]) -> tuple[Tally, OwnModelCall] | None:
    """Return the call that an integration is being asked to make, if it is one to hold."""
    for tally, call in _OPEN_CALLS.get():
        is_meant = all(
            each.run_id == call.run_id for each in given if isinstance(each, BaseRunManager)
        )
        if is_meant and not (call.has_begun or call.has_ended):
            return tally, call
    return None


def _generate(held: HeldCall, send: Send) -> Any:
    def as_one_part(model: BaseChatModel, arguments: Arguments) -> Iterator[Any]:
        yield send(model, arguments)

    [result] = held.run(as_one_part)
    return result


async def _agenerate(held: HeldCall, send: Send) -> Any:
    async def as_one_part(model: BaseChatModel, arguments: Arguments) -> AsyncIterator[Any]:
        yield await send(model, arguments)

    [result] = [part async for part in held.arun(as_one_part)]
    return result


_METHODS: dict[str, Callable[[HeldCall, Send], Any]] = {
    "_generate": _generate,
    "_agenerate": _agenerate,
    "_stream": HeldCall.run,
    "_astream": HeldCall.arun,
}
