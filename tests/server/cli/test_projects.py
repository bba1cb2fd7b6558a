"""A project's folder, through `interlock apply`, `export` and `init`."""

import json
from collections import Counter

import jsonschema
import pytest
from click.testing import CliRunner
from support.api import Org, ok
from support.folders import write
from support.openapi import shop_document

from interlock.server.cli import main
from interlock.state.base import yaml_values
from interlock.state.projects.kinds import KINDS

SECRETS = {
    "SHOP_TOKEN": "hush-shop-1",
    "HOOK_SECRET": "hush-hook-2",
    "PAGER_URL": "https://pager.example.com/hush-3",
    "PAGER_SECRET": "whsec_" + "hush" * 8,
}
SHOP = """kind: http
url: $SHOP_URL
headers: {Authorization: Bearer $SHOP_TOKEN}
openapi: ./shop.openapi.json
"""
POLICY = """match: {connection: shop, method: POST}
total: {by: user.id}
rules: [{when: "total > `1`", deny: One is enough.}]
"""
# Each thing names one whose file is read later.
FILES = {
    "agents/boss.yaml": "type: orchestrator\nteam: [desk, pay]\n",
    "agents/desk/agent.yaml": "type: tool\nopenapi: [{connection: shop, operations: [refund]}]\n",
    "agents/desk/context.md": "It costs $PRICE.\n",
    "agents/desk/documents/terms.md": "No refunds.",
    "agents/pay.yaml": "type: api\nhttp: {connection: shop, method: POST, path: /pay}\n",
    "connections/shop.yaml": SHOP,
    "connections/shop.openapi.json": json.dumps(shop_document()),
    "notifications/pager.yaml": "url: $PAGER_URL\nsecret: ${PAGER_SECRET}\n",
    "policies/once.yaml": POLICY,
    "triggers/paid.yaml": "workflow: all\nverify: github\nsecret: $HOOK_SECRET\n",
    "workflows/all.yaml": "steps: [{id: a, workflow: inner}]\n",
    "workflows/inner.yaml": "steps: [{id: a, agent: pay}]\n",
    "README.md": "Ours.",
}


@pytest.fixture
def run(admin, service):
    def run(*arguments, user=admin, env=SECRETS):
        token = user.headers["Authorization"].removeprefix("Bearer ")
        env = {"INTERLOCK_URL": user.server.url, "INTERLOCK_TOKEN": token, **env}
        result = CliRunner(env={"SHOP_URL": service.url} | env).invoke(
            main, [*map(str, arguments)], catch_exceptions=False
        )
        assert "hush" not in result.output
        return result

    return run


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "project", FILES)


@pytest.fixture
def applied(run, folder):
    result = run("apply", folder)
    assert result.exit_code == 0, result.output
    return folder


def versions(user):
    return {
        f"{kind}/{item.get('slug') or item['name']}": item["version"]
        for kind in KINDS
        for item in ok(user.get(f"/api/{kind}"))["items"]
        if item.get("org", user.org) == user.org
    }


def audited(user):
    return Counter(entry["action"] for entry in ok(user.get("/api/audit"))["items"])


def test_a_folder_applies_whole_and_a_second_time_changes_nothing(run, folder, admin, service):
    dry = run("apply", folder, "--dry-run")
    assert "+ create policy once\n    + match:\n    +   connection: shop\n" in dry.output
    assert "9 to create" in dry.output
    assert (versions(admin), audited(admin)) == ({}, {})

    assert run("apply", folder).output.endswith(f"Applied to {admin.org}.\n")
    made = versions(admin)
    trail = audited(admin)
    assert len(made) == 9
    assert (trail["agent.saved"], trail["document.saved"], trail.total()) == (3, 1, 10)
    assert ok(admin.get("/api/agents/desk"))["instructions"] == "It costs $PRICE.\n"
    assert [admin.say("pay", "Go")["status"] for _ in range(2)] == ["completed", "rejected"]
    assert service.calls[0].headers["Authorization"] == "Bearer hush-shop-1"

    trail = audited(admin)
    assert run("apply", folder).output == "9 unchanged.\nNothing to change.\n"
    assert (versions(admin), audited(admin)) == (made, trail)


