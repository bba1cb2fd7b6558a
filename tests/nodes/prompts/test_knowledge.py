"""Knowledge, on a server without embeddings."""

import uuid

import pytest
from support.handbook import HANDBOOK
from support.prompts import briefing


def test_knowledge_goes_whole_into_a_prompt_that_has_room_for_it(admin, model):
    short = HANDBOOK[:20_000].strip()
    admin.save("short", type="context", instructions="Help.", knowledge=short)
    admin.save("roomy", type="context", knowledge=HANDBOOK, model={"context_tokens": 100_000})
    assert briefing(admin, model, "short", "Hi") == f"Help.\n\n{short}"
    assert briefing(admin, model, "roomy", "Hi") == HANDBOOK.strip()


@pytest.mark.parametrize("kind", ["context", "orchestrator"])
def test_long_knowledge_gives_the_passages_that_bear_under_their_headings(admin, model, kind):
    admin.save("desk", type=kind, instructions="Help.", knowledge=HANDBOOK)
    thread = str(uuid.uuid4())
    prompt = briefing(admin, model, "desk", "Can I travel by train?", conversation_id=thread)
    assert prompt.startswith("Help.")
    assert "# Handbook > Travel > Trains\n```sh\n# not a heading" in prompt
    assert "Fridays" not in prompt
    assert "first class" in briefing(admin, model, "desk", "And abroad?", conversation_id=thread)


def test_a_small_window_gets_fewer_passages_and_the_best_of_them(admin, model):
    admin.save("desk", type="context", knowledge=HANDBOOK, model={"context_tokens": 1500})
    prompt = briefing(admin, model, "desk", "Where is form 321 filed?")
    assert "cabinet 2247" in prompt
    assert len(prompt) < 2200


def test_text_without_breaks_or_matches_is_still_cut_to_fit(admin, model):
    admin.save("desk", type="context", knowledge="字" * 100_000)
    assert 4000 < len(briefing(admin, model, "desk", "?")) < 8200
