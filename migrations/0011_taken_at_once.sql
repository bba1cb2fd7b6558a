-- Adds a run's job, and gives it to `worker` in the same commit if nothing on the thread comes
-- first. A worker that is not `idle` takes it only if it is the only one: otherwise the process
-- that gets the requests would keep all the work.
--
-- A function, because it must see what was committed while its caller waited for the thread's lock.
CREATE FUNCTION add_run_job(
    queue varchar, thread uuid, args jsonb, worker bigint, idle boolean,
    OUT job bigint, OUT taken boolean, OUT blank boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan
SET jit = off
AS $$
BEGIN
    SELECT NOT EXISTS (SELECT FROM checkpoints WHERE thread_id = thread::text) INTO blank
    FROM procrastinate_workers
    WHERE id = worker
        AND (idle OR NOT EXISTS (SELECT FROM procrastinate_workers WHERE id <> worker))
        AND NOT EXISTS (
            SELECT FROM procrastinate_jobs WHERE lock = thread::text AND status IN ('todo', 'doing')
        )
    FOR KEY SHARE;
    taken := FOUND;
    INSERT INTO procrastinate_jobs (queue_name, task_name, lock, args, status, worker_id)
    VALUES (
        queue, 'run', thread::text, args,
        (CASE WHEN taken THEN 'doing' ELSE 'todo' END)::procrastinate_job_status,
        CASE WHEN taken THEN worker END
    ) RETURNING id INTO job;
END $$;
