"""Measuring a large value, and working on it in pieces."""

import asyncio

import orjson
import pytest
from a2a import types
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.types import TASKS
from langgraph.types import Send

from interlock.nodes.clients.external.a2a import _answer_of, _StreamedTask
from interlock.state.base.errors import StateTooLargeError
from interlock.state.base.json_data import Encoded, dumps
from interlock.state.base.json_pieces import dumps_in_pieces, loads_in_pieces
from interlock.state.base.value_sizes import is_larger, size_of
from interlock.state.db.langgraph.serializer import Serializer
from interlock.state.db.langgraph.shared_sends import packed_writes, unpacked_writes
from interlock.state.db.langgraph.state_limit import StateLimit
from interlock.state.graph import answer_of, output_in

LONG = '"é\\\n😀' * 50_000
VALUES = [
    LONG,
    {"a": [LONG, {"b": [[], {}, LONG]}], 1: None, None: (2**70, 1.5), "nul\0": "\0"},
    {"messages": [AIMessage(LONG[:9000], id=str(n)) for n in range(100)]},
    [[[[[[[[[[LONG, Encoded(b'{"as":"it is"}')]]]]]]]]]],
]


@pytest.mark.parametrize("value", VALUES, ids=["text", "odd", "messages", "deep"])
def test_pieces_give_what_one_call_gives(value):
    encoded = asyncio.run(dumps_in_pieces(value))
    assert asyncio.run(loads_in_pieces(encoded)) == orjson.loads(encoded)
    assert encoded.replace(b'"null":', b'"None":') == dumps(value).replace(b'"null":', b'"None":')


@pytest.mark.parametrize(
    ("value", "size"),
    [
        ("a" * 100_000, 100_000),
        ("я" * 100_000, 400_000),
        ("\x01" * 100_000, 600_000),
        ([0] * 1000, 100_000),
        ([[]] * 1000, 300_000),
        ({f"{n:07}": 0 for n in range(1000)}, 310_000),
        (Send("node", [AIMessage("a" * 100_000)]), 102_000),
    ],
    ids=["ascii", "cyrillic", "escaped", "numbers", "lists", "keys", "objects"],
)
def test_a_size_counts_what_is_slow(value, size):
    assert size_of(value) == pytest.approx(size, rel=0.01)
    assert (is_larger(value, size * 0.9), is_larger(value, size * 1.1)) == (True, False)


@pytest.mark.parametrize("output", [{"text": LONG}, [LONG]], ids=["dict", "list"])
def test_a_long_output_without_messages_answers_with_its_json(output):
    read = asyncio.run(output_in(dumps(output)))
    assert (dumps(read), orjson.loads(answer_of(read).content)) == (dumps(output), output)


@pytest.mark.parametrize(("may_finish", "most"), [(True, 2250), (False, 2000)])
def test_a_state_that_was_stored_past_the_limit_can_be_saved_but_hardly_grow(may_finish, most):
    def checkpoint(size):
        return empty_checkpoint() | {"channel_values": {"text": "a" * size}}

    limit = StateLimit("thread", 1000, may_finish=may_finish)
    limit.note_read(("thread", ""), checkpoint(2000), {})
    limit.check_save(("thread", ""), "parent", checkpoint(most), [])
    with pytest.raises(StateTooLargeError):
        limit.check_save(("thread", ""), "parent", checkpoint(most + 1), [])
    assert limit.thread_size == most


def test_an_answer_over_a2a_counts_its_tokens_by_their_bytes_and_forgets_what_is_replaced():
    def add(name, text, *, append):
        artifact = types.Artifact(artifact_id=name, parts=[types.Part(text=text)])
        update = types.TaskArtifactUpdateEvent(artifact=artifact, append=append)
        streamed.apply(types.StreamResponse(artifact_update=update))

    streamed = _StreamedTask()
    add("draft", "a" * 100_000, append=False)
    assert streamed.size > 100_000
    add("draft", "Short.", append=False)
    for _ in range(1000):
        add("story", "word ", append=True)
    assert _answer_of(streamed.task) == "Short.\n\n" + "word " * 1000
    assert 5000 < streamed.size < 15_000


@pytest.mark.parametrize(
    ("argument", "copies"),
    [
        (lambda state, n: state, 1),
        (lambda state, n: {**state, "n": n}, 1),
        (lambda state, n: {"state": {**state}, 7: n} if n else None, 1),
        (lambda state, n: {"texts": [*state["texts"]]}, 3),
    ],
    ids=["whole", "spread", "nested", "copied"],
)
def test_sends_come_back_as_they_were_and_store_what_they_share_once(argument, copies):
    state = {"texts": ["a" * 50_000]}
    sends = [(TASKS, Send(f"node{n}", argument(state, n), timeout=n + 1)) for n in range(3)]
    serde = Serializer(exact=True)
    rows = [(name, serde.dumps_typed(value)) for name, value in packed_writes(sends, "task")]
    assert sum(len(blob) for _, (_, blob) in rows) // 50_000 == copies
    read = unpacked_writes([("task", name, serde.loads_typed(row)) for name, row in rows])
    assert [write[1:] for write in read] == sends


def test_sends_with_copies_of_their_own_are_refused_before_they_are_encoded():
    limit = StateLimit("thread", 100_000, may_finish=False)
    sends = [Send("node", ["a" * 40_000]) for _ in range(3)]
    limit.check_sends("parent", sends[:2])
    with pytest.raises(StateTooLargeError, match="fewer at once"):
        limit.check_sends("parent", sends)
