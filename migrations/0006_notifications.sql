-- Webhooks that tell an organisation's approvers that something waits for them.
CREATE TABLE notifications (
    org text NOT NULL,
    name text NOT NULL,
    host text NOT NULL,
    roles text[] NOT NULL, -- empty: every approval
    sealed bytea NOT NULL, -- the URL, which for a chat service is a credential, and the secret
    server_url text NOT NULL, -- where its admin reached us, for links without INTERLOCK_PUBLIC_URL
    last_error text,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (org, name)
);
