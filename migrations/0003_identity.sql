-- A column named `sealed` holds what the vault has encrypted. `interlock secrets reseal` finds
-- every such column by that name, and the profile in every jsonb column named `caller`.

-- Set: each call carries a short-lived token of the calling user, for this audience.
ALTER TABLE connections ADD COLUMN audience text;

-- What a project's own authenticate handler said of the owner.
ALTER TABLE crons ADD COLUMN sealed bytea;

CREATE TABLE signing_keys (
    id text PRIMARY KEY,
    jwk jsonb NOT NULL, -- the public half
    sealed bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    retired_at timestamptz
);
CREATE UNIQUE INDEX signing_keys_one_in_use ON signing_keys ((true)) WHERE retired_at IS NULL;

-- Accounts at sign-on providers, and the user whom each one signs in as.
CREATE TABLE identities (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    org text NOT NULL,
    provider text NOT NULL,
    subject text NOT NULL,
    user_id text NOT NULL,
    email text,
    name text,
    roles text[] NOT NULL, -- as the provider last gave them
    sealed bytea, -- the provider's tokens from the last login
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (org, provider, subject)
);
CREATE INDEX identities_by_user ON identities (org, user_id);

CREATE TABLE api_keys (
    id uuid PRIMARY KEY,
    org text NOT NULL,
    user_id text NOT NULL,
    name text NOT NULL,
    roles text[] NOT NULL,
    digest bytea NOT NULL UNIQUE,
    hint text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    revoked_at timestamptz,
    last_used_at timestamptz
);
CREATE INDEX api_keys_by_user ON api_keys (org, user_id);
