"""Programs written against a release, and what was stored with it, work in this version."""

import json

import pytest
from support.api import Org, cli, ok
from support.database import database_of
from support.release import ARGUMENTS, KEY, RELEASES, surface

from interlock.server.testing import Server

each_release = pytest.mark.parametrize(
    "release", sorted(RELEASES.iterdir()), ids=lambda path: path.name
)


def cut_to(then, now):
    """Without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: cut_to(then[key], now[key]) for key in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(cut_to, then, now))
    return now


@each_release
def test_no_route_flag_setting_or_public_name_is_gone(server, release):
    assert set((release / "surface.txt").read_text().splitlines()) - set(surface(server)) == set()


@each_release
def test_its_database_opens_whole_and_its_paused_tasks_finish(
    release, tmp_path, model_env, model, service
):
    expected = json.loads((release / "expected.json").read_text())
    server = Server(tmp_path, ARGUMENTS, model_env | KEY)
    restored = cli(server.env, "restore", release / "database.zip")
    assert restored.returncode == 0, restored.stderr
    with server, database_of(server) as conn:
        admin = Org(server, "demo").admin
        for path, then in expected["reads"].items():
            assert cut_to(then, ok(admin.get(path))) == then, path

        conn.execute("UPDATE connections SET url = %s WHERE name = 'crm'", [service.url])
        model.say("Tidied.")
        for agent, task in expected["paused"]:
            ok(admin.decide(task["approvals"][0]))
            assert admin.outcome(agent, task)["status"] == "completed", agent
    assert [call.headers["X-Key"] for call in service.calls] == ["a stored secret"]
