"""Passing on a reply's events so that text which has already arrived travels as one.

Each event costs a dozen objects in LangChain, a row in the run's log and a write to each client.
Nothing waits for more text, so a busy server joins more and an idle one less.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing
from itertools import groupby
from typing import Any, NamedTuple

_MOST_READ_AHEAD = 200
# Fewer events than this are passed on as they came, so that text still appears word by word.
_BURST = 10
# How long the first words have the process to themselves, to be committed and sent.
_HEAD_START_SECONDS = 0.01
_END = object()


class TextPlace(NamedTuple):
    """Where an event that holds nothing but a piece of text has it."""

    stream: object
    """Equal for the pieces of one text, such as the answer or the reasoning."""
    holder: dict[str, Any]
    key: str


FindText = Callable[[Any], TextPlace | None]
"""Returns where an event has its text, or None if it says anything else."""


async def with_text_joined(events: AsyncGenerator[Any], text_in: FindText) -> AsyncGenerator[Any]:
    """Yield a reply's parsed events, with each run of text that has arrived together as one."""
    async with aclosing(events):
        async for event in events:
            text = text_in(event)
            has_words = text and text.holder[text.key]
            yield event
            if has_words:
                await asyncio.sleep(_HEAD_START_SECONDS)
                break
        async with aclosing(_in_batches(events)) as batches:
            async for batch in batches:
                for event in _joined(batch, text_in) if len(batch) >= _BURST else batch:
                    yield event


def _joined(batch: list[Any], text_in: FindText) -> Iterator[Any]:
    """Yield the events. Of each run of one text, the last stands for all, with their text."""
    found = [(event, text_in(event)) for event in batch]
    for _, group in groupby(found, lambda pair: pair[1] and pair[1].stream):
        events, places = zip(*group, strict=True)
        if last := places[-1]:
            last.holder[last.key] = "".join(place.holder[place.key] for place in places)
            yield events[-1]
        else:
            yield from events


async def _in_batches(events: AsyncIterator[Any]) -> AsyncGenerator[list[Any]]:
    """Read ahead, and yield all the events that have come since the last time.

    An error is raised after the events that came before it.
    """
    arrived: asyncio.Queue[Any] = asyncio.Queue(_MOST_READ_AHEAD)

    async def read_ahead() -> Exception | None:
        failure = None
        try:
            async for event in events:
                await arrived.put(event)
        except Exception as error:
            failure = error
        await arrived.put(_END)
        return failure

    reading = asyncio.create_task(read_ahead())
    try:
        while True:
            batch = [await arrived.get(), *(arrived.get_nowait() for _ in range(arrived.qsize()))]
            yield [event for event in batch if event is not _END]
            if batch[-1] is _END:
                break
        if failure := await reading:
            raise failure
    finally:
        if reading.cancel():
            await asyncio.wait([reading])
