"""Delivering an A2A push notification. Each tells the task as it stands when it is sent."""

import logging
from typing import Any
from uuid import UUID

import httpx2

from interlock.server.core import Core
from interlock.server.runs import tasks
from interlock.server.runs.a2a_tasks import a2a_task
from interlock.state.errors import NotSentError
from interlock.state.plain import dumps
from interlock.state.stores import push_configs, runs

log = logging.getLogger(__name__)


async def deliver(core: Core, key: UUID) -> bool:
    """False if it is worth another try."""
    config = await push_configs.find(core.db.patient(), key)
    run = config and await runs.latest_of_task(core.db, config.task_id)
    if not (config and run):
        return True
    task = await tasks.describe(core, run)
    state = " ".join(map(str, (run.id, task.status, *task.approvals)))
    if task.status == "running" or state == config.delivered:
        return True
    shown = await a2a_task(core, task, config.base_url)
    headers = {"Content-Type": "application/json", **config.headers(core.clients.vault)}
    body = dumps(_legacy(shown) if config.legacy else {"task": shown})
    try:
        async with core.clients.outbound.client().stream(
            "POST", config.url, content=body, headers=headers, timeout=10
        ) as response:
            if response.status_code >= 500 or response.status_code == 429:
                return False
    except (NotSentError, httpx2.InvalidURL) as error:
        log.warning("The push notification of task %s was refused: %s", run.task_id, error)
    except httpx2.HTTPError:
        return False
    await push_configs.note_delivery(core.db, key, state)
    return True


def _legacy(task: dict[str, Any]) -> Any:
    from a2a.compat.v0_3.conversions import to_compat_task
    from a2a.types import Task
    from google.protobuf.json_format import ParseDict

    return to_compat_task(ParseDict(task, Task())).model_dump(mode="json", exclude_none=True)
