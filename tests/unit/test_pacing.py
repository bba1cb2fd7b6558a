"""A burst of requests is spread over turns of the event loop."""

import asyncio

from interlock.server.web.middleware.pacing import pace


def test_a_probe_passes_a_burst_and_the_rest_begins_in_order():
    begun = []

    async def app(scope, receive, send):
        begun.append(scope["path"])

    async def send_twice(paths):
        paced = pace(app)
        for _ in range(2):
            begun.clear()
            requests = [paced({"type": "http", "path": path}, None, None) for path in paths]
            await asyncio.wait_for(asyncio.gather(*requests), 30)

    burst = [f"/threads/{number}" for number in range(1000)]
    asyncio.run(send_twice([*burst, "/ok"]))
    assert begun.index("/ok") < 200
    assert [path for path in begun if path != "/ok"] == burst
