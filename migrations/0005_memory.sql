-- A memory is an item in LangGraph's store. This is what finds it: by person, words and meaning.
CREATE TABLE memories (
    id bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    prefix text NOT NULL,
    key text NOT NULL,
    org text NOT NULL,
    told_by text NOT NULL,
    thread_id uuid REFERENCES threads ON DELETE CASCADE, -- set if it goes with its conversation
    words tsvector NOT NULL,
    embedder text,
    embedding bytea, -- float16, little-endian: an owner has few enough to compare without pgvector
    PRIMARY KEY (prefix, key),
    FOREIGN KEY (prefix, key) REFERENCES store ON DELETE CASCADE
);
CREATE INDEX memories_by_user ON memories (org, told_by, id);
CREATE INDEX memories_by_thread ON memories (thread_id) WHERE thread_id IS NOT NULL;

CREATE FUNCTION forget_item() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM store WHERE prefix = old.prefix AND key = old.key;
    RETURN NULL;
END $$;
CREATE TRIGGER memories_take_their_items AFTER DELETE ON memories
    FOR EACH ROW EXECUTE FUNCTION forget_item();

-- Agents' knowledge and skills, embedded once for all workers and all versions.
CREATE TABLE spec_vectors (
    org text NOT NULL,
    embedder text NOT NULL,
    digest bytea NOT NULL,
    embedding bytea NOT NULL, -- float32, little-endian
    PRIMARY KEY (org, embedder, digest)
);
