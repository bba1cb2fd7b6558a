"""Crons that fire faster than their runs end."""

from support.waiting import eventually


def runs_when_crons_skip(user, thread, graph, reason):
    """How many runs wait on the thread, once one of five fast crons has skipped for this reason."""
    options = {"schedule": "* * * * * *", "input": {}}
    made = [user.sdk.crons.create_for_thread(thread, graph, **options) for _ in range(5)]
    eventually(lambda: f"skips a run: {reason}" in user.server.output)
    for cron in made:
        user.sdk.crons.delete(cron["cron_id"])
    return len(user.sdk.runs.list(thread, limit=200, status="pending"))