def test_the_difference_shows_lines_and_that_a_secret_changes(run, applied, admin):
    before = versions(admin)
    write(applied, {"policies/once.yaml": POLICY.replace("`1`", "`2`")})
    output = run("apply", applied, "--unguard", env=SECRETS | {"SHOP_TOKEN": "hush-new"}).output
    assert "    - - when: total > `1`\n    + - when: total > `2`\n" in output
    assert "    -   Authorization: (secret)\n    +   Authorization: (another secret)\n" in output
    assert versions(admin) == before | {"policies/once": 2, "connections/shop": 2}


def test_a_new_total_starts_with_the_calls_that_were_made(run, folder, admin):
    (folder / "policies/once.yaml").unlink()
    run("apply", folder)
    assert admin.say("pay", "Go")["status"] == "completed"
    run("apply", write(folder, {"policies/once.yaml": POLICY}))
    assert admin.say("pay", "Again")["status"] == "rejected"


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        ("triggers/z.yaml", "agent: x\nmessage: y\nverify: github\nsecret: z", "no agent 'x'"),
        (
            "triggers/z.yaml",
            "agent: pay\nmessage: x\nsecret: $NO",
            "line 3: secret: $NO is not set",
        ),
        ("workflows/z.yaml", "steps:\n- id: a\n  agent: x", "z.yaml, line 3: steps.0.agent:"),
        ("workflows/inner.yaml", "steps: [{id: a, workflow: all}]", "makes a cycle"),
        ("policies/z.yaml", "match: {}\nrules:\n- deni: No", "z.yaml, line 3: rules.0.deni:"),
        ("agents/z.yaml", "type: tool\nopenapi: [{connection: shop, operations: [x]}]", "line 2"),
        ("agents/desk/documents/empty.md", "", "documents/empty.md: empty.md is empty"),
        ("connections/openai.yaml", "kind: model\nurl: https://example.com", "openai.yaml, line"),
        ("notifications/z.yaml", "url: $PAGER_URL\nsecret: $NO", "line 2: secret: $NO is not set"),
        ("notifications/z.yaml", "kind: email\nhost: $NO", "line 2: host: $NO is not set"),
    ],
)
def test_one_fault_is_placed_and_nothing_is_saved(run, folder, admin, name, content, error):
    result = run("apply", write(folder, {name: content}))
    assert (result.exit_code, error in result.output, name in result.output) == (1, True, True)
    assert audited(admin) == {}


def test_a_fault_in_the_last_step_undoes_the_first(admin):
    project = {
        "connections": {"shop": {"kind": "http", "url": "https://example.com"}},
        "agents": {"desk": {"type": "context"}},
        "workflows": {"all": {"steps": [{"id": "a", "agent": "nobody"}]}},
    }
    [fault] = admin.post("/api/project/apply", json=project).json()["errors"]
    assert fault["field"] == "workflows.all.steps.0.agent"
    assert (versions(admin), audited(admin)) == ({}, {})


def test_a_spec_or_a_document_of_over_20_mb_is_refused_by_its_name(admin):
    project = {"documents": {"desk": {"a.md": "A" * 20_000_004}}}
    [fault] = admin.post("/api/project/apply", json=project).json()["errors"]
    assert fault["field"] == "documents.desk.a.md"


def test_a_change_after_the_dry_run_is_not_overwritten(admin):
    project = {"agents": {"desk": {"type": "context"}}, "prune": True}
    plan = ok(admin.post("/api/project/apply", json=project | {"dry_run": True}))
    admin.save("other", type="context")
    late = admin.post("/api/project/apply", json=project | {"fingerprint": plan["fingerprint"]})
    assert (late.status_code, versions(admin)) == (412, {"agents/other": 1})


