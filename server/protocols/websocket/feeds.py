"""Following a task across its pauses, and a user's inbox of approvals."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from uuid import UUID

from interlock.server.core import Core
from interlock.server.runs.follow import check_not_stopping
from interlock.server.runs.views import approval_view
from interlock.server.tasks.follow import task_updates_across_pauses
from interlock.server.workspaces.log import Frame, frame
from interlock.state.base.caller import Caller
from interlock.state.stores.approvals import approvals

_LOOK_SECONDS = 5.0
_INBOX = 1000
# An approval bears the time at which its transaction began, and commits a little later.
_OVERLAP = timedelta(seconds=10)


async def follow_task(
    core: Core, caller: Caller, task_id: UUID, after: tuple[int, ...]
) -> AsyncGenerator[list[Frame]]:
    """Yield a task's updates after a position as frames, until it has ended for good."""
    async with aclosing(task_updates_across_pauses(core, caller, task_id, after)) as updates:
        async for update in updates:
            yield [frame(update.name, update.id, task=task_id, data=update.data)]


async def follow_inbox(
    core: Core, caller: Caller, after: int | None
) -> AsyncGenerator[list[Frame]]:
    """All that are pending and those settled since the cursor, then each again as it changes."""
    shown: dict[UUID, object] = {}
    since = datetime.fromtimestamp(after / 1000, UTC) if after is not None else None
    with core.signals.watch(approvals.topic(caller.org)) as watch:
        while True:
            check_not_stopping(core)
            now = await approvals.now(core.db)
            found = await approvals.inbox(
                core.db,
                caller,
                status="pending",
                or_settled_since=(since or now) - _OVERLAP,
                before=None,
                limit=_INBOX,
            )
            views = {each.id: approval_view(each, caller) for each in reversed(found)}
            news = [
                view
                for view in views.values()
                if shown.get(view.id) != view and (since or view.status == "pending")
            ]
            # A client that drops in the middle of a batch must get all of it again.
            cursors = [*[since or now] * (len(news) - 1), now]
            yield [
                frame("approval", int(at.timestamp() * 1000), approval=view)
                for view, at in zip(news, cursors, strict=False)
            ]
            shown, since = dict(views), now
            await watch.wait(_LOOK_SECONDS)
