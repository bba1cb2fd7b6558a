-- The size of a thread's state after its last run or edit, by which new input is refused. It is 0
-- until then, also for a thread that an earlier release stored.
ALTER TABLE threads ADD COLUMN state_size bigint NOT NULL DEFAULT 0;

-- Whether any of its checkpoints may be large, so that its history is read one at a time.
ALTER TABLE threads ADD COLUMN has_large_states boolean NOT NULL DEFAULT true;
