"""What one process announces wakes the others, however much it is, and also as it stops."""

import asyncio
from contextlib import ExitStack
from uuid import uuid4

import pytest

from interlock.server.core import background
from interlock.state.db.pool import Address, open_database
from interlock.state.db.signals import Signals


@pytest.mark.parametrize("stops_at_once", [False, True])
def test_every_announced_topic_wakes_another_process(postgres, stops_at_once):
    async def test():
        url = postgres.new_database()
        count = 450
        here, there = Signals(), Signals()
        topics = [uuid4() for _ in range(count)]

        async def all_woken():
            assert [await watch.wait(30) for watch in watches] == [None] * count

        with ExitStack() as stack:
            watches = [stack.enter_context(there.watch(topic)) for topic in topics]
            async with open_database(Address(url, url), 2) as db, background(there.listen(url)):
                await all_woken()  # by beginning to listen
                async with background(here.send_announcements(db)):
                    await asyncio.sleep(0)
                    for topic in topics:
                        here.announce(topic, may_linger=True)
                    if not stops_at_once:
                        await all_woken()
                if stops_at_once:
                    await all_woken()

    asyncio.run(test())
