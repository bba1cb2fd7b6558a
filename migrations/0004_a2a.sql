-- Where an A2A client wants to hear that its task has ended or paused.
CREATE TABLE push_configs (
    key uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    task_id uuid NOT NULL,
    id text NOT NULL,
    url text NOT NULL,
    sealed bytea NOT NULL, -- the headers to send
    legacy boolean NOT NULL, -- the client speaks A2A 0.3
    base_url text NOT NULL, -- how the client reached us
    delivered text, -- the state that it last heard of
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    UNIQUE (task_id, id)
);
CREATE INDEX push_configs_by_thread ON push_configs (thread_id);

-- Triggers, so that a delivery is queued in the very statement that ends a run or withdraws its
-- request, whichever path that takes.
CREATE FUNCTION queue_pushes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM procrastinate_defer_jobs_v1(ARRAY[ROW(
        'default', 'push', 0, NULL, NULL, jsonb_build_object('id', key), now()
    )::procrastinate_job_to_defer_v1]) FROM push_configs WHERE task_id = NEW.task_id;
    RETURN NULL;
END $$;
CREATE TRIGGER ended_runs_are_pushed AFTER UPDATE OF status ON runs FOR EACH ROW
    WHEN (NEW.status NOT IN ('pending', 'running') AND OLD.status <> NEW.status)
    EXECUTE FUNCTION queue_pushes();
CREATE TRIGGER withdrawals_are_pushed AFTER UPDATE OF status ON approvals FOR EACH ROW
    WHEN (NEW.status = 'withdrawn' AND OLD.status = 'pending')
    EXECUTE FUNCTION queue_pushes();

-- A `remote` timer watches the far side of an external agent's pause. When the pause is withdrawn
-- here, it fires at once, to cancel the far task before somebody approves it there.
CREATE INDEX procrastinate_jobs_by_mirror ON procrastinate_jobs ((args ->> 'id'))
    WHERE task_name = 'remote';
CREATE FUNCTION hurry_far_watch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE procrastinate_jobs SET scheduled_at = now()
    WHERE task_name = 'remote' AND args ->> 'id' = NEW.id::text AND status = 'todo';
    RETURN NULL;
END $$;
CREATE TRIGGER withdrawals_reach_the_far_side AFTER UPDATE OF status ON approvals FOR EACH ROW
    WHEN (NEW.status = 'withdrawn' AND OLD.status = 'pending')
    EXECUTE FUNCTION hurry_far_watch();
