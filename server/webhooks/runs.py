"""Runs' webhooks and A2A's push notifications. A sender returns False if another try may help."""

import logging
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx2

from interlock.server.core import Core
from interlock.server.runs.views import run_view
from interlock.server.tasks.a2a_view import a2a_task
from interlock.server.tasks.describe import describe_task
from interlock.state.base.errors import NotSentError
from interlock.state.base.json_data import dumps
from interlock.state.records.failures import failure_view
from interlock.state.stores.runs import push_configs, runs

log = logging.getLogger(__name__)


async def _post(core: Core, url: str, body: Any, headers: dict[str, str], what: str) -> bool:
    headers = {"Content-Type": "application/json", **headers}
    try:
        async with core.clients.outbound.client().stream(
            "POST", url, content=dumps(body), headers=headers, timeout=10
        ) as response:
            return response.status_code < 500 and response.status_code != 429
    except (NotSentError, httpx2.InvalidURL, UnicodeError) as error:
        log.warning("The %s was refused: %s", what, getattr(error, "in_full", error))
        return True
    except httpx2.HTTPError:
        return False


async def send_run(core: Core, run_id: UUID) -> bool:
    run = await runs.find(core.db, run_id)
    if run is None or run.request.webhook is None:
        return True
    # Someone else, such as an approver, may have named the webhook.
    viewer = run.caller if run.submitted_by == run.caller.id else None
    error = run.error and failure_view(run.error, viewer)
    sent = {"values": run.output, "error": error, "webhook_sent_at": datetime.now(UTC)}
    body, headers = run_view(run) | sent, {"Idempotency-Key": str(run.id)}
    return await _post(core, run.request.webhook, body, headers, f"webhook of run {run.id}")


async def push_task(core: Core, key: UUID) -> bool:
    """Tell the task as it stands now."""
    config = await push_configs.find(core.db, key)
    run = config and await runs.latest_of_task(core.db, config.task_id)
    if not (config and run):
        return True
    task = await describe_task(core, run, run.caller)
    state = " ".join(map(str, (run.id, task.status, *task.approvals)))
    if task.status == "running" or state == config.delivered:
        return True
    shown = await a2a_task(core, task, config.base_url)
    body = _legacy(shown) if config.legacy else {"task": shown}
    headers = config.headers(core.vault)
    if not await _post(core, config.url, body, headers, f"push notification of task {run.task_id}"):
        return False
    await push_configs.note_delivery(core.db, key, state)
    return True


def _legacy(task: dict[str, Any]) -> Any:
    from a2a.compat.v0_3.conversions import to_compat_task
    from a2a.types import Task
    from google.protobuf.json_format import ParseDict

    return to_compat_task(ParseDict(task, Task())).model_dump(mode="json", exclude_none=True)
