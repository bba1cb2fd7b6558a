-- The messages that have left a graph's state. Each names the one before it, so the branches of a
-- forked thread share what they have in common.
CREATE TABLE earlier_messages (
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    key text NOT NULL, -- a digest of the message and of all before it
    follows text NOT NULL, -- the key of the message before it, or '' for the first
    type text NOT NULL, -- with `blob`: the message, serialised as in a checkpoint
    blob bytea NOT NULL,
    PRIMARY KEY (thread_id, key)
);

CREATE TABLE summaries (
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    room bigint NOT NULL, -- the size in tokens of the prompts that it was made for
    key text NOT NULL, -- of the last message that it covers
    text text NOT NULL,
    PRIMARY KEY (thread_id, room, key)
);

-- What has left a state before now is only in the transcript.
ALTER TABLE messages ADD predates_earlier_messages boolean NOT NULL DEFAULT true;
ALTER TABLE messages ALTER predates_earlier_messages SET DEFAULT false;
