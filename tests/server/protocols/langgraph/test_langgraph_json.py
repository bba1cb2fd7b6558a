"""What langgraph.json can say."""

import json
import os
import sys
import uuid

import httpx2
import pytest
from support.api import NO_TLS, Org, cli
from support.cluster import free_port
from support.waiting import eventually

from interlock.graphs.user_code.config import load_user_code
from interlock.server.testing import Server
from interlock.state.base.errors import SetupError

GREETER = """
import os
from langgraph.graph import StateGraph

def greet(state):
    return {"text": "%s " + os.environ["GREETED"]}

graph = StateGraph(dict).add_node(greet).set_entry_point("greet")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a config, and the source that `./MODULE.py` in it stands for."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("os.environ", {"GIVEN": "by the process"})

    def write(config, source=""):
        name = f"user_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(source)
        path = tmp_path / "langgraph.json"
        path.write_text(json.dumps(config).replace("MODULE", name))
        return path

    return write


def test_a_factory_builds_from_the_runs_config_also_when_the_thread_is_read(client, thread):
    config = {"configurable": {"node": "special"}}
    client.runs.wait(thread, "made", input={"log": []}, config=config, interrupt_before="*")
    assert client.threads.get_state(thread)["next"] == ["special"]
    assert client.runs.wait(thread, "made", config=config) == {"log": ["special"]}
    assert client.runs.wait(None, "made_later", input={"log": []}) == {"log": ["plain"]}


def test_a_factory_that_is_a_context_manager_gets_the_runtime_and_is_closed(client):
    assert client.runs.wait(None, "made_around", input={"log": []}) == {"log": ["requester"]}
    client.assistants.get_graph("made_around")
    expected = {key: {"open": False} for key in ("threads.create_run", "assistants.read")}

    def noted():
        return {i["key"]: i["value"] for i in client.store.search_items(["factory"])["items"]}

    eventually(lambda: noted() == expected)


def test_a_functional_graph_pauses_and_returns_a_plain_value(client, thread):
    assert client.runs.wait(thread, "functional", input={"n": 2})["__interrupt__"][0]["value"] == 4
    assert client.runs.wait(thread, "functional", command={"resume": "yes"}) == [4, "yes"]
    assert client.threads.get_state(thread)["values"] == [4, "yes"]


def test_a_functional_graph_that_has_not_returned_gives_no_earlier_result(client, thread):
    def wait(**options):
        return client.runs.wait(thread, "obedient", **options)

    assert wait(input={"result": {"turn": 1}}) == {"turn": 1}
    assert wait(input={"result": {"turn": 2}, "stop": True}) == {}
    assert wait() == {}  # at the second breakpoint
    assert client.threads.get(thread)["values"] == {"turn": 1}
    assert wait() == {"turn": 2}
    assert wait(input={"result": {"turn": 3}, "ask": True}).keys() == {"__interrupt__"}
    assert wait(command={"resume": "yes"}) == {"turn": 3}


def test_a_functional_graph_gives_an_empty_result_as_it_is_but_never_null(client, thread):
    for result in ["earlier", None, 0, {}, []]:
        given = {} if result is None else result
        assert client.runs.wait(thread, "obedient", input={"result": result}) == given
        [run] = client.runs.list(thread, limit=1)
        assert client.runs.join(thread, run["run_id"]) == given
        assert client.threads.get(thread)["values"] == result


def test_a_run_that_stops_before_it_writes_its_output_gives_no_earlier_output(client, thread):
    question = {"question": "?"}
    assert client.runs.wait(thread, "narrow", input=question) == {"answer": "42"}
    assert client.runs.wait(thread, "narrow", input=question, interrupt_before=["reply"]) == {}
    assert client.runs.wait(thread, "narrow") == {"answer": "42"}


def test_classes_come_back_after_a_pause_whether_or_not_the_schema_names_them(client, thread):
    """Its own checkpointer gives way to the server's."""
    client.runs.wait(thread, "typed", input={})
    done = client.runs.wait(thread, "typed", command={"resume": "go"})
    assert done["kinds"] == ["Declared", "Allowed", "Hidden"]
    assert client.threads.get_state(thread)["values"]["declared"] == {"n": 1}


def test_cors_lets_in_the_named_origin_only(user):
    def preflight(origin):
        asked = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "x-api-key",
        }
        return httpx2.options(
            f"{user.server.url}/runs/stream", headers={"Origin": origin, **asked}, verify=NO_TLS
        )

    allowed = preflight("https://app.example").headers
    assert allowed["Access-Control-Allow-Origin"] == "https://app.example"
    assert "x-api-key" in allowed["Access-Control-Allow-Headers"].lower()
    for origin in ("https://other.example", "http://localhost:3000"):
        assert "Access-Control-Allow-Origin" not in preflight(origin).headers
    body = {"assistant_id": "steps", "input": {}}
    streamed = user.post("/runs/stream", json=body, headers={"Origin": "https://app.example"})
    assert "Content-Location" in streamed.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_and_its_env_file_load_as_windows_saves_them(tmp_path, project, encoding):
    config = project({"env": ".env"})
    config.write_text(config.read_text(), encoding)
    (tmp_path / ".env").write_bytes("PLACE=Café\r\nMORE=yes\r\n".encode(encoding))
    load_user_code(config)
    assert (os.environ["PLACE"], os.environ["MORE"]) == ("Café", "yes")


