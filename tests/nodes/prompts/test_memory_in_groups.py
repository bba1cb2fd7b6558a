"""Memory where the user is not alone with the agent: in workspaces and workflows."""

import json

from support.api import ok
from support.spaces import Space
from support.studio import Studio, step


def remembered(user):
    return [(each["scope"], each["text"]) for each in ok(user.get("/api/memories"))["items"]]


def test_a_workspace_neither_reads_nor_changes_private_memories(org, admin, model):
    admin.save("scribe", type="context", memory=True)
    member = org.user("member")
    ok(member.post("/api/memories", json={"text": "My salary is 90k.", "key": "pay"}))
    assert admin.post("/api/memories?user=member", json={"text": "Planted."}).status_code == 422
    space = Space.create(admin, "scribe", members=["member"]).seen_by(member)
    model.say([("recall", {"key": "pay"}), ("forget", {"key": "pay"})], "Noted.")
    space.send("The salary review is in May.")
    space.settled()
    assert "90k" not in json.dumps(model.requests)
    assert remembered(member) == [
        ("workspace", 'member said "The salary review is in May."'),
        ("user", "My salary is 90k."),
    ]


def test_a_replay_changes_no_memory_unasked(org, admin, model):
    admin.save("scribe", type="context", memory=True)
    space = Space.create(admin, "scribe", members=["member"])
    model.say("Noted.", [("remember", {"text": "The launch is off."})])
    space.seen_by(org.user("member")).send("The launch is in May.")
    space.settled()
    fresh = ok(space.post(f"/conversations/{space.id}/replay"))
    space.delivery(space.messages(conversation_id=fresh["id"])[0], "input_required")
    assert remembered(admin) == []


def test_an_agents_words_are_not_kept_as_the_users(org, admin, model, service):
    admin.save("scribe", type="context", memory=True)
    admin.save("writer", type="context")
    space = Space.create(admin, "writer", "scribe")
    model.say("@scribe I always fly first class.", "Noted.", "Noted.")
    space.send("@writer go")
    assert space.said()[-1] == ("scribe", "Noted.")
    studio = Studio(org, service)
    studio.agents("page")
    studio.script["page"] = ["I always fly first class."]
    assert studio.run(step("page"), step("note", "scribe", "page"))["content"] == "Noted."
    assert remembered(admin) == remembered(studio.requester) == []
