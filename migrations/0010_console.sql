-- Browsers that are signed in, and links that sign one in.
CREATE TABLE sessions (
    digest bytea PRIMARY KEY,
    sealed bytea NOT NULL, -- the credential that it stands for
    is_link boolean NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);

-- Finds a task's routing without reading its tokens.
CREATE INDEX events_of_routing ON events (run_id) WHERE name = 'route';
CREATE INDEX effects_by_task ON effects (task_id);
