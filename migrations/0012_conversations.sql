-- confirm: a question to the user who asked, before a write that they may not have meant.
ALTER TABLE approvals DROP CONSTRAINT approvals_kind_check, ADD CONSTRAINT approvals_kind_check
    CHECK (kind IN ('action', 'review', 'outcome', 'input', 'budget', 'step', 'confirm'));

ALTER TABLE approvals
    ADD COLUMN action_id uuid, -- the key in `effects` of the call that it is about, if known
    ADD COLUMN repeats uuid, -- the key of an equal call that was already made or tried
    ADD COLUMN earlier uuid, -- an earlier request for the same action, of which to warn deciders
    ADD COLUMN fingerprint text, -- as in `effects`, of the call as it was asked for, before edits
    ADD COLUMN cause json, -- why an outcome is unknown: a `message`, and a `detail` for builders
    ADD COLUMN detached boolean NOT NULL DEFAULT false, -- no paused step waits for its answer
    ADD COLUMN shown_to text[] NOT NULL DEFAULT '{}'; -- whom the last edit was sent back to
CREATE INDEX approvals_by_earlier ON approvals (earlier) WHERE earlier IS NOT NULL;

-- Questions about an unknown outcome are paired with their open calls, and lose their deadlines.
-- Those that an external agent mirrors from its far side have no open call here.
UPDATE approvals SET action_id = call.key, expires_at = NULL
FROM (
    SELECT id, task_id, action ->> 'name' AS name,
        row_number() OVER (PARTITION BY task_id, action ->> 'name' ORDER BY created_at) AS place
    FROM approvals WHERE kind = 'outcome' AND status IN ('asking', 'pending')
) question JOIN (
    SELECT key, task_id, name,
        row_number() OVER (PARTITION BY task_id, name ORDER BY started_at) AS place
    FROM effects WHERE tries > 0 AND NOT done
) call USING (task_id, name, place)
WHERE approvals.id = question.id;

ALTER TABLE effects
    ADD COLUMN read_only boolean NOT NULL DEFAULT false,
    ADD COLUMN fingerprint text, -- the same for calls that would repeat each other
    ADD COLUMN question json; -- what people are asked if the latest try of a write is cut off

-- Paused tasks that have made way for later messages. Their checkpoints are in a namespace of
-- their own on the same thread.
CREATE TABLE tasks_aside (
    task_id uuid PRIMARY KEY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE
);
CREATE INDEX tasks_aside_by_thread ON tasks_aside (thread_id);

-- Messages that are in a conversation's transcript, and not yet in its graph's state.
CREATE TABLE late_messages (
    position bigint GENERATED ALWAYS AS IDENTITY,
    thread_id uuid NOT NULL REFERENCES threads ON DELETE CASCADE,
    id text NOT NULL,
    message json NOT NULL,
    PRIMARY KEY (thread_id, id)
);
