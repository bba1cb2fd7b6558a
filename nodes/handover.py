"""How a message has come to the agent that is at work on it, and how that agent gives it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from interlock.nodes.scope import current_scope


@dataclass(frozen=True)
class Handover:
    """With no fields set, the client has addressed the agent itself."""

    through_leader: bool = False
    chosen: bool = False
    """A leader picked the agent, and the client did not name it."""
    by_default: bool = False
    """The agent holds the conversation or was named, and nobody has judged that it fits best."""
    may_hand_back: bool = False


_CURRENT: ContextVar[Handover] = ContextVar("handover")


def current_handover() -> Handover:
    return _CURRENT.get(Handover())


@contextmanager
def handing_over(handover: Handover) -> Iterator[None]:
    """Tell the graphs that run inside the block how they got the message."""
    token = _CURRENT.set(handover)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def was_chosen() -> bool:
    """Whether a leader or a workspace picked the agent for the message."""
    turn = current_scope().run.request.turn
    return current_handover().chosen or bool(turn and turn.chosen)
