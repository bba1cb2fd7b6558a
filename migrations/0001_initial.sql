-- Things that happen once per database, such as installing the starter team.
CREATE TABLE milestones (
    name text PRIMARY KEY,
    reached_at timestamptz NOT NULL DEFAULT now()
);

-- Versions are never changed or deleted: runs pin them by id.
CREATE TABLE agent_versions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    org text NOT NULL,
    slug text NOT NULL,
    version integer NOT NULL, -- 0: a draft that was previewed, which only its runs know of
    spec json NOT NULL, -- not jsonb: the order of a schema's properties matters to models
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX agent_versions_by_number ON agent_versions (org, slug, version)
    WHERE version > 0;
CREATE UNIQUE INDEX agent_drafts ON agent_versions (org, slug, md5(spec::text)) WHERE version = 0;

CREATE TABLE agents (
    org text NOT NULL,
    slug text NOT NULL,
    version_id bigint NOT NULL REFERENCES agent_versions,
    reports_to text,
    team text[] NOT NULL,
    enabled boolean NOT NULL DEFAULT true,
    search_text text NOT NULL,
    skills text[] NOT NULL,
    capabilities text[] NOT NULL,
    assistant_id uuid NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org, slug)
);
CREATE INDEX agents_by_leader ON agents (org, reports_to) WHERE reports_to IS NOT NULL;
CREATE INDEX agents_by_member ON agents USING gin (team);

CREATE TABLE connections (
    org text NOT NULL,
    name text NOT NULL,
    kind text NOT NULL,
    url text NOT NULL,
    header_names text[] NOT NULL,
    sealed bytea NOT NULL,
    updated_by text, -- null: the server declared it
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org, name)
);

