"""What the functions of one pass of the scheduler share."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from interlock.state.db.pool import Transaction
from interlock.state.stores.runs import queue
from interlock.state.workflows.execution import Execution, StepState


@dataclass
class SchedulerPass:
    """One transaction in which a workflow moves on."""

    tx: Transaction
    execution: Execution
    now: datetime
    """By the database's clock."""
    events: list[dict[str, Any]] = field(default_factory=list)
    """The `step` events for the task's stream, which the pass's caller sends."""
    again: bool = False
    """There is more to do at once, so another pass must follow."""
    busy: bool = False
    """Some step runs, or waits to be retried."""

    async def set_timer(self, step: StepState, seconds: float) -> None:
        """Make the step due in `seconds`, and have the workflow woken then."""
        step.due_at = self.now + timedelta(seconds=seconds)
        await queue.set_timer(
            self.tx, queue.TimerKind.WORKFLOW_STEP, step.due_at, id=self.execution.id
        )
