"""Which writes a task's rows of the ledger stand for."""

import pytest

from interlock.state.records.writes import Write, writes_in_ledger


def snapshot_row(status, *, task_id="1", read_only=False):
    result = [{"status": status, "task_id": task_id, "context_id": ""}]
    return {"name": "partner", "tries": 1, "done": True, "result": result, "read_only": read_only}


@pytest.mark.parametrize(
    ("status", "fate"), [("completed", "done"), ("failed", "unknown"), ("running", "unknown")]
)
def test_an_external_task_is_one_write_that_is_done_once_it_completes(status, fate):
    rows = [
        snapshot_row("running"),
        snapshot_row("input_required", read_only=True),
        snapshot_row("running"),
        snapshot_row(status, read_only=True),
    ]
    assert writes_in_ledger(rows) == [Write("partner", fate)]


def test_external_tasks_without_ids_are_counted_apart():
    rows = [
        snapshot_row(status, task_id="", read_only=read_only)
        for status in ("completed", "failed")
        for read_only in (False, True)
    ]
    assert writes_in_ledger(rows) == [Write("partner", "done"), Write("partner", "unknown")]
