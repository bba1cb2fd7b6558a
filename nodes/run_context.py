"""What the worker hands to the nodes of a run."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config

from interlock.nodes.clients.bundle import Clients
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError
from interlock.state.base.json_data import Opaque
from interlock.state.db.journal import Journal
from interlock.state.db.pool import Database
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run
from interlock.state.records.workspace_messages import WorkspaceAccess
from interlock.state.specs.budgets import Allowance
from interlock.state.stores.access import connections

# LangGraph saves no key that starts with "__", and the server strips such keys from requests.
RUN_CONTEXT_KEY = "__interlock"


class Node(Protocol):
    def __call__(self, state: Any) -> Awaitable[Any]: ...


@dataclass(frozen=True, repr=False)
class RunContext(Opaque):
    run: Run
    db: Database
    journal: Journal
    clients: Clients
    emit: Callable[[str, Any], None]
    """Adds an event to the run's log."""
    post: WorkspaceAccess
    """Writes to the workspace in which the run is a turn."""
    more_budgets: tuple[Allowance, ...] = ()
    """Those of stored agents that a graph in code has entered."""
    waiting: tuple[Approval, ...] = ()
    """What the caller's earlier tasks in this conversation waited for when the run began."""
    equal_calls: defaultdict[str, asyncio.Lock] = field(
        default_factory=lambda: defaultdict(asyncio.Lock)
    )
    """By fingerprint. Equal calls of one run take turns, so that the second sees the first."""

    @property
    def budgets(self) -> tuple[Allowance, ...]:
        return self.run.target.budgets + self.more_budgets

    async def connection(self, name: str, kind: connections.Kind) -> connections.Connection:
        return await self.clients.connections.resolve(self.run.caller, name, kind)

    def step_key(self, *parts: object) -> uuid.UUID:
        """An id that is the same whenever this step is replayed, and on no other step."""
        step = get_config()["configurable"]["checkpoint_ns"]
        return uuid.uuid5(self.run.thread_id, "\n".join(map(str, (step, *parts))))


def current_run_context() -> RunContext:
    scope = get_config().get("configurable", {}).get(RUN_CONTEXT_KEY)
    if not isinstance(scope, RunContext):
        raise InterlockError(
            "This node needs the Interlock server. Serve the graph with `interlock serve "
            "--config langgraph.json`, or test it with the `interlock_server` pytest fixture."
        )
    return scope


def run_context_if_any() -> RunContext | None:
    """None outside a run, as when a router is only tried."""
    config = var_child_runnable_config.get() or {}
    scope = config.get("configurable", {}).get(RUN_CONTEXT_KEY)
    return scope if isinstance(scope, RunContext) else None


def current_brief() -> str:
    scope = run_context_if_any()
    return scope.run.request.brief if scope else ""


def current_caller() -> Caller:
    """The user whom this run acts for. After an approval that is still the one who asked."""
    return current_run_context().run.caller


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
    turn = current_run_context().run.request.turn
    return current_handover().chosen or bool(turn and turn.chosen)
