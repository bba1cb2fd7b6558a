"""Telling clients that their work has ended or paused: runs' webhooks, and A2A's pushes."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from interlock.server.core import Core
from interlock.server.runs.views import run_view
from interlock.server.tasks.a2a_view import a2a_task
from interlock.server.tasks.describe import describe_task
from interlock.server.webhooks.sender import post_webhook
from interlock.state.base.hops import hops_in
from interlock.state.base.json_pieces import dumps_in_pieces
from interlock.state.records.failures import failure_view
from interlock.state.records.runs import Run
from interlock.state.stores.runs import push_configs, runs
from interlock.state.stores.runs.queue import Timer, TimerResult

log = logging.getLogger(__name__)


async def send_run_webhook(core: Core, timer: Timer) -> TimerResult:
    """Make one try at posting an ended run to the webhook that its request names."""
    run = await runs.find(core.db, timer.subject_id)
    if run is None or run.request.webhook is None:
        return TimerResult()
    # Someone else, such as an approver, may have named the webhook.
    viewer = run.caller if run.submitted_by == run.caller.id else None
    body = run_view(run) | {
        "values": run.output,
        "error": run.error and failure_view(run.error, viewer),
        "webhook_sent_at": datetime.now(UTC),
    }
    headers = {"Idempotency-Key": str(run.id)}
    label = f"webhook of run {run.id}"
    return await _post(core, run, run.request.webhook, body, headers, label=label)


async def send_push_notification(core: Core, timer: Timer) -> TimerResult:
    """Make one try at posting an A2A task, as it stands now, to one of its push configs.

    Nothing is sent while the task runs, or if this state of it has been delivered already.
    """
    config = await push_configs.find(core.db, timer.subject_id)
    run = config and await runs.latest_of_task(core.db, config.task_id)
    if not (config and run):
        return TimerResult()
    task = await describe_task(core, run, run.caller)
    state = " ".join(map(str, (run.id, task.status, *task.approvals)))
    if task.status == "running" or state == config.delivered:
        return TimerResult()
    task_view = await a2a_task(core, task, config.base_url)
    body = _in_version_0_3(task_view) if config.legacy else {"task": task_view}
    label = f"push notification of task {run.task_id}"
    result = await _post(core, run, config.url, body, config.headers(core.vault), label=label)
    if result.retry_reason is None:
        await push_configs.record_delivery(core.db, timer.subject_id, state)
    return result


async def _post(
    core: Core, run: Run, url: str, body: Any, headers: dict[str, str], *, label: str
) -> TimerResult:
    """Post `body`, and ask for a retry if that may help. `label` names it in the log."""
    failure = await post_webhook(
        core.clients.outbound,
        url,
        await dumps_in_pieces(body),
        headers,
        hops=hops_in(run.request.metadata),
        is_retryable_status=_is_retryable_status,
    )
    if failure is None:
        return TimerResult()
    if failure.is_retryable:
        return TimerResult(retry_reason=failure.reason)
    log.warning("The %s was refused: %s", label, failure.reason)
    return TimerResult()


def _is_retryable_status(status: int) -> bool:
    return status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS


def _in_version_0_3(task_view: dict[str, Any]) -> Any:
    """Return an A2A task as version 0.3 of the protocol writes it."""
    # The SDK is slow to import, so it waits for its first use.
    from a2a.compat.v0_3.conversions import to_compat_task
    from a2a.types import Task
    from google.protobuf.json_format import ParseDict

    return to_compat_task(ParseDict(task_view, Task())).model_dump(mode="json", exclude_none=True)
