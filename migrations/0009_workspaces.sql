-- Whatever writes to a workspace locks its row first, so `revision` rises in the order of commits.
CREATE TABLE workspaces (
    id uuid PRIMARY KEY,
    org text NOT NULL,
    owner text NOT NULL,
    spec jsonb NOT NULL,
    readers text[] NOT NULL, -- '' stands for everyone in the organisation
    revision bigint NOT NULL DEFAULT 0, -- the last position in its log
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX workspaces_by_org ON workspaces (org, created_at);

CREATE TABLE workspace_templates (
    org text NOT NULL,
    slug text NOT NULL,
    spec jsonb NOT NULL,
    PRIMARY KEY (org, slug)
);

ALTER TABLE threads ADD workspace_id uuid REFERENCES workspaces ON DELETE CASCADE;
CREATE INDEX threads_by_workspace ON threads (workspace_id) WHERE workspace_id IS NOT NULL;

CREATE TABLE conversations (
    id uuid PRIMARY KEY REFERENCES threads ON DELETE CASCADE,
    workspace_id uuid NOT NULL,
    title text NOT NULL,
    agent text, -- set in a direct chat
    replay_of uuid,
    last_chosen text,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX conversations_by_workspace ON conversations (workspace_id, created_at);

ALTER TABLE messages
    ALTER task_id DROP NOT NULL,
    ADD workspace_id uuid,
    ADD seq bigint, -- where in the log it was sent
    ADD revision bigint, -- where in the log its status last changed
    ADD sender_type text,
    ADD recipient text,
    ADD topic text,
    ADD priority text,
    ADD data json,
    ADD reply_to uuid,
    ADD exchange_id uuid;
CREATE UNIQUE INDEX messages_by_id ON messages (workspace_id, id) WHERE workspace_id IS NOT NULL;
CREATE INDEX messages_by_seq ON messages (workspace_id, seq) WHERE workspace_id IS NOT NULL;
CREATE INDEX messages_changed ON messages (workspace_id, revision) WHERE revision > seq;
CREATE INDEX messages_by_parent ON messages (reply_to) WHERE reply_to IS NOT NULL;
CREATE INDEX messages_by_words ON messages USING gin (to_tsvector('simple', left(content, 100000)))
    WHERE workspace_id IS NOT NULL;

-- All that follows from one message from outside: the turns that it took, and what pays for them.
CREATE TABLE exchanges (
    conversation_id uuid NOT NULL REFERENCES conversations ON DELETE CASCADE,
    id uuid NOT NULL,
    turns integer NOT NULL DEFAULT 0,
    task_id uuid, -- its first task, to which the others are charged
    budgets jsonb NOT NULL DEFAULT '[]',
    PRIMARY KEY (conversation_id, id)
);

-- One message in one agent's mailbox. Its id is also that of the thread on which it runs.
CREATE TABLE deliveries (
    id uuid PRIMARY KEY,
    workspace_id uuid NOT NULL,
    conversation_id uuid NOT NULL REFERENCES conversations ON DELETE CASCADE,
    message_id uuid NOT NULL,
    seq bigint NOT NULL,
    priority smallint NOT NULL,
    agent text NOT NULL, -- '' while the workspace's policy chooses one
    caller jsonb NOT NULL,
    status text NOT NULL CHECK (status IN (
        'queued', 'running', 'input_required', 'completed', 'rejected', 'failed', 'cancelled'
    )),
    attempts integer NOT NULL DEFAULT 0,
    task_id uuid,
    leased_until timestamptz, -- for an outside agent
    error text
);
CREATE INDEX deliveries_by_message ON deliveries (workspace_id, seq);
CREATE INDEX deliveries_by_conversation ON deliveries (conversation_id);
CREATE INDEX deliveries_open ON deliveries (workspace_id, agent, status, priority DESC, seq)
    WHERE status IN ('queued', 'running', 'input_required');

-- Every version is kept.
CREATE TABLE shared_context (
    workspace_id uuid NOT NULL REFERENCES workspaces ON DELETE CASCADE,
    key text NOT NULL,
    version integer NOT NULL,
    value json, -- null: deleted
    latest boolean NOT NULL DEFAULT true,
    seq bigint NOT NULL,
    updated_by text NOT NULL,
    write_id uuid, -- lets a step that is replayed find its own write
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (workspace_id, key, version)
);
CREATE INDEX shared_context_by_seq ON shared_context (workspace_id, seq);
CREATE INDEX shared_context_latest ON shared_context (workspace_id, key) WHERE latest;

-- Who is connected, as each server says. A server that falls silent is not believed.
CREATE UNLOGGED TABLE presence (
    workspace_id uuid NOT NULL,
    server text NOT NULL,
    users text[] NOT NULL,
    agents text[] NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id, server)
);

CREATE TABLE tickets (
    digest bytea PRIMARY KEY,
    sealed bytea NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE INDEX approvals_lately_settled ON approvals (org, settled_at) WHERE settled_at IS NOT NULL;

-- Wakes the live inboxes of the approval's organisation.
CREATE FUNCTION announce_approval() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    whose text := to_jsonb(new) ->> 'org';
BEGIN
    IF TG_TABLE_NAME = 'decisions' THEN
        SELECT org INTO whose FROM approvals WHERE id = new.approval_id;
    END IF;
    PERFORM pg_notify(
        'interlock', '* approvals:' || encode(sha256(convert_to(whose, 'UTF8')), 'hex')
    );
    RETURN NULL;
END $$;
CREATE TRIGGER approvals_are_announced AFTER INSERT OR UPDATE OF status, escalated ON approvals
    FOR EACH ROW WHEN (new.status <> 'asking') EXECUTE FUNCTION announce_approval();
CREATE TRIGGER decisions_are_announced AFTER INSERT ON decisions
    FOR EACH ROW EXECUTE FUNCTION announce_approval();