CREATE TABLE threads (
    id uuid PRIMARY KEY,
    org text NOT NULL,
    owner text NOT NULL,
    metadata jsonb NOT NULL,
    -- How the last run left it. Whether it is busy is read from its runs.
    status text NOT NULL DEFAULT 'idle' CHECK (status IN ('idle', 'interrupted', 'error')),
    state_values jsonb,
    interrupts jsonb NOT NULL DEFAULT '{}',
    target jsonb,
    task_id uuid, -- the task that a run without input continues; a state edit ends it
    stateless boolean NOT NULL DEFAULT false,
    ttl_minutes double precision,
    ttl_strategy text,
    expires_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    state_updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX threads_by_owner ON threads (org, owner, created_at);
CREATE INDEX threads_by_org ON threads (org, created_at);
CREATE INDEX threads_by_metadata ON threads USING gin (metadata jsonb_path_ops);
CREATE INDEX threads_by_expiry ON threads (expires_at) WHERE expires_at IS NOT NULL;

-- A task is the chain of runs that share a task_id, which is the id of the first.
CREATE TABLE runs (
    id uuid PRIMARY KEY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    task_id uuid NOT NULL,
    caller jsonb NOT NULL,
    submitted_by text NOT NULL,
    target jsonb NOT NULL,
    request json NOT NULL,
    status text NOT NULL DEFAULT 'pending'
        CHECK (status IN ('pending', 'running', 'success', 'error', 'interrupted')),
    job_id bigint, -- also the run's place in its thread; null while it is delayed
    attempt integer NOT NULL DEFAULT 0,
    takeovers integer NOT NULL DEFAULT 0,
    command_applied boolean NOT NULL DEFAULT false,
    cancel_action text CHECK (cancel_action IN ('interrupt', 'rollback')),
    cancel_reason text,
    paused boolean NOT NULL DEFAULT false,
    output json,
    error jsonb,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX runs_by_thread ON runs (thread_id, created_at);
CREATE INDEX runs_by_task ON runs (task_id, created_at);
CREATE INDEX runs_active ON runs (thread_id) WHERE status IN ('pending', 'running');

CREATE TABLE events (
    run_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq integer NOT NULL,
    name text NOT NULL,
    data bytea NOT NULL, -- JSON, relayed without being parsed
    PRIMARY KEY (run_id, seq)
);

CREATE TABLE messages (
    position bigint GENERATED ALWAYS AS IDENTITY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    id text NOT NULL,
    task_id uuid NOT NULL,
    kind text NOT NULL,
    sender text NOT NULL,
    content text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (thread_id, id)
);
CREATE INDEX messages_in_order ON messages (thread_id, position);

CREATE TABLE approvals (
    id uuid PRIMARY KEY,
    org text NOT NULL,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    task_id uuid NOT NULL,
    -- action: a gate. review: a draft. outcome: a call that may have happened.
    -- input: a bare interrupt() in a graph. budget: a task that needs more.
    kind text NOT NULL CHECK (kind IN ('action', 'review', 'outcome', 'input', 'budget')),
    -- `asking` lasts until the run has saved its pause, so that no one can answer too early.
    status text NOT NULL CHECK (status IN (
        'asking', 'pending', 'approved', 'rejected', 'responded', 'expired', 'withdrawn'
    )),
    agent text NOT NULL,
    requested_by text NOT NULL,
    requester_roles text[] NOT NULL DEFAULT '{}',
    action json NOT NULL,
    digest text,
    args_schema json,
    preview json,
    policy jsonb,
    escalated boolean NOT NULL DEFAULT false,
    round integer NOT NULL DEFAULT 0, -- an edit opens a new round of votes
    message text,
    interrupt_id text,
    resume_run_id uuid,
    used_by text,
    expires_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    settled_at timestamptz
);
CREATE INDEX approvals_by_thread ON approvals (thread_id);
CREATE INDEX approvals_inbox ON approvals (org, status, created_at);
CREATE UNIQUE INDEX approvals_one_per_interrupt ON approvals (thread_id, interrupt_id)
    WHERE status = 'pending';

CREATE TABLE decisions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    approval_id uuid NOT NULL REFERENCES approvals ON DELETE CASCADE,
    round integer NOT NULL,
    decided_by text NOT NULL,
    type text NOT NULL CHECK (type IN ('approve', 'reject', 'edit', 'respond')),
    message text,
    args json,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX decisions_by_approval ON decisions (approval_id);

-- Outward calls, recorded before and after.
CREATE TABLE effects (
    key uuid PRIMARY KEY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    task_id uuid NOT NULL,
    name text NOT NULL,
    tries integer NOT NULL,
    done boolean NOT NULL DEFAULT false,
    result json,
    started_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
CREATE INDEX effects_by_thread ON effects (thread_id);

CREATE TABLE model_calls (
    id uuid PRIMARY KEY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    task_id uuid NOT NULL,
    charged_to uuid NOT NULL, -- the outermost task that this one is a part of, or itself
    agent text NOT NULL,
    model text NOT NULL,
    input_tokens integer NOT NULL,
    output_tokens integer NOT NULL,
    usd double precision, -- null: the model has no price
    estimated boolean NOT NULL,
    seconds real NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX model_calls_by_task ON model_calls (task_id);
CREATE INDEX model_calls_by_charge ON model_calls (charged_to);
CREATE INDEX model_calls_by_thread ON model_calls (thread_id);

-- How many times a task has been granted an agent's budget. Calls take turns on this row.
CREATE TABLE budgets (
    task_id uuid NOT NULL REFERENCES runs ON DELETE CASCADE,
    agent text NOT NULL,
    grants integer NOT NULL,
    PRIMARY KEY (task_id, agent)
);

CREATE TABLE model_facts (
    org text NOT NULL,
    name text NOT NULL,
    facts jsonb NOT NULL,
    PRIMARY KEY (org, name)
);

CREATE TABLE audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    org text NOT NULL,
    actor text, -- null: the server itself
    action text NOT NULL,
    subject text NOT NULL,
    detail jsonb NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX audit_by_org ON audit (org, id);
CREATE INDEX audit_by_subject ON audit (org, subject);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'The table % is append-only', TG_TABLE_NAME;
END $$;
CREATE TRIGGER audit_is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Without it, finding each thread's next job is quadratic in the length of the queue.
CREATE INDEX procrastinate_jobs_by_lock ON procrastinate_jobs (lock, id)
    WHERE status IN ('todo', 'doing');

-- Runs wait in one index and timers in another, so that no claim walks past future deadlines.
CREATE INDEX procrastinate_jobs_ready ON procrastinate_jobs ((args ->> 'org'), id)
    WHERE status = 'todo' AND scheduled_at IS NULL;
CREATE INDEX procrastinate_jobs_due ON procrastinate_jobs (scheduled_at)
    WHERE status = 'todo' AND scheduled_at IS NOT NULL;

-- Takes the timers that are due, then one run of each organisation in turn, from the one after
-- `last_org`. A thread's runs go one at a time, in order.
--
-- A function, because each of its statements takes a new snapshot. One statement could fetch a
-- job that was committed after it began, and not see that job's run. The planner is held to the
-- indexes because a queue's statistics are always out of date.
CREATE FUNCTION claim_jobs(queues varchar[], worker bigint, most integer, last_org text)
RETURNS TABLE (
    job bigint, task_name text, args jsonb, attempts integer,
    run runs, last_seq integer, thread_status text, blank boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET plan_cache_mode = force_generic_plan SET jit = off
AS $$
DECLARE
    timers_due boolean := true;
    after_org text;
BEGIN
    FOR claimed IN 1..most LOOP
        IF timers_due THEN
            SELECT id INTO job FROM procrastinate_jobs
            WHERE status = 'todo' AND scheduled_at <= now() AND queue_name || '' = ANY(queues)
            ORDER BY scheduled_at LIMIT 1 FOR UPDATE SKIP LOCKED;
            timers_due := FOUND;
        END IF;
        IF NOT timers_due THEN
            FOREACH after_org IN ARRAY ARRAY[last_org, ''] LOOP
                SELECT next.id, next.args ->> 'org' INTO job, last_org FROM procrastinate_jobs next
                WHERE status = 'todo' AND scheduled_at IS NULL AND next.args ->> 'org' > after_org
                    AND queue_name || '' = ANY(queues) AND next.id = (
                        SELECT id FROM procrastinate_jobs
                        WHERE lock >= next.lock AND status IN ('todo', 'doing')
                        ORDER BY lock, id LIMIT 1
                    )
                ORDER BY next.args ->> 'org', next.id LIMIT 1 FOR UPDATE SKIP LOCKED;
                EXIT WHEN FOUND;
            END LOOP;
        END IF;
        EXIT WHEN job IS NULL;
        UPDATE procrastinate_jobs taken SET status = 'doing', worker_id = worker WHERE id = job
        RETURNING taken.task_name, taken.args, taken.attempts INTO task_name, args, attempts;
        run := NULL;
        IF task_name = 'run' THEN
            UPDATE runs SET status = 'running', attempt = attempt + 1, updated_at = now()
            WHERE id = (args ->> 'id')::uuid AND status || '' = 'pending' RETURNING * INTO run;
            SELECT
                (SELECT coalesce(max(seq), 0) FROM events WHERE run_id = run.id),
                (SELECT status FROM threads WHERE id = run.thread_id),
                NOT EXISTS (SELECT FROM checkpoints WHERE thread_id = run.thread_id::text)
            INTO last_seq, thread_status, blank;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
