"""What the worker hands to the nodes of a run."""

import asyncio
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime

from interlock.nodes.clients.bundle import Clients
from interlock.nodes.sandbox_task import SandboxTask
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError
from interlock.state.base.json_data import Opaque
from interlock.state.base.loops import Turns
from interlock.state.db.journal import Journal
from interlock.state.db.pool import Database
from interlock.state.records.approvals import Approval
from interlock.state.records.runs import Run
from interlock.state.records.workspace_messages import WorkspaceAccess
from interlock.state.specs.budgets import Allowance
from interlock.state.stores.access import connections
from interlock.state.stores.agents.surroundings import Surroundings
from interlock.state.stores.runs.traces import Quote

# LangGraph saves no key that starts with "__", and the server strips such keys from requests.
RUN_CONTEXT_KEY = "__interlock"

T = TypeVar("T")


@dataclass
class StepCalls:
    """The calls of gated tools that a node has made since it last began at its first line."""

    lock: Turns = field(default_factory=Turns)
    ended: Counter[str] = field(default_factory=Counter)
    """How many have ended, by the digest of their action."""
    keys: set[uuid.UUID] = field(default_factory=set)
    """Their keys in the ledger."""
    pause: GraphInterrupt | None = None
    """What one of them has paused the node with. The others then wait with it."""


class Visits:
    """The work that an attempt's code has brought to the server's loop from loops of its own.

    A cancel of the graph does not reach that work, since a thread stands between them.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._have_ended = False

    async def host(self, work: Coroutine[Any, Any, T]) -> T:
        """Await the work in the task that was made for it, which `end` cancels."""
        task = asyncio.current_task()
        if self._have_ended or task is None:
            work.close()
            raise asyncio.CancelledError
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await work

    def end(self) -> None:
        """Cancel the work that is under way, and all that comes later."""
        self._have_ended = True
        for task in self._tasks:
            task.cancel()


@dataclass(frozen=True, repr=False)
class RunContext(Opaque):
    """The run that a node is part of, and the server's resources that it may use."""

    run: Run
    db: Database
    journal: Journal
    clients: Clients
    emit: Callable[[str, Any], None]
    """Adds an event to the run's log."""
    post: WorkspaceAccess
    """Writes to the workspace in which the run answers a message."""
    sandbox: SandboxTask | None = None
    """Set if the run is only rehearsed or tested. Then it stands in for services and people."""
    keeps_trace: bool = True
    surroundings: Surroundings | None = None
    """What was looked up as the attempt began, if the run has stored agents."""
    entered_budgets: tuple[Allowance, ...] = ()
    """The budgets of stored agents that a graph in code has entered."""
    waiting: tuple[Approval, ...] = ()
    """What the caller's earlier tasks in this conversation waited for when the run began."""
    barred_agents: frozenset[str] = frozenset()
    """The pinned members that the user may no longer use."""
    equal_call_locks: defaultdict[str, Turns] = field(default_factory=lambda: defaultdict(Turns))
    """By fingerprint. A run's equal calls go one at a time, so that the second sees the first."""
    failed_summarisers: set[str] = field(default_factory=set)
    """The models that have failed to summarise the conversation, and are not asked again."""
    prompt_parts: dict[str, str] = field(default_factory=dict)
    """Paragraphs that are the same in all of the run's prompts, and are looked up once."""
    quoted_memories: dict[str, Quote] = field(default_factory=dict)
    """The lines of the run's system prompts that quote a memory, by their text."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    """The server's event loop, to which the database and the journal belong."""
    visits: Visits = field(default_factory=Visits)
    step_calls: defaultdict[str, StepCalls] = field(default_factory=lambda: defaultdict(StepCalls))
    pauses: dict[str, GraphInterrupt] = field(default_factory=dict)
    """What gated tools and budgets have raised into users' code, by the step's `checkpoint_ns`."""
    last_grants: dict[str, int] = field(default_factory=dict)
    """How many times over a step was last granted a budget in this attempt."""

    @property
    def is_first_pass(self) -> bool:
        """Whether the run brings new input and is no retry, so that none of its steps has run."""
        return self.run.request.input is not None and self.run.attempt == 1

    def calls_of_step(self, scope: str) -> StepCalls:
        """Return the calls of this try at this step, within `scope`."""
        # Text, because pydantic dumps this context with a tool's `runtime`, keys and all.
        return self.step_calls[f"{get_runtime().execution_info} {scope}"]

    @property
    def budgets(self) -> tuple[Allowance, ...]:
        """Every budget that the run's model calls may count against."""
        return self.run.target.budgets + self.entered_budgets

    async def connection(self, name: str, kind: connections.Kind) -> connections.Connection:
        """Return the caller's connection of this name, with its credentials."""
        return await self.clients.connections.resolve(self.run.caller, name, kind)

    async def connection_url(self, name: str) -> str:
        """Return where the caller's connection of this name leads, or raise NotFoundError."""
        return await self.clients.connections.url_of(self.run.caller.org, name)

    def step_key(self, *parts: object) -> uuid.UUID:
        """Return an id that is the same whenever this step is replayed, and on no other step.

        It is hashed from the step's `checkpoint_ns`, so from the names of its node and of the
        nodes that it is nested in. Changing those, or `parts`, could repeat a real action.
        """
        step = get_config()["configurable"]["checkpoint_ns"]
        return uuid.uuid5(self.run.thread_id, "\n".join(map(str, (step, *parts))))


