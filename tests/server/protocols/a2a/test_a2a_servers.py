"""A2A tasks live in Postgres, so one server can answer for what another began."""

from pathlib import Path

import pytest
from a2a import types
from a2a.utils import errors
from support.a2a_clients import State, a2a_client, request, send
from support.api import Org
from support.waiting import eventually

from interlock.server.testing import Server
from interlock.state.db.embedded import embedded_postgres

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def second(server, tmp_path_factory):
    """On the shared server's Postgres. To it that is an outside one, so it allows no loopback."""
    data_dir = Path(server.env["INTERLOCK_DATA_DIR"])
    with embedded_postgres(data_dir) as url:
        env = {
            "INTERLOCK_DATABASE_URL": url,
            "INTERLOCK_SECRET_KEY": (data_dir / "secret_key").read_text().strip(),
            "INTERLOCK_EMBEDDINGS": "none",
        }
        with Server(tmp_path_factory.mktemp("second"), ["--no-worker"], env) as second:
            yield second


async def test_a_task_begun_on_one_server_is_followed_and_cancelled_on_another(
    admin, slow, service, second
):
    async with (
        a2a_client(admin, "slow", streaming=True) as here,
        a2a_client(Org(second, admin.org).admin, "slow", streaming=True) as there,
    ):
        begun = here.send_message(request("Go"))
        task = (await anext(begun)).task
        eventually(lambda: service.calls)
        followed = there.subscribe(types.SubscribeToTaskRequest(id=task.id))
        assert (await anext(followed)).task.status.state == State.TASK_STATE_WORKING
        cancelled = await there.cancel_task(types.CancelTaskRequest(id=task.id))
        assert cancelled.status.state == State.TASK_STATE_CANCELED
        for stream in (begun, followed):
            [last] = [event async for event in stream]
            assert last.status_update.status.state == State.TASK_STATE_CANCELED


async def test_a_webhook_that_the_guard_refuses_starts_no_task(admin, helper, service, second):
    push = types.TaskPushNotificationConfig(url=service.url)
    there = Org(second, admin.org).admin
    async with a2a_client(there, "helper", push_notification_config=push) as client:
        with pytest.raises(errors.InvalidParamsError, match="INTERLOCK_ALLOW_HOSTS"):
            await send(client, "Hi")
    assert admin.sdk.threads.search() == []