def test_each_kind_needs_the_role_that_its_own_route_needs(run, applied, org, tmp_path):
    builder = org.user("bob", "builder")
    assert "role admin to change connections" in run("apply", applied, user=builder).output
    assert (
        builder.post("/api/project/apply", json={"policies": {}, "prune": True}).status_code == 403
    )
    assert org.user("ann").post("/api/project/apply", json={}).status_code == 403
    assert org.user("ann").get("/api/project").status_code == 403

    assert "only admins may read" in run("export", tmp_path / "own", user=builder).output
    assert "6 unchanged" in run("apply", tmp_path / "own", "--prune", user=builder).output
    write(tmp_path / "own", {"triggers/paid.yaml": "agent: pay\nmessage: Mine\nverify: github"})
    assert "take this trigger over from root" in run("apply", tmp_path / "own", user=builder).output


def test_an_export_has_no_secret_and_applies_unchanged_here_and_elsewhere(
    run, applied, admin, server, tmp_path
):
    admin.connect("keyed", "https://example.com/a$b?key=hush-4")
    client = {"token_url": "https://example.com/t", "client_id": "$me", "client_secret": "hush-5"}
    admin.connect("oauth", "https://example.com", oauth2=client)
    mail = {"kind": "email", "host": "example.com", "sender": "a@example.com"}
    ok(admin.put("/api/notifications/mail", json=mail | {"username": "a", "password": "hush-6"}))
    out = tmp_path / "out"
    names = [line.strip() for line in run("export", out).output.splitlines() if line[0] == " "]
    assert [
        path for path in out.rglob("*.*") if path.is_file() and "hush" in path.read_text()
    ] == []
    assert run("apply", out, "--prune", env={}).stdout == "12 unchanged.\nNothing to change.\n"
    assert "holds a project" in run("export", out).output

    other = Org(server).admin
    assert "$CONNECTION_SHOP_AUTHORIZATION is not set" in run("apply", out, user=other).output
    env = {name: SECRETS["PAGER_URL" if "URL" in name else "PAGER_SECRET"] for name in names}
    env["CONNECTION_KEYED_URL"] = "https://example.com/?key=hush"
    assert run("apply", out, user=other, env=env).exit_code == 0
    assert ok(other.get("/api/project")) == ok(admin.get("/api/project"))


def test_a_stored_secret_does_not_follow_a_connection_to_another_host(run, applied, admin):
    result = run("apply", applied, env={"SHOP_URL": "https://elsewhere.example.com"})
    assert "shop.yaml, line 3: headers: $SHOP_TOKEN is not set" in result.output
    assert versions(admin)["connections/shop"] == 1


def test_a_header_that_moves_to_an_agent_is_removed_and_warned_of(run, applied, admin):
    pay = "type: api\nhttp: {connection: shop, method: POST, headers: {Authorization: $TOKEN}}"
    shop = SHOP.replace("headers", "# headers")
    write(applied, {"connections/shop.yaml": shop, "agents/pay.yaml": pay})
    output = run("apply", applied).output
    assert "-   Authorization: (secret)" in output
    assert "agent pay: The header Authorization is sent as it is written" in output
    assert ok(admin.get("/api/connections/shop"))["header_names"] == []


def test_a_document_at_a_path_is_read_again_and_kept_while_its_service_fails(run, folder, service):
    write(folder, {"connections/shop.yaml": SHOP.replace("./shop.openapi.json", "/openapi.json")})
    (folder / "connections/shop.openapi.json").unlink()
    document = shop_document()
    service.handler = lambda call: (200, document)
    run("apply", folder)
    del document["paths"]["/credits"]
    assert "-     credit: POST /credits" in run("apply", folder).output
    service.handler = lambda call: (404, {})
    output = run("apply", folder).output
    assert ("document stays as it was" in output, "Nothing to change" in output) == (True, True)


