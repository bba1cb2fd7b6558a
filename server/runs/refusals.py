"""Auditing the votes that are refused."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from interlock.server.core import Core
from interlock.state.base.caller import Caller
from interlock.state.base.errors import InterlockError
from interlock.state.records.approvals import Approval
from interlock.state.stores.access import audit


@dataclass
class RefusedError(Exception):
    """Carries a refusal out of its transaction, which rolls back, to where it is audited."""

    approval: Approval
    error: InterlockError


@asynccontextmanager
async def auditing_refusals(core: Core, caller: Caller) -> AsyncIterator[None]:
    """Audit a RefusedError that leaves the block, and raise the error that it carries."""
    try:
        yield
    except RefusedError as refused:
        subject = refused.approval.id
        reason = str(refused.error)
        await audit.record(
            core.db, caller.org, caller.id, "approval.refused", subject, reason=reason
        )
        raise refused.error from None
