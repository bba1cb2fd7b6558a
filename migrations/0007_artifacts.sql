-- A conversation has at most one plan and one deliverable.
CREATE TABLE artifacts (
    id uuid PRIMARY KEY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    kind text NOT NULL CHECK (kind IN ('plan', 'deliverable')),
    current_version integer NOT NULL,
    last_version integer NOT NULL, -- so that a deleted version's number is not used again
    UNIQUE (thread_id, kind)
);

CREATE TABLE artifact_versions (
    artifact_id uuid NOT NULL REFERENCES artifacts ON DELETE CASCADE,
    version integer NOT NULL,
    content text NOT NULL,
    format text NOT NULL,
    request text NOT NULL, -- the message that it answers, for a rerun
    credit jsonb NOT NULL, -- the member that made it, if it was delegated
    task_id uuid NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (artifact_id, version)
);
CREATE INDEX artifact_versions_by_task ON artifact_versions (task_id);