def test_pruning_shows_what_goes_and_what_needed_it(run, applied, admin):
    admin.connect("bank", "https://example.com")
    admin.save("old", type="context")
    ok(
        admin.put(
            "/api/policies/bank", json={"match": {"connection": "b*"}, "rules": [{"deny": "No"}]}
        )
    )
    ok(admin.post("/api/workspaces", json={"name": "Lobby", "agents": [{"slug": "old"}]}))
    (applied / "agents/desk/documents/terms.md").unlink()
    (applied / "policies/once.yaml").unlink()
    (applied / "policies").rmdir()
    assert "also has 1 connection, 1 agent" in run("apply", applied).output

    output = run("apply", applied, "--prune").output
    for line in (
        "- delete agent old\n",
        "-   terms.md:",
        "workspace Lobby: It needs the agent old, which is pruned.",
        "policy bank: It guards the connection bank, which is pruned.",
        "no folder for them: 2 policies",
    ):
        assert line in output
    assert versions(admin).keys() & {"agents/old", "policies/once"} == {"policies/once"}
    assert ok(admin.get("/api/agents/desk/documents"))["items"] == []

    (applied / "policies").mkdir()
    refused = run("apply", applied, "--prune", "--yes")
    assert (refused.exit_code, "policy once: Once it is deleted" in refused.output) == (1, True)
    assert audited(admin)["policy.deleted"] == 0
    run("apply", applied, "--prune", "--unguard")
    assert audited(admin)["policy.deleted"] == 2


def test_a_call_does_not_leave_its_policy_unless_that_is_meant(run, applied, admin):
    before = versions(admin)
    desk = FILES["agents/desk/agent.yaml"]
    looser = POLICY.replace("`1`", "`10`")
    for files, loss in (
        ({"policies/once.yaml": POLICY + "mode: observe"}, "Once it only observes"),
        ({"policies/once.yaml": looser}, "Its rules change, so some calls for which"),
        ({"policies/once.yaml": POLICY.replace("user.id", "path")}, "counted in another way"),
        (
            {"policies/once.yaml": POLICY.replace("POST", "POST, path: /orders/*/refunds")},
            "It no longer matches the call pay of pay.",
        ),
        (
            {"connections/till.yaml": SHOP, "agents/desk/agent.yaml": desk.replace("shop", "till")},
            "It no longer matches the call refund of desk.",
        ),
    ):
        result = run("apply", write(applied, FILES | files))
        assert (result.exit_code, result.stderr.count("! policy once: ")) == (1, 1)
        assert loss in result.stderr
    assert versions(admin) == before

    (write(applied, FILES | {"policies/renamed.yaml": looser}) / "policies/once.yaml").unlink()
    assert run("apply", applied, "--prune").exit_code == 1
    write(applied, {"policies/renamed.yaml": POLICY})
    assert run("apply", applied, "--prune").exit_code == 0


def test_pruning_refuses_what_the_project_itself_needs(run, applied, admin):
    before = versions(admin)
    (applied / "agents/desk").rename(applied / "agents/.desk")
    output = run("apply", applied, "--prune").output
    assert "boss.yaml, line 1: needs the agent desk, which pruning would delete" in output
    assert versions(admin) == before


def test_init_writes_a_project_that_passes_applies_and_overwrites_nothing(run, tmp_path):
    own = "type: context\n"
    write(tmp_path, {"agents/refunds.yaml": own})
    assert "Kept" in run("init", tmp_path).output
    assert (tmp_path / "agents/refunds.yaml").read_text() == own
    run("init", tmp_path / "new")
    assert "1 passed, 0 failed." in run("test", tmp_path / "new", env={}).output
    assert run("apply", tmp_path / "new", env={}).stderr == ""


def test_written_files_name_a_schema_that_takes_them_and_refuses_a_slip(
    run, applied, admin, tmp_path
):
    admin.save("short", type="context", model="openai:x", memory=True)
    run("export", tmp_path / "out")
    run("init", tmp_path / "out")
    files = sorted((tmp_path / "out").rglob("*.yaml"))
    assert {path.relative_to(tmp_path / "out").parts[0] for path in files} == {*KINDS, "cases"}
    for path in files:
        text = path.read_text()
        named = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        validator = jsonschema.Draft202012Validator(json.loads((path.parent / named).read_text()))
        validator.validate(yaml_values.load(text))
        assert not validator.is_valid(yaml_values.load(text) | {"descripton": "x"})
