"""The last checks on a call that the ledger has as begun, just before it is sent."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from interlock.nodes.run_context import current_run_context
from interlock.state.base.errors import DeclinedError, NotSentError
from interlock.state.policies.calls import Call
from interlock.state.records.approvals import Approval
from interlock.state.stores.access import connections
from interlock.state.stores.access.connections import Connection
from interlock.state.stores.actions import holds
from interlock.state.stores.actions.holds import Actor
from interlock.state.stores.actions.judging import RulesInForce

# An answer that took longer may have reached a process that was frozen, and says nothing of now.
_FRESH_SECONDS = 1.0


@dataclass
class Sending:
    """The call that is being made, and what it was judged by."""

    actor: Actor
    call: Call
    rules: RulesInForce
    approval: Approval | None
    """What has released this try."""
    was_held: bool = False
    """A hold has come between its start in the ledger and its sending."""


_SENDING: ContextVar[Sending] = ContextVar("sending")


@contextmanager
def checking(sending: Sending) -> Iterator[None]:
    """Let the clients that run inside the block check on this call."""
    token = _SENDING.set(sending)
    try:
        yield
    finally:
        _SENDING.reset(token)


async def check_may_send() -> None:
    """Raise NotSentError if the write is now held, or its run was cancelled or taken over."""
    context = current_run_context()
    sending = _SENDING.get()
    while True:
        started = time.monotonic()
        now = await holds.last_look(context.db, context.run, sending.actor)
        if not now.is_wanted:
            raise NotSentError("The task was stopped before the call was sent.")
        if now.is_held:
            sending.was_held = True
            raise NotSentError("The call was held before it was sent.")
        if time.monotonic() - started < _FRESH_SECONDS:
            return


def check_destination(connection: Connection) -> None:
    """Raise NotSentError if the call was approved while this connection led elsewhere."""
    approval = _SENDING.get().approval
    if approval and approval.destination != connection.destination:
        raise NotSentError(_why_not_covered(approval, connection.name))


async def check_saved_destination(name: str) -> None:
    """Do as `check_destination`, for a client that loads its connection later."""
    approval = _SENDING.get().approval
    if approval and (reason := await why_moved(approval, name)):
        raise NotSentError(reason)


async def why_moved(approval: Approval, name: str) -> str | None:
    """Return why the approval does not cover the connection as it is saved now, if it does not."""
    destination = await connections.destination(current_run_context().db, approval.org, name)
    return None if destination == approval.destination else _why_not_covered(approval, name)


def _why_not_covered(approval: Approval, name: str) -> str:
    moved = f"The connection {name} has been given another address since this was asked"
    if approval.kind == "outcome":  # that question is then put again, with this as its cause
        return f"{moved}. A further try would go to the new one."
    return f"{moved}, so nothing was sent. Ask for it anew."


def check_may_redirect(path: str) -> None:
    """Raise DeclinedError if the call would come under a policy that has not judged it."""
    sending = _SENDING.get()
    moved = sending.call.redirected_to(path)
    for policy in sending.rules.policies:
        if policy.spec.mode != "enforce" or not policy.is_about(moved):
            continue
        was_judged = policy.is_about(sending.call)
        if not was_judged or policy.findings(moved, None) != policy.findings(sending.call, None):
            raise DeclinedError(
                "The service sent the request on to an address that a policy covers.",
                detail=f"The policy {policy.name} covers {path}. Call that path directly.",
            )
