"""Pauses between the stages of work on a large value, in which the event loop serves others."""

import asyncio
from time import perf_counter

_LONG_SECONDS = 0.02
_LONG_TEXT = 500_000
# After `sleep(0)`, the task would go on before the requests that have come meanwhile.
_PAUSE_SECONDS = 0.001


class Pace:
    """Times the stages of some work. Work on a small value ends too soon to be paused."""

    def __init__(self) -> None:
        self._began = perf_counter()

    async def give_way(self) -> None:
        """Let other tasks run, if the work since the last pause has taken long."""
        if perf_counter() - self._began > _LONG_SECONDS:
            await asyncio.sleep(_PAUSE_SECONDS)
            self._began = perf_counter()


async def give_way_if_long(text: str | bytes) -> None:
    """Let other tasks run if a text is long. This is for work whose beginning was not timed."""
    if len(text) > _LONG_TEXT:
        await asyncio.sleep(_PAUSE_SECONDS)
