"""Counting the places at which work would give way to others, were each of its stages slow."""

from unittest import mock

from interlock.state.base import pace


async def pauses_in(work):
    """Returns the result of `work`, and how often it has paused."""
    pause = mock.AsyncMock()
    with mock.patch.multiple(pace, _LONG_SECONDS=-1, pause=pause):
        return await work, pause.await_count