def test_an_env_file_in_a_code_page_is_named(tmp_path, project):
    (tmp_path / ".env").write_bytes("PLACE=Café\n".encode("cp1252"))
    with pytest.raises(SetupError, match=r"\.env: is not UTF-8"):
        load_user_code(project({"env": ".env"}))


@pytest.mark.parametrize("env", [".env", {"GIVEN": "by the file", "MORE": "yes"}])
def test_env_adds_to_the_process_environment(project, tmp_path, env):
    (tmp_path / ".env").write_text("GIVEN=by the file\nMORE=yes\n")
    load_user_code(project({"env": env}))
    assert (os.environ["GIVEN"], os.environ["MORE"]) == ("by the process", "yes")


def test_a_key_without_effect_is_reported(project, caplog):
    config = {"python_version": "3.12", "dependencies": ["langgraph>=1", "absent-package"]}
    load_user_code(project(config | {"env": "missing.env", "store": {"ttl": None}}))
    for record, name in zip(
        caplog.messages, ("python_version", "missing.env", "absent"), strict=True
    ):
        assert name in record


def test_ui_is_reported(project, caplog):
    load_user_code(project({"ui": {"agent": "./ui.tsx"}}))
    [message] = caplog.messages
    assert "ui has no effect, because Interlock serves no UI components" in message


@pytest.mark.parametrize("entry", ["./app/pyproject.toml", "app/requirements.txt", "app"])
def test_a_file_under_dependencies_stands_for_its_folder(project, tmp_path, caplog, entry):
    module = f"graph_{uuid.uuid4().hex}"
    (tmp_path / "app" / "src").mkdir(parents=True)
    (tmp_path / "app" / "src" / f"{module}.py").write_text(GREETER % "Hello")
    for name in ("pyproject.toml", "requirements.txt"):
        (tmp_path / "app" / name).touch()
    config = {"dependencies": [entry], "graphs": {"greeter": f"{module}:graph"}}
    assert list(load_user_code(project(config)).graphs) == ["greeter"]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"grafs": {}}, "grafs: is not supported"),
        ({"http": {"app": "./MODULE.py:number"}}, "http.app: .* is not a Starlette or FastAPI"),
        ({"http": {"disable_store": True}}, "http.disable_store: is not supported"),
        ({"http": {"mount_prefix": "api/{v}"}}, "http.mount_prefix: .*must be a path"),
        ({"http": {"configurable_headers": {"includes": ["Cookie"]}}}, "cookie cannot be passed"),
        (
            {"http": {"configurable_headers": {"includes": ["x-.+"]}}},
            "configurable_headers.includes",
        ),
        ({"checkpointer": {"serde": {"pickle_fallback": True}}}, "pickle_fallback"),
        ({"store": {"index": {"embed": "openai:small"}}}, "store.index.dims"),
        ({"dependencies": ["./absent"]}, "there is no folder"),
        ({"graphs": {"g": "./absent.py:graph"}}, "There is no file .*absent.py"),
        ({"graphs": {"g": "./langgraph.json:graph"}}, "is not a Python file"),
        ({"graphs": {"g": "./MODULE.py"}}, "must be written as"),
        ({"graphs": {"g": "./MODULE.py:absent"}}, "defines no 'absent'"),
        ({"graphs": {"g": "./MODULE.py:number"}}, "'g' is a int, not a graph"),
        ({"graphs": {"g": "./MODULE.py:factory"}}, "may take only a config and a runtime"),
    ],
)
def test_what_cannot_work_is_refused_by_name(project, config, named):
    with pytest.raises(SetupError, match=named):
        load_user_code(project(config, "number = 1\ndef factory(a, b): ..."))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import absent_package", "ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("import json; json.loads('{')", "JSONDecodeError"),
        ("raise SystemExit('no key')", "SystemExit"),
    ],
)
def test_an_import_error_names_the_file_and_line(project, line, cause):
    with pytest.raises(SetupError, match=rf"user_\w+\.py, line 3: {cause}"):
        load_user_code(project({"graphs": {"g": "./MODULE.py:graph"}}, f"\n\n{line}\n"))


def test_serve_prints_an_import_error_without_a_traceback(server, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "langgraph.json").write_text('{"graphs": {"g": "./broken.py:graph"}}')
    done = cli(server.env, "serve", "--port", 0, "--config", tmp_path / "langgraph.json")
    assert done.returncode == 1
    assert "broken.py, line 1: ZeroDivisionError" in done.stderr
    assert "Traceback" not in done.stderr


def test_reload_serves_changed_code_and_env_and_keeps_threads(tmp_path, model_env):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "greeter.py").write_text(GREETER % "Hello")
    (folder / ".env").write_text("GREETED=you")
    config = folder / "langgraph.json"
    config.write_text('{"graphs": {"greeter": "./greeter.py:graph"}, "env": ".env"}')
    arguments = ["--config", str(config), "--reload", "--port", str(free_port())]
    with Server(tmp_path / "data", arguments, model_env) as server:
        client = Org(server).admin.sdk
        thread = client.threads.create()["thread_id"]
        assert client.runs.wait(thread, "greeter", input={}) == {"text": "Hello you"}
        (folder / "greeter.py").write_text("def broken(:")
        eventually(lambda: "greeter.py, line 1: SyntaxError" in server.output, 60)
        (folder / ".env").write_text("GREETED=again")
        (folder / "greeter.py").write_text(GREETER % "Welcome")
        eventually(lambda: server.output.count("serving at") == 2, 60)
        assert client.runs.wait(thread, "greeter", input={}) == {"text": "Welcome again"}
    assert not list((tmp_path / "data").rglob("postmaster.pid"))
