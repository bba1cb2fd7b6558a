-- How a chat of /v1, whose client sends the whole history each time, is recognised again.
CREATE TABLE chat_marks (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key uuid NOT NULL, -- a digest of the user, the agent and the chat's last messages
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    task_id uuid NOT NULL,
    awaited jsonb NOT NULL, -- the tasks whose outcome the chat has yet to hear, with their approvals
    quotes text[] NOT NULL DEFAULT '{}' -- how the message and its reply begin
);
CREATE INDEX chat_marks_by_key ON chat_marks (key, position);
CREATE INDEX chat_marks_by_thread ON chat_marks (thread_id, position);

-- A task that has joined another of its conversation moves on with that one, and has no run to
-- end. Its output names that task.
CREATE OR REPLACE FUNCTION queue_pushes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM procrastinate_defer_jobs_v1(ARRAY[ROW(
        'default', 'push', 0, NULL, NULL, jsonb_build_object('id', key), now()
    )::procrastinate_job_to_defer_v1]) FROM push_configs
    WHERE thread_id = NEW.thread_id AND (task_id = NEW.task_id OR EXISTS (
        SELECT FROM runs
        WHERE task_id = push_configs.task_id AND strpos(output::text, NEW.task_id::text) > 0
    ));
    RETURN NULL;
END $$;
