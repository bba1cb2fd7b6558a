"""Pauses between the stages of work on a large value, in which the event loop serves others."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_LONG_SECONDS = 0.02
_LONG_TEXT = 500_000
_MOST_BYTES_TO_JOIN = 4_000_000
# After `sleep(0)`, the task would go on before the requests that have come meanwhile.
_PAUSE_SECONDS = 0.001
# With one thread, the event loop waits for one call at most. The usual threads may all be taken, by
# nodes that wait for this very work.
_THREAD = ThreadPoolExecutor(1, "large-values")


async def pause() -> None:
    """Let other tasks run, and the requests that have come meanwhile begin."""
    await asyncio.sleep(_PAUSE_SECONDS)


class Pace:
    """Times the stages of some work. Work on a small value ends too soon to be paused."""

    def __init__(self) -> None:
        self._began = perf_counter()

    @property
    def is_due(self) -> bool:
        """Whether `give_way` would pause."""
        return perf_counter() - self._began > _LONG_SECONDS

    async def give_way(self) -> None:
        """Let other tasks run, if the work since the last pause has taken long."""
        if self.is_due:
            await pause()
            self._began = perf_counter()


async def give_way_if_long(text: str | bytes) -> None:
    """Let other tasks run if a text is long. This is for work whose beginning was not timed."""
    if len(text) > _LONG_TEXT:
        await pause()


async def paced_map(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Return the result of `work` for each item, and let other tasks run between slow ones."""
    pace = Pace()
    results = []
    for item in items:
        results.append(work(item))
        if pace.is_due:
            await pace.give_way()
    return results


async def off_the_loop(work: Callable[..., T], *arguments: Any) -> T:
    """Do work on a large value in a thread. Each of its calls into C must still be short."""
    return await asyncio.get_running_loop().run_in_executor(_THREAD, work, *arguments)


async def joined(parts: list[bytes]) -> bytes:
    """Join bytes. Many megabytes are joined in a thread, since that work releases the GIL."""
    if sum(map(len, parts)) > _MOST_BYTES_TO_JOIN:
        return await off_the_loop(b"".join, parts)
    return b"".join(parts)
