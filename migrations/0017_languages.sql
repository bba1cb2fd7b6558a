-- A memory's vector from the built-in multilingual model, beside or in place of its usual one.
ALTER TABLE memories ADD COLUMN multilingual_embedding bytea; -- float16, little-endian

-- Text beyond ASCII is now split into words in Python. A search redoes the rows that are marked.
ALTER TABLE memories ADD COLUMN has_outdated_words boolean NOT NULL DEFAULT false;
UPDATE memories m SET has_outdated_words = true FROM store s
WHERE (s.prefix, s.key) = (m.prefix, m.key)
    AND concat(s.key, s.value ->> 'text', s.value ->> 'data') ~ '[^\x01-\x7f]';
CREATE INDEX memories_with_outdated_words ON memories (prefix) WHERE has_outdated_words;
