"""Memory where the user is not alone with the agent: in teams, workspaces and workflows."""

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


def test_a_leaders_memory_keeps_and_recalls_on_delegated_turns(shop, model):
    shop.admin.save("front", type="orchestrator", memory=True)
    shop.admin.save("billing", type="orchestrator", reports_to="front")
    shop.admin.save("pal", type="context", reports_to="front")
    shop.admin.save("twin", type="context", reports_to="front", memory=True)
    shop.refunds(reports_to="billing")
    model.otherwise("Noted.")
    user = shop.requester
    user.say("front", "My usual order is A-48213.", metadata={"current_sub_agent": "pal"})
    assert remembered(user) == [("user", 'The user said "My usual order is A-48213."')]
    for member in ("pal", "twin", "billing"):
        user.say("front", "What is my usual order?", metadata={"current_sub_agent": member})
        assert json.dumps(model.requests[-1]).count("A-48213") == 1, member
    user.say("pal", "What is my usual order?")
    assert "A-48213" not in json.dumps(model.requests[-1])
