"""From nothing to an answer: a first start, an install elsewhere, and starts that fail."""

import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.api import Org, cli
from support.bytecode import share_bytecode
from support.cluster import free_port
from support.database import database_of
from support.needs import fetch, missing

from interlock.server.testing import Server

ROOT = Path(__file__).parents[2]
OWN_STATE = "from typing import TypedDict\nclass Note(TypedDict):\n    text: str\n"
OWN_GRAPHS = """
from langgraph.graph import StateGraph
from interlock.nodes import current_caller
from state import Note

graph = StateGraph(Note).add_node("sign", lambda note: {"text": current_caller().id})
graph.set_entry_point("sign")
"""


@pytest.mark.timeout(600)
def test_a_first_start_serves_a_real_model_and_a_real_action(tmp_path, plain_spawn, monkeypatch):
    monkeypatch.setattr(Server, "_spawn", plain_spawn)
    with Server(tmp_path) as server:
        assert "It is very small" in server.output
        chat = cli(server.env, "chat", "concierge", "What is Interlock?", timeout=590)
        if "the hub " in chat.stderr:
            missing(chat.stderr)
        *answer, credit = filter(None, chat.stdout.splitlines())
        assert ("agents" in " ".join(answer), credit) == (True, "Resolved by Guide")
        assert len(answer) == len(set(answer)), "it repeats itself"

        def board():
            """The line that the server prints, with another message."""
            lines = re.search(r"export TOKEN.*\n.*", server.output)[0]
            lines = lines.replace("What is Interlock?", "What is on the noticeboard?")
            done = subprocess.run(["sh", "-c", lines], capture_output=True, check=True)
            return json.loads(done.stdout)["content"]

        request = "Announce that lunch is at noon"
        cli(server.env, "chat", "concierge", request, input="n\n")
        assert board() == "The noticeboard is empty."
        cli(server.env, "chat", "concierge", request, input="y\n")
        assert board() == "- Lunch is at noon (you)"


def test_the_noticeboard_works_after_a_later_server_has_gone(server):
    with database_of(server) as conn:
        conn.execute(
            "UPDATE connections SET url = %s WHERE name = 'noticeboard' AND updated_by IS NULL",
            [f"{server.url}/gone"],
        )
    assert Org(server, "demo").admin.say("noticeboard", "Any news?")["status"] == "completed"


def test_the_starter_team_is_installed_once(tmp_path, model_env):
    with Server(tmp_path, env=model_env) as server:
        admin = Org(server, "demo").admin
        assert admin.delete("/api/agents/writer").is_success
        server.stop()
        server.start()
        assert [admin.get(f"/api/agents/{slug}").status_code for slug in ("writer", "guide")] == [
            404,
            200,
        ]


@pytest.mark.timeout(400)
def test_it_installs_from_git_beside_a_users_own_graphs_and_state(tmp_path, model_env, model):
    """The install builds a wheel, so this also shows that the wheel lacks nothing."""
    source, venv, project = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        subprocess.run(["git", *step], cwd=source, check=True, capture_output=True)
    pins = tmp_path / "pins.txt"
    fetch("uv", "export", "--frozen", "--no-hashes", "--no-emit-project", "-o", pins, cwd=ROOT)
    fetch("uv", "venv", venv, "--python", sys.executable, cwd=tmp_path)
    fetch(
        "uv", "pip", "install", "--python", venv, "-c", pins, f"git+{source.as_uri()}", cwd=tmp_path
    )
    shutil.rmtree(source)
    share_bytecode(venv)

    project.mkdir()
    (project / "state.py").write_text(OWN_STATE)
    (project / "graphs.py").write_text(OWN_GRAPHS)
    (project / "langgraph.json").write_text('{"graphs": {"sign": "./graphs.py:graph"}}')
    server = Server(tmp_path / "data", env=model_env)
    command = [venv / "bin" / "interlock", "serve", "--port", "0", "--config", "langgraph.json"]
    with subprocess.Popen(
        command, cwd=project, env=server.env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            server.url = process.stdout.readline().split()[-1]
            assert server.client("author").runs.wait(None, "sign", input={"text": ""}) == {
                "text": "author"
            }
            model.say([("announcer", {"text": "Hello"})])
            chat = [command[0], "chat", "announcer", "Hello"]
            posted = subprocess.run(
                chat, cwd=project, env=server.env, input="y\n", capture_output=True, text=True
            )
            assert posted.stdout.endswith("Your notice was posted.\n"), posted.stderr
            check_a_new_project_passes_and_applies(command[0], tmp_path / "empty", server.env)
        finally:
            process.terminate()


def check_a_new_project_passes_and_applies(interlock, folder, env):
    folder.mkdir()
    for command, printed in {"init": "Wrote", "test": "1 passed", "apply": "Applied"}.items():
        done = subprocess.run(
            [interlock, command], cwd=folder, env=env, capture_output=True, text=True
        )
        assert (done.returncode, printed in done.stdout) == (0, True), done.stdout + done.stderr


def refusal(tmp_path, *arguments, **settings):
    env = Server(tmp_path, env={f"INTERLOCK_{name}": value for name, value in settings.items()}).env
    done = cli(env, *arguments)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert re.search(f"{port}.*in use.*--port", refusal(tmp_path, "serve", "--port", port))


def test_a_database_out_of_reach_is_named_without_its_password(tmp_path):
    url = f"postgresql://interlock:hunter2@127.0.0.1:{free_port()}/interlock"
    said = refusal(tmp_path, "serve", "--port", 0, DATABASE_URL=url, SECRET_KEY="k" * 32)
    assert ("INTERLOCK_DATABASE_URL" in said, "refused" in said, "hunter2" in said) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"DATABASE_URL": "postgresql://127.0.0.1:1/none"}, "INTERLOCK_SECRET_KEY"),
        ({"MODEL": "gpt-4o"}, "INTERLOCK_MODEL: write it as provider:name"),
        ({"MODEL": "none"}, "INTERLOCK_MODEL: write it as provider:name"),
        ({"PUBLIC_URL": "agents.example"}, "INTERLOCK_PUBLIC_URL: must start with http"),
        ({"DATABASE_DIRECT_URL": "postgresql:///direct"}, "without INTERLOCK_DATABASE_URL"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, named):
    assert named in refusal(tmp_path, "serve", "--port", 0, **settings)


def test_the_compose_file_uses_only_settings_that_exist():
    from interlock.state.base.settings import Settings

    api = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["api"]
    own = {name for name in api["environment"] if name.startswith("INTERLOCK_")}
    assert own
    assert own <= {f"INTERLOCK_{name.upper()}" for name in Settings.model_fields}
