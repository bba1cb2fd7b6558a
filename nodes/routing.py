"""The `route` edge, for graphs in code."""

from collections.abc import Awaitable, Callable, Sequence

from interlock.nodes.actions.budgets import metered_chat
from interlock.nodes.actions.server_loop import on_server_loop
from interlock.nodes.run_context import current_run_context
from interlock.nodes.selection.router import Candidate, Router, Routing, log_selection
from interlock.state.graph import UserState
from interlock.state.specs.agents import Skill
from interlock.state.specs.models import ModelSpec


def route(
    options: dict[str, str | Sequence[str]],
    *,
    default: str,
    routing: Routing = "auto",
    model: str | None = None,
) -> Callable[[UserState], Awaitable[str]]:
    """Return a conditional edge to the option that fits the latest message, or else to `default`.

    `options` maps each node's name to its description, or to examples of what it handles.
    """
    candidates = [
        Candidate(name, handles)
        if isinstance(handles, str)
        else Candidate(name, skills=[Skill(name=name, examples=list(handles))])
        for name, handles in options.items()
    ]
    # An edge may well choose between "yes" and "no", so no message is a mere follow-up here.
    router = Router(candidates, routing, "", has_default=default not in options, follow_ups=())
    spec = ModelSpec.parse({"name": model})

    @on_server_loop
    async def choose(state: UserState) -> str:
        embedder = current_run_context().clients.embedder
        selection = await router.select(state, metered_chat(None, spec), embedder)
        log_selection(None, selection)
        return selection.agent or default

    return choose
