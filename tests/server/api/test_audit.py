"""The audit trail: what it holds, its filters and its export."""

import csv
import io
import json

import psycopg
import pytest
from support.api import Org, ok
from support.database import database_of


def test_it_tells_the_whole_story_after_the_thread_is_gone(desk):
    paused = desk.pause({})
    desk.outsider.decide(paused.id)
    ok(desk.approver.decide(paused.id, "edit", args={"message": "order 8"}, message="Typo."))
    paused.outcome()
    threads = desk.requester.sdk.threads
    threads.copy(paused.thread)
    threads.update_state(paused.thread, {"messages": ["my private note"]}, as_node="send")
    oldest = threads.get_history(paused.thread)[-1]
    paused.run(desk.requester, checkpoint_id=oldest["checkpoint_id"])
    threads.delete(paused.thread)
    ok(desk.admin.delete("/api/agents/refunds"))
    ok(desk.admin.delete("/api/connections/billing"))
    trail = desk.trail()
    assert [(entry["actor"], entry["action"]) for entry in trail] == [
        ("root", "connection.saved"),
        ("root", "agent.saved"),
        ("requester", "approval.requested"),
        ("outsider", "approval.refused"),
        ("approver", "approval.decided"),
        ("requester", "approval.used"),
        ("requester", "thread.copied"),
        ("requester", "thread.edited"),
        ("requester", "thread.forked"),
        ("requester", "approval.requested"),
        ("requester", "approval.withdrawn"),
        ("requester", "thread.deleted"),
        ("root", "agent.deleted"),
        ("root", "connection.deleted"),
    ]
    asked, _, decided, used = (entry["detail"] for entry in desk.trail(subject=paused.id))
    assert (asked["thread_id"], asked["action"]["args"]) == (paused.thread, {"message": "order 7"})
    assert (decided["message"], decided["status"]) == ("Typo.", "approved")
    assert used["action"]["args"] == {"message": "order 8"}
    assert "private" not in repr(trail)


def test_filters_combine_and_page(desk):
    builder = desk.org.user("builder", "builder")
    for user, slug in [(desk.admin, "a"), (builder, "b"), (desk.admin, "c"), (builder, "d")]:
        user.save(slug, type="context")
    times = {entry["subject"]: entry["at"] for entry in desk.trail()}

    def subjects(**wanted):
        return "".join(entry["subject"] for entry in desk.trail(action="agent.", **wanted))

    assert subjects(actor="builder") == "bd"
    assert subjects(subject="c") == "c"
    assert subjects(since=times["b"], until=times["d"]) == "bc"
    assert subjects(since=times["b"], actor="root") == "c"
    assert (subjects(since="2020-01-01"), subjects(until="2020-01-01")) == ("abcd", "")
    first = ok(desk.admin.get("/api/audit?limit=2"))
    second = ok(desk.admin.get("/api/audit", params={"limit": 2, "after": first["next"]}))
    assert [entry["subject"] for entry in first["items"] + second["items"]] == list("dcba")
    refusal = desk.admin.get("/api/audit?since=yesterday")
    assert (refusal.status_code, refusal.json()["errors"][0]["field"]) == (422, "since")


def test_it_is_for_the_admins_of_its_organisation(desk, server):
    assert desk.approver.get("/api/audit").status_code == 403
    assert desk.approver.get("/api/audit/export").status_code == 403
    stranger = Org(server).admin
    assert ok(stranger.get("/api/audit"))["items"] == []
    assert stranger.get("/api/audit/export").text == ""


def test_an_export_holds_every_entry_that_matches_oldest_first(org, server):
    with database_of(server) as conn:
        conn.execute(
            """INSERT INTO audit (org, actor, action, subject, detail)
            SELECT %s, (n %% 2)::text, 'agent.saved', n, '{}' FROM generate_series(1, 2400) n""",
            [org.name],
        )
    lines = org.admin.get("/api/audit/export?actor=0").text.splitlines()
    rows = csv.DictReader(io.StringIO(org.admin.get("/api/audit/export?actor=0&format=csv").text))
    expected = [str(n) for n in range(2, 2401, 2)]
    assert [json.loads(line)["subject"] for line in lines] == expected
    assert [row["subject"] for row in rows] == expected
    assert org.admin.get("/api/audit/export?format=xml").status_code == 422


def test_no_cell_of_the_csv_is_a_formula(org):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", 'a";=1', "a\n=1", "plain"]
    for number, name in enumerate(names):
        org.user(name, "builder").save(f"agent{number}", type="context")
    text = org.admin.get("/api/audit/export?format=csv").text
    assert [row["actor"].replace("'", "") for row in csv.DictReader(io.StringIO(text))] == names
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize(
    "statement", ["UPDATE audit SET actor = 'other'", "DELETE FROM audit", "TRUNCATE audit"]
)
def test_the_database_refuses_to_change_it(server, statement):
    with database_of(server) as conn, pytest.raises(psycopg.Error, match="append-only"):
        conn.execute(statement)
