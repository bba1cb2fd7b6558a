-- The API that a model connection speaks. Those that were saved before had only one.
ALTER TABLE connections ADD COLUMN provider text;
UPDATE connections SET provider = 'compatible' WHERE kind = 'model';

-- These are parts of input_tokens and of output_tokens, not additions to them.
ALTER TABLE model_calls
    ADD COLUMN cached_tokens integer NOT NULL DEFAULT 0,
    ADD COLUMN reasoning_tokens integer NOT NULL DEFAULT 0;
