"""A task's full trace, for its builder or an admin."""

from typing import Annotated, Literal
from uuid import UUID

from litestar import Router, get
from litestar.params import FromPath, QueryParameter

from interlock.server.api.actions import ActionView, action_view
from interlock.server.core import Core
from interlock.server.runs.views import ApprovalView, approval_view
from interlock.server.tasks.lookup import latest_run
from interlock.server.web.dependencies import TheCaller, TheCore
from interlock.server.web.responses import Page, Position
from interlock.state.base.caller import Caller
from interlock.state.records.approvals import Vote
from interlock.state.records.traces import EmbeddingEntry, Entry, ModelEntry, RouteEntry, ToolEntry
from interlock.state.stores.approvals import approvals
from interlock.state.stores.reports import task_trace
from interlock.state.stores.reports.task_trace import (
    ActionEntry,
    ApprovalEntry,
    DecisionEntry,
    TraceEntry,
)
from interlock.state.stores.runs import runs


class TracedAction(Entry):
    """An outward call."""

    kind: Literal["action"]
    action: ActionView


class TracedApproval(Entry):
    """A question that was put to people, as it stands now."""

    kind: Literal["approval"]
    approval: ApprovalView


class TracedDecision(Entry):
    """One person's vote."""

    kind: Literal["decision"]
    approval_id: UUID
    vote: Vote


EntryView = (
    ModelEntry
    | EmbeddingEntry
    | RouteEntry
    | ToolEntry
    | TracedAction
    | TracedApproval
    | TracedDecision
)


@get("/{task_id:uuid}/trace")
async def get_trace(
    task_id: FromPath[UUID],
    caller: TheCaller,
    core: TheCore,
    after: Position = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 25,
) -> Page[EntryView]:
    """List what a task's models were sent and said, and what it chose, did and asked, in order.

    A builder reads their own tasks' traces, and an admin anyone's.
    """
    run = await latest_run(core, caller, task_id)
    caller.require_builder("read a trace")
    if run.caller.id != caller.id:
        caller.require_admin("read the trace of another user's task")
    skip = after or 0
    entries = await task_trace.read(core.db, run.task_id, skip=skip, limit=limit + 1)
    views = [await _view_of(core, caller, entry) for entry in entries[:limit]]
    next_position = str(skip + limit) if len(entries) > limit else None
    return Page(items=[view for view in views if view], next=next_position)


async def _view_of(core: Core, caller: Caller, entry: TraceEntry) -> EntryView | None:
    """Return an entry with only what the ledger and the inbox would show this caller."""
    common = {name: getattr(entry, name) for name in Entry.model_fields}
    match entry:
        case ModelEntry(is_draft=True) if not await _may_read_draft(core, caller, entry):
            return entry.model_copy(update={"reply": None})
        case ActionEntry():
            return TracedAction(**common, kind="action", action=action_view(entry.action, caller))
        case ApprovalEntry() | DecisionEntry() if not entry.approval.visible_to(caller):
            return None
        case ApprovalEntry():
            approval = approval_view(entry.approval, caller)
            return TracedApproval(**common, kind="approval", approval=approval)
        case DecisionEntry():
            votes = approval_view(entry.approval, caller).decisions
            vote = votes[entry.approval.votes.index(entry.vote)]
            return TracedDecision(
                **common, kind="decision", approval_id=entry.approval.id, vote=vote
            )
    return entry


async def _may_read_draft(core: Core, caller: Caller, entry: ModelEntry) -> bool:
    """Return whether the caller may decide on the draft, or it has gone out with no review."""
    # The run first: once it has ended, every review that it has asked for is there.
    run = await runs.latest_of_task(core.db, entry.task_id)
    asked = await approvals.by_ids(
        core.db, caller.org, await task_trace.review_ids(core.db, entry.task_id)
    )
    if reviews := [review for review in asked.values() if review.agent == entry.agent]:
        return all(review.decidable_by(caller) for review in reviews)
    return run is not None and run.status == "success"


router = Router("/api/tasks", route_handlers=[get_trace], tags=["history"])
