"""Making an outward call so that it never repeats silently."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from opentelemetry.trace import SpanKind

from interlock.nodes.ask import ask
from interlock.nodes.scope import current_scope
from interlock.state.approvals import Approval
from interlock.state.errors import NotSentError, OutcomeUnknownError
from interlock.state.plain import plain
from interlock.state.policy import Action, ApprovalPolicy
from interlock.state.stores import effects
from interlock.state.tracing import span


class SkippedError(Exception):
    """A person chose not to repeat a call whose outcome is unknown."""

    def __init__(self, approval: Approval) -> None:
        self.approval = approval


async def once(
    key: UUID,
    action: Action,
    call: Callable[[], Awaitable[Any]],
    *,
    idempotent: bool,
    policy: ApprovalPolicy | None = None,
    agent: str | None = None,
    preview: Any = None,
) -> Any:
    """Return the call's result: the recorded one if it has finished before.

    A call that began and did not finish is made again only if it is idempotent, or if someone
    under the policy says so.
    """
    scope = current_scope()
    effect = await effects.get(scope.db, key)
    if effect.done:
        return effect.result
    tries = effect.tries

    async def note(count: int) -> None:
        row = (key, action["name"], count)
        await scope.journal.write(scope.run.fence, [(effects.STARTED, [row])])

    while True:
        if tries and not idempotent:
            question = scope.step_key(key, tries)
            verdict = await ask(question, "outcome", action, policy, agent=agent, preview=preview)
            if verdict.status == "responded":
                supplied = verdict.votes[-1]
                result: Any = supplied.message if supplied.args is None else supplied.args
                break
            if verdict.status != "approved":
                raise SkippedError(verdict)
        await note(tries + 1)
        try:
            with span(
                f"call {action['name']}", {"interlock.effect": str(key)}, kind=SpanKind.CLIENT
            ):
                result = plain(await call())
            break
        except NotSentError:
            await note(tries)
            raise
        except OutcomeUnknownError:
            if idempotent:
                raise
            tries += 1
    await effects.finish(scope.db, key, result)
    return result
