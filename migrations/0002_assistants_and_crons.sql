-- An assistant is a graph or an agent with saved configuration.
CREATE TABLE assistants (
    id uuid PRIMARY KEY,
    org text NOT NULL,
    created_by text NOT NULL,
    version integer NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX assistants_by_org ON assistants (org);

CREATE TABLE assistant_versions (
    assistant_id uuid NOT NULL REFERENCES assistants ON DELETE CASCADE,
    version integer NOT NULL,
    graph_id text NOT NULL,
    name text NOT NULL,
    description text,
    config jsonb NOT NULL,
    context jsonb NOT NULL,
    metadata jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (assistant_id, version)
);

CREATE TABLE crons (
    id uuid PRIMARY KEY,
    org text NOT NULL,
    owner text NOT NULL,
    roles text[] NOT NULL,
    assistant_id uuid NOT NULL,
    thread_id uuid REFERENCES threads ON DELETE CASCADE,
    request json NOT NULL,
    metadata jsonb NOT NULL,
    schedule text NOT NULL,
    timezone text,
    end_time timestamptz,
    enabled boolean NOT NULL,
    on_run_completed text,
    next_run_date timestamptz,
    job_id bigint, -- the one timer that may fire it
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX crons_by_owner ON crons (org, owner);
CREATE INDEX crons_by_thread ON crons (thread_id) WHERE thread_id IS NOT NULL;
