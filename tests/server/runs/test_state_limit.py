"""A thread whose state is past the limit takes no new input, and is neither lost nor stuck."""

import pytest
from langgraph_sdk.errors import ConflictError
from support.api import Org
from support.project import CONFIG

from interlock.server.testing import Server

LONG = "x" * 60_000
REFUSAL = r"past the limit of 0\.1 MB.*Start another thread"


@pytest.fixture(scope="module")
def admin(tmp_path_factory, model_env):
    env = model_env | {"INTERLOCK_STATE_MB": "0.1"}
    with Server(tmp_path_factory.mktemp("narrow"), ["--config", str(CONFIG)], env) as server:
        yield Org(server).admin


def said(text, message_id=None):
    return {"messages": [{"role": "user", "content": text, "id": message_id}]}


def removal(message_id):
    return {"messages": [{"role": "remove", "content": "", "id": message_id}]}


def full_thread(sdk):
    """Return a thread past the limit, and a checkpoint from before that."""
    thread = sdk.threads.create()["thread_id"]
    sdk.runs.wait(thread, "echo", input=said("Hello", "first"))
    early = sdk.threads.get_state(thread)["checkpoint"]
    for name in ("long", "longer"):
        sdk.threads.update_state(thread, said(LONG, name))
    return thread, early


def test_what_adds_to_a_full_thread_is_refused_and_changes_nothing(admin):
    sdk = admin.sdk
    thread, _ = full_thread(sdk)
    before = sdk.threads.get_state(thread), sdk.threads.get(thread)["status"]
    swap = {"messages": removal("first")["messages"] + said(LONG)["messages"]}
    for request in ({"input": said("More")}, {"input": swap}, {"command": {"update": said("Hi")}}):
        with pytest.raises(Exception, match=f"StateTooLargeError.*{REFUSAL}"):
            sdk.runs.wait(thread, "echo", **request)
    with pytest.raises(ConflictError, match=REFUSAL):
        sdk.threads.update_state(thread, said("More"))
    assert (sdk.threads.get_state(thread), sdk.threads.get(thread)["status"]) == before
    sdk.threads.delete(thread)


@pytest.mark.parametrize("way_out", ["update", "input", "fork"])
def test_a_full_thread_goes_on_once_it_is_trimmed_or_forked(admin, way_out):
    sdk = admin.sdk
    thread, early = full_thread(sdk)
    if way_out == "update":
        sdk.threads.update_state(thread, removal("first"))  # which is not enough yet
        sdk.threads.update_state(thread, removal("long"))
    elif way_out == "input":
        anew = removal("longer")["messages"] + said("Anew")["messages"]
        sdk.runs.wait(thread, "echo", input={"messages": anew})
    else:
        sdk.runs.wait(thread, "echo", input=said("Otherwise"), checkpoint=early)
    assert sdk.runs.wait(thread, "echo", input=said("More"))["messages"][-2]["content"] == "More"


def test_a_full_thread_keeps_its_pause_and_can_be_resumed(admin):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    assert "__interrupt__" in sdk.runs.wait(thread, "reviser", input=said(f"ask 0 {LONG * 2}"))
    with pytest.raises(ConflictError, match=REFUSAL):
        sdk.runs.create(thread, "reviser", input=said("keep 0"))
    resumed = sdk.runs.wait(thread, "reviser", command={"resume": "Yes"})
    assert resumed["messages"][1]["content"] == "Yes"


def test_a_stored_agents_conversation_has_the_limit_too(admin, model):
    model.otherwise("Noted.")
    admin.save("pal", type="context")
    conversation = admin.say("pal", LONG * 2)["conversation_id"]
    task = admin.say("pal", "More", conversation_id=conversation)
    assert task["status"] == "failed"
    assert "past the limit" in task["error"]
