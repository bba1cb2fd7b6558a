"""How much waits, across the whole database."""

from interlock.state.db.pool import Sql

GAUGES = {
    "queue_depth": "Runs that wait for a worker or for their thread",
    "queue_age_seconds": "How long the oldest of them has waited",
    "runs_executing": "Runs that a worker has",
    "workers": "Workers with a heartbeat",
    "approvals_waiting": "Approvals that wait for a person",
    "timers_failed": "Timers that failed their last try, for which a task or approval may wait",
}


async def measure(sql: Sql, takeover_seconds: float) -> dict[str, float]:
    """Return the value of each of the GAUGES, by name.

    A worker counts only if its heartbeat is within `takeover_seconds`. Workers unregister one
    another, so the last to die stays registered until another starts.
    """
    [row] = await sql.all(
        """SELECT count(*) FILTER (WHERE status = 'pending') AS queue_depth,
            coalesce(extract(
                epoch FROM now() - min(updated_at) FILTER (WHERE status = 'pending')
            ), 0) AS queue_age_seconds,
            count(*) FILTER (WHERE status = 'running') AS runs_executing,
            (SELECT count(*) FROM procrastinate_workers
                WHERE last_heartbeat > now() - %(silence)s::float8 * interval '1 s') AS workers,
            (SELECT count(*) FROM approvals WHERE status = 'pending') AS approvals_waiting,
            (SELECT count(*) FROM procrastinate_jobs WHERE status = 'failed') AS timers_failed
        FROM runs WHERE status IN ('pending', 'running') AND job_id IS NOT NULL""",
        silence=takeover_seconds,
    )
    return {name: float(row[name]) for name in GAUGES}
