-- A turn goes on from the hop count of whatever sent its message, so that a circle of agents that
-- passes through a workspace comes to an end.
ALTER TABLE deliveries ADD COLUMN hops smallint NOT NULL DEFAULT 0;
