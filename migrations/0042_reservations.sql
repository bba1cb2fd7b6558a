-- The most that each model call under a budget or a spending limit can still spend, from when it
-- asks to begin until it has been counted. A call leaves room for those with a lower ticket.
CREATE TABLE reservations (
    id uuid PRIMARY KEY,
    ticket bigint GENERATED ALWAYS AS IDENTITY,
    pots uuid[] NOT NULL, -- the budgets and the spenders that the call counts for, hashed
    tokens double precision NOT NULL,
    usd double precision NOT NULL,
    expires_at timestamptz NOT NULL -- its process keeps putting this off
);
