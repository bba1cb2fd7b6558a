"""Text that has arrived together is joined, and nothing else about a reply changes."""

import asyncio
import json
import random
from itertools import groupby

import httpx2
import pytest

from interlock.nodes.clients.models.adapters.chat_completions import streamed_chunks


def event(delta, finish_reason=None):
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def chunks_in(body):
    request = httpx2.Request("POST", "http://model.invalid")
    return streamed_chunks(httpx2.Response(200, content=body, request=request))


async def deltas_from(body):
    return [chunk["choices"][0]["delta"] async for chunk in chunks_in(body)]


def meaning(deltas):
    """Each run of one kind of text as a whole, and every other delta as it is."""
    said = []
    for keys, run in groupby(deltas, list):
        if keys in (["content"], ["reasoning"]):
            said.append((keys, "".join(delta[keys[0]] for delta in run)))
        else:
            said += run
    return said


@pytest.mark.parametrize("seed", range(10))
def test_a_reply_says_the_same_however_it_arrives(seed):
    rng = random.Random(seed)
    kinds = [
        *[lambda n: {"content": f'é"{n}\n'}] * 6,
        *[lambda n: {"reasoning": f"r{n}"}] * 3,
        lambda n: {"content": "x", "tool_calls": [{"function": {"arguments": str(n)}}]},
        lambda n: {"reasoning": "y", "reasoning_details": [{"signature": str(n)}]},
    ]
    sent = [*(rng.choice(kinds)(n) for n in range(300)), {}]
    body = b"".join(event(delta, None if delta else "stop") for delta in sent)

    async def in_bursts():
        at = 0
        while at < len(body):
            yield body[at : (at := at + rng.randrange(1, 4000))]
            for _ in range(rng.randrange(4)):
                await asyncio.sleep(0)

    received = asyncio.run(deltas_from(in_bursts()))
    assert meaning(received) == meaning(sent)
    assert len(received) < len(sent)


def test_text_that_came_before_a_failure_is_not_lost_and_none_waits_for_more():
    may_fail = asyncio.Event()

    async def breaking():
        yield b"".join(event({"content": word}) for word in "a" + "b" * 20)
        await may_fail.wait()
        yield event({"content": "d"})
        raise ConnectionResetError

    events = chunks_in(breaking())

    async def next_text():
        return (await anext(events))["choices"][0]["delta"]["content"]

    async def read():
        assert [await next_text(), await next_text()] == ["a", "b" * 20]
        may_fail.set()
        assert await next_text() == "d"
        with pytest.raises(ConnectionResetError):
            await next_text()

    asyncio.run(read())


@pytest.mark.parametrize("closes", [True, False])
def test_a_reply_ends_at_done_and_its_body_is_read_out_if_it_closes(closes):
    read_out = []

    async def closing_late():
        yield event({"content": "a"}) + b"data: [DONE]\n\n"
        await (asyncio.sleep(0) if closes else asyncio.Future())
        read_out.append(True)  # so that the connection can be used again

    assert asyncio.run(deltas_from(closing_late())) == [{"content": "a"}]
    assert bool(read_out) == closes