def current_run_context() -> RunContext:
    """Return the context of the run that this node is in. Raise if no server is running it."""
    context = get_config().get("configurable", {}).get(RUN_CONTEXT_KEY)
    if not isinstance(context, RunContext):
        raise InterlockError(
            "This node needs the Interlock server. Serve the graph with `interlock serve "
            "--config langgraph.json`, or test it with the `interlock_server` pytest fixture."
        )
    return context


def run_context_if_any() -> RunContext | None:
    """Return the run's context, or None outside a run, as when a router is only tried."""
    config = var_child_runnable_config.get() or {}
    context = config.get("configurable", {}).get(RUN_CONTEXT_KEY)
    return context if isinstance(context, RunContext) else None


def current_brief() -> str:
    """Return what the run's mode or workflow step adds to an agent's instructions."""
    context = run_context_if_any()
    return context.run.request.brief if context else ""


def in_replay() -> bool:
    """Return whether the run replays a workspace's message. That changes nothing unasked."""
    turn = current_run_context().run.request.turn
    return bool(turn and turn.replay)


def current_caller() -> Caller:
    """Return the user whom this run acts for. After an approval that is still the one who asked."""
    return current_run_context().run.caller


@dataclass(frozen=True)
class Handover:
    """How an agent got the message. With no fields set, the client has addressed it directly."""

    through_leader: bool = False
    """The agent is a member, and its leader passed the message on."""
    chosen: bool = False
    """A leader picked the agent, and the client did not name it."""
    by_default: bool = False
    """The agent holds the conversation or was named, and nobody has judged that it fits best."""
    may_hand_back: bool = False
    """The agent may return the message, for its leader to choose again."""
    members: tuple[str, ...] = ()
    """Each agent that the message has been handed to on its way here, outermost first."""
    has_peers: bool = False
    """Its leader could have chosen another, and gives the message to this one alone."""
    from_agent: bool = False
    """Another agent's model wrote the message, in a call to this agent or to its leader."""


_HANDOVER: ContextVar[Handover] = ContextVar("handover")


def current_handover() -> Handover:
    """Return how the agent that is running got the message."""
    return _HANDOVER.get(Handover())


@contextmanager
def handing_over(handover: Handover) -> Iterator[None]:
    """Tell the graphs that run inside the block how they got the message."""
    token = _HANDOVER.set(handover)
    try:
        yield
    finally:
        _HANDOVER.reset(token)


def agent_was_chosen() -> bool:
    """Return whether a leader or a workspace picked the agent for the message."""
    turn = current_run_context().run.request.turn
    return current_handover().chosen or bool(turn and turn.chosen)
