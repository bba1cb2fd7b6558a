CREATE TABLE workflow_versions (
    org text NOT NULL,
    slug text NOT NULL,
    version integer NOT NULL,
    spec json NOT NULL,
    updated_by text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org, slug, version)
);

CREATE TABLE workflows (
    org text NOT NULL,
    slug text NOT NULL,
    version integer NOT NULL,
    category text,
    search_text text NOT NULL,
    PRIMARY KEY (org, slug)
);

-- A task that runs a workflow. Its rows hold all of its progress; its checkpoint holds none.
CREATE TABLE executions (
    id uuid PRIMARY KEY, -- the task's
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    lineage uuid[] NOT NULL, -- from the outermost execution down to this one
    org text NOT NULL,
    owner text NOT NULL,
    caller jsonb NOT NULL,
    target jsonb NOT NULL,
    request json NOT NULL,
    workflow text, -- null: a plan or a sub-project
    version integer,
    outline json NOT NULL, -- the workflow without its steps
    given json NOT NULL,
    status text NOT NULL DEFAULT 'active'
        CHECK (status IN ('active', 'completed', 'rejected', 'failed', 'cancelled')),
    output text,
    error text, -- while it is active: nothing more starts, and it fails once nothing runs
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    ended_at timestamptz
);
CREATE INDEX executions_by_org ON executions (org, created_at);
CREATE INDEX executions_by_thread ON executions (thread_id);
CREATE INDEX executions_by_root ON executions ((lineage[1]));

-- What each agent and workflow meant when the outermost execution began.
CREATE TABLE execution_pins (
    execution_id uuid NOT NULL REFERENCES executions ON DELETE CASCADE,
    name text NOT NULL,
    value json NOT NULL,
    PRIMARY KEY (execution_id, name)
);

CREATE TABLE steps (
    execution_id uuid NOT NULL REFERENCES executions ON DELETE CASCADE,
    id text NOT NULL,
    position integer NOT NULL,
    spec json NOT NULL,
    human boolean NOT NULL,
    dependants text[] NOT NULL,
    unmet integer NOT NULL, -- how many of its needs have not ended
    status text NOT NULL DEFAULT 'pending' CHECK (status IN (
        'pending', 'running', 'waiting', 'completed', 'rejected', 'skipped', 'failed', 'cancelled'
    )),
    due_at timestamptz, -- when the workflow must next look at it
    task_id uuid, -- the task that it waits for, or last waited for
    progress json NOT NULL DEFAULT '{}',
    result json NOT NULL DEFAULT '{}',
    started_at timestamptz,
    ended_at timestamptz,
    PRIMARY KEY (execution_id, id)
);
-- With this, a turn of a workflow costs the same however many steps it has.
CREATE INDEX steps_in_play ON steps (execution_id, position)
    WHERE unmet = 0 AND status IN ('pending', 'running', 'waiting');

-- Every task that a step has started, through retries and rewinds.
CREATE TABLE step_tasks (
    task_id uuid PRIMARY KEY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    execution_id uuid NOT NULL REFERENCES executions ON DELETE CASCADE,
    step_id text NOT NULL,
    purpose text NOT NULL,
    agent text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX step_tasks_by_step ON step_tasks (execution_id, step_id);
CREATE INDEX step_tasks_by_thread ON step_tasks (thread_id);

-- A step as it was before a rewind or a new plan took its place.
CREATE TABLE step_history (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    execution_id uuid NOT NULL REFERENCES executions ON DELETE CASCADE,
    step json NOT NULL,
    cause text NOT NULL CHECK (cause IN ('rewind', 'replan')),
    replaced_by text NOT NULL,
    replaced_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX step_history_by_execution ON step_history (execution_id);

ALTER TABLE threads
    ADD COLUMN held_by uuid, -- the execution that is under way on it
    ADD COLUMN part_of uuid; -- the execution that it is a step of

ALTER TABLE approvals DROP CONSTRAINT approvals_kind_check, ADD CONSTRAINT approvals_kind_check
    CHECK (kind IN ('action', 'review', 'outcome', 'input', 'budget', 'step'));

-- The sample SQL agent's data, once it is changed: a SQLite file, which only ever opens in memory.
CREATE TABLE sample_databases (
    org text PRIMARY KEY,
    version integer NOT NULL,
    image bytea NOT NULL
);
