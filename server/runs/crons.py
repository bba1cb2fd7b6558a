"""A cron has one timer at a time. Firing submits the run and sets the next, in one commit."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter

from interlock.server.core import Core
from interlock.server.runs.assistants import resolve
from interlock.server.runs.projects import scheduled
from interlock.server.runs.submit import Submission, submit_within
from interlock.server.runs.thread_state import check_nodes
from interlock.state.caller import Caller
from interlock.state.db.pool import Transaction
from interlock.state.errors import ConflictError, InvalidError, NotFoundError
from interlock.state.runs import RunRequest
from interlock.state.stores import crons, queue
from interlock.state.stores.crons import Cron

log = logging.getLogger(__name__)


def _next_time(cron: Cron) -> datetime | None:
    try:
        zone = ZoneInfo(cron.timezone) if cron.timezone else UTC
    except (KeyError, ValueError, OSError):
        raise InvalidError("timezone", "must be an IANA name, such as Europe/Paris") from None
    try:
        at: datetime = croniter(cron.schedule, datetime.now(zone)).get_next(datetime)
    except (CroniterError, ValueError) as error:
        raise InvalidError("schedule", f"is not a cron expression: {error}") from None
    return at if cron.enabled and (cron.end_time is None or at <= cron.end_time) else None


async def schedule(tx: Transaction, cron: Cron, queue_name: str) -> Cron:
    """Save it, with a timer for its next time from now. Times that were missed are skipped."""
    at = _next_time(cron)
    if cron.job_id:
        await queue.withdraw(tx, cron.job_id)
    job_id = at and await queue.set_timer(tx, "cron", at, queue_name, id=cron.id)
    cron = cron.model_copy(update={"next_run_date": at, "job_id": job_id})
    await crons.save(tx, cron)
    return cron


async def check_breakpoints(
    core: Core, caller: Caller, assistant_id: UUID, request: RunRequest
) -> None:
    """When it is saved, since nobody is there to be told when it fires."""
    if request.breakpoints:
        resolved = await resolve(core, caller, str(assistant_id), request)
        await check_nodes(core, caller, Submission(*resolved))


async def next_run(core: Core, cron_id: UUID) -> Submission | None:
    """Read before the transaction that fires it, which must not wait for a second connection."""
    cron = await crons.find(core.db, cron_id)
    if cron is None:
        return None
    metadata = cron.metadata | {"cron_id": str(cron.id)}
    request = cron.request.model_copy(update={"metadata": metadata})
    try:
        target, request = await resolve(core, cron.caller, str(cron.assistant_id), request)
        workflow = await scheduled(core, cron.caller, target, request)
    except (NotFoundError, InvalidError, ConflictError) as error:
        log.warning("The cron %s skips a run: %s", cron.id, error)
        return None
    configurable = request.config.get("configurable", {}) | {"cron_id": str(cron.id)}
    request = request.model_copy(update={"config": request.config | {"configurable": configurable}})
    return replace(
        workflow or Submission(target, request),
        thread_id=cron.thread_id or uuid4(),
        create_thread=cron.thread_id is None,
        stateless=cron.on_run_completed == "delete",
    )


async def fire_cron(
    core: Core, tx: Transaction, cron_id: UUID, job_id: int, run: Submission | None
) -> None:
    """A cron that was changed after `next_run` read it has another timer, so this one is void."""
    cron = await crons.lock(tx, cron_id)
    if cron is None or cron.job_id != job_id:
        return
    try:
        if run:
            await submit_within(core, tx, cron.caller, run)
    except (NotFoundError, ConflictError) as error:
        log.warning("The cron %s skips a run: %s", cron.id, error)
    await schedule(tx, cron, queue.for_target(run.target) if run else queue.DEFAULT)
