"""A token that is encoded after the pattern of the last one is just what it would be otherwise."""

import random

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk

from interlock.server.worker.token_events import TokenEncoder

TEXTS = ["", "word ", "é\n", "\0", "\ud800", '","additional_kwargs":', [{"additional_kwargs": 1}]]
CHANGES = [
    {"id": "other"},
    {"name": "ann"},
    {"additional_kwargs": {"reasoning": "hm"}},
    {"response_metadata": {"stop": ("a", "b")}},
    {"chunk_position": "last"},
    {"unknown_field": 1},
]


def test_a_repeated_token_has_the_event_and_the_row_of_one_that_is_encoded_whole():
    rng = random.Random(1)
    quick, whole = TokenEncoder(), TokenEncoder()
    metadata, source, fields, repeats = {"node": 0}, (), {}, 0
    for seq in range(1, 3000):
        match rng.randrange(25):
            case 0:
                metadata = {"node": seq}
            case 1:
                source = rng.choice([(), ("inner",)])
            case 2 | 3:
                fields = rng.choice([*CHANGES, {}, {}])
        kind = AIMessage if rng.random() < 0.02 else AIMessageChunk
        message = kind(rng.choice(TEXTS), **{"id": "reply"} | fields)
        name = "|".join(("messages", *source))
        repeat = quick.repeat(seq, source, message, metadata)
        repeats += bool(repeat)
        encoded = repeat or quick.encode(seq, name, source, message, metadata)
        assert encoded == whole.encode(seq, name, source, message, metadata)
    assert repeats > 500


def test_a_token_that_cannot_be_encoded_fails_each_time():
    encoder, cycle = TokenEncoder(), {}
    cycle["self"] = cycle
    for _ in range(2):
        with pytest.raises(RecursionError):
            encoder.encode(1, "messages", (), AIMessageChunk("word"), cycle)
