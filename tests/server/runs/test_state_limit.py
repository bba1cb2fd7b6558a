"""A thread's state stays within its limit, and a full thread is neither lost nor stuck."""

import json

import pytest
from langgraph_sdk.errors import ConflictError, UnprocessableEntityError
from support.api import Org

from interlock.server.testing import Server

LONG = "x" * 900_000
REFUSAL = r"takes input up to 1\.5 MB.*start another thread"
UNSAVED = "past the limit of 2 MB, so it was not saved"
GRAPHS = """
import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, create_react_agent
from langgraph.types import Send, interrupt


class Order(TypedDict, total=False):
    copies: int
    asks: bool
    sends: int


def hoarder(channel, **options):
    State = TypedDict("State", {**Order.__annotations__, "kept": channel})

    def keep(state: State):
        return {"kept": ["x" * 900_000] * state.get("copies", 0)}

    def ask(state: Order):
        if state.get("asks"):
            interrupt("Go on?")

    graph = StateGraph(State, input_schema=Order, output_schema=Order).add_sequence([keep, ask])
    graph.set_conditional_entry_point(lambda state: [Send("keep", state)] * state.get("sends", 1))
    return graph.compile(**options)


def joined(saved, writes):
    return sum(writes, saved)


def around(subgraph):
    return StateGraph(Order).add_node("inner", subgraph).set_entry_point("inner").compile()


class Caller(BaseChatModel):
    _llm_type = "caller"

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, *others, **options):
        count = int(messages[-1].content) if messages[-1].content.isdigit() else 0
        calls = [{"name": "look", "args": {"n": n}, "id": str(n)} for n in range(count)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def look(n: int, state: Annotated[dict, InjectedState]):
    "Measure the first message."
    return f"{interrupt('May I?') if n == 1 else n}: {len(state['messages'][0].content)}"


react = create_react_agent(Caller(), [look])
hidden = hoarder(Annotated[list, operator.add])
delta = hoarder(Annotated[list, DeltaChannel(joined)])
nested = around(hoarder(Annotated[list, operator.add], checkpointer=True))
chat = StateGraph(MessagesState).add_node("say", lambda _: {"messages": [("ai", "Yes?")]})
chat.set_entry_point("say")
History = TypedDict("History", {"history": MessagesState.__annotations__["messages"]})
renamed = StateGraph(History).add_node("rest", lambda _: {}).set_entry_point("rest")
text = StateGraph(TypedDict("Text", {"text": str, "turn": int})).add_node("rest", lambda _: {})
text.set_entry_point("rest")
"""
every_hoarder = pytest.mark.parametrize("graph", ["hidden", "delta", "nested"])


@pytest.fixture(scope="module")
def admin(tmp_path_factory, model_env):
    folder = tmp_path_factory.mktemp("narrow")
    (folder / "hoarders.py").write_text(GRAPHS)
    names = ("hidden", "delta", "nested", "chat", "renamed", "text", "react")
    config = {"dependencies": ["."], "graphs": {name: f"./hoarders.py:{name}" for name in names}}
    (folder / "langgraph.json").write_text(json.dumps(config))
    env = model_env | {"INTERLOCK_STATE_MB": "2"}
    with Server(folder, ["--config", str(folder / "langgraph.json")], env) as server:
        yield Org(server).admin


def said(text, message_id=None):
    return {"messages": [{"role": "user", "content": text, "id": message_id}]}


def removal(message_id):
    return {"messages": [{"role": "remove", "content": "", "id": message_id}]}


def full_thread(sdk):
    """Return a thread with no room for input, and a checkpoint from before that."""
    thread = sdk.threads.create()["thread_id"]
    sdk.runs.wait(thread, "chat", input=said("Hello", "first"))
    early = sdk.threads.get_state(thread)["checkpoint"]
    for name in ("long", "longer"):
        sdk.threads.update_state(thread, said(LONG, name))
    return thread, early


def test_what_adds_to_a_full_thread_is_refused_and_changes_nothing(admin):
    sdk = admin.sdk
    thread, _ = full_thread(sdk)
    before = sdk.threads.get_state(thread), sdk.threads.get(thread)
    at_latest = {"input": said("More"), "checkpoint": before[0]["checkpoint"]}
    for request in ({"input": said("More")}, {"command": {"update": said("Hi")}}, at_latest):
        with pytest.raises(ConflictError, match=REFUSAL):
            sdk.runs.create(thread, "chat", **request)
    with pytest.raises(ConflictError, match=UNSAVED):
        sdk.threads.update_state(thread, said(LONG))
    assert (sdk.threads.get_state(thread), sdk.threads.get(thread)) == before
    with pytest.raises(ConflictError, match=REFUSAL):
        sdk.runs.create(sdk.threads.copy(thread)["thread_id"], "chat", input=said("More"))


@pytest.mark.parametrize("way_out", ["update", "fork"])
def test_a_full_thread_goes_on_once_it_is_trimmed_or_forked(admin, way_out):
    sdk = admin.sdk
    thread, early = full_thread(sdk)
    if way_out == "update":
        sdk.threads.update_state(thread, removal("long"))
    else:
        sdk.runs.wait(thread, "chat", input=said("Otherwise"), checkpoint=early)
    assert sdk.runs.wait(thread, "chat", input=said("More"))["messages"][-2]["content"] == "More"


@every_hoarder
def test_a_refused_message_leaves_the_request_waiting_though_the_state_is_hidden(admin, graph):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    assert "__interrupt__" in sdk.runs.wait(thread, graph, input={"copies": 2, "asks": True})
    waiting = admin.inbox()
    with pytest.raises(ConflictError, match=REFUSAL):
        sdk.runs.create(thread, graph, input={"copies": 0})
    assert admin.inbox() == waiting
    assert "__interrupt__" not in sdk.runs.wait(thread, graph, command={"resume": "Yes"})
    with pytest.raises(ConflictError, match=REFUSAL):  # though that run left the large value alone
        sdk.runs.create(thread, graph, input={"copies": 0})


def test_a_message_that_was_queued_before_the_thread_filled_up_leaves_it_waiting_too(admin):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    bodies = [{"copies": 2, "asks": True}, {"copies": 0}]
    batch = [{"assistant_id": "hidden", "thread_id": thread, "input": body} for body in bodies]
    _, second = sdk.runs.create_batch(batch)
    assert "takes input up to" in sdk.runs.join(thread, second["run_id"])["__error__"]["message"]
    assert sdk.threads.get(thread)["interrupts"]
    assert "__interrupt__" not in sdk.runs.wait(thread, "hidden", command={"resume": "Yes"})


@every_hoarder
@pytest.mark.parametrize("order", [{"copies": 2}, {"copies": 1, "sends": 3}])
def test_a_step_that_would_pass_the_limit_fails_and_the_thread_goes_on(admin, graph, order):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    sdk.runs.wait(thread, graph, input={"copies": 1})
    with pytest.raises(Exception, match=f"StateTooLargeError.*{UNSAVED}"):
        sdk.runs.wait(thread, graph, input=order)
    assert len(json.dumps(sdk.threads.get_state(thread, subgraphs=True))) < 1.1 * len(LONG)
    assert sdk.runs.wait(thread, graph, input={"copies": 0, "sends": 1})["copies"] == 0


@pytest.mark.parametrize("caller", ["model", "edit"])
def test_parallel_tool_calls_share_a_large_state_across_a_pause(admin, caller):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    sdk.runs.wait(thread, "react", input=said(LONG))
    if caller == "edit":
        calls = [{"name": "look", "args": {"n": n}, "id": str(n)} for n in range(10)]
        message = {"role": "ai", "content": "", "tool_calls": calls}
        sdk.threads.update_state(thread, {"messages": [message]}, as_node="agent")
    sdk.runs.wait(thread, "react", input=said("10") if caller == "model" else None)
    assert len(sdk.threads.get_history(thread, limit=2)[0]["tasks"]) == 10
    messages = sdk.runs.wait(thread, "react", command={"resume": "Yes"})["messages"]
    results = [message["content"] for message in messages if message["type"] == "tool"]
    assert results == [f"{n}: {len(LONG)}" for n in (0, "Yes", *range(2, 10))]


@pytest.mark.parametrize(("calls", "is_whole"), [(2, True), (55, False)])
def test_an_edges_event_is_whole_or_says_what_it_leaves_out(admin, calls, is_whole):
    messages = [("user", LONG[:200_000]), ("user", str(calls))]
    parts = admin.sdk.runs.stream(None, "react", input={"messages": messages}, stream_mode="events")
    events = [json.dumps(part.data) for part in parts]
    of_edge = [event for event in events if "Send(node='tools'" in event]
    assert {("[left out" not in event, len(event) > 400_000) for event in of_edge} == {
        (is_whole, is_whole)
    }
    assert max(map(len, events)) < 5 * 200_000


def test_too_many_tool_calls_for_a_large_state_are_refused_and_fewer_then_run(admin):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    sdk.runs.wait(thread, "react", input=said(LONG))
    with pytest.raises(Exception, match=r"StateTooLargeError.*32 MB with a shared state.*fewer"):
        sdk.runs.wait(thread, "react", input=said("40"))
    assert sdk.threads.get_state(thread)["values"]["messages"][-1]["content"] == "40"
    assert sdk.runs.wait(thread, "react", input=said("1"))["messages"][-2]["type"] == "tool"


def test_many_small_values_count_for_more_than_their_bytes(admin):
    with pytest.raises(ConflictError, match=REFUSAL):
        admin.sdk.runs.create(None, "text", input={"text": [[]] * 90_000})


def test_too_many_messages_at_once_are_refused_whatever_their_channel(admin):
    with pytest.raises(UnprocessableEntityError, match="more than 2,000"):
        admin.sdk.runs.create(None, "chat", input={"messages": ["Hi"] * 2001})
    with pytest.raises(Exception, match="more than 2,000"):
        admin.sdk.runs.wait(None, "renamed", input={"history": ["Hi"] * 2001})


def test_what_langgraph_takes_without_a_pause_has_a_limit(admin):
    half = {"messages": ["Hi"] * 1001}
    names = list(map(str, range(101)))
    for fields in (
        {"command": {"goto": ["say"] * 101}},
        {"command": {"update": dict.fromkeys(names)}},
        {"command": {"update": [*half.items()] * 2}},
        {"config": {"tags": names}},
    ):
        assert admin.post("/runs", json={"assistant_id": "chat", **fields}).status_code == 422
    step = {"updates": [{"values": half, "as_node": "say"}] * 2}
    with pytest.raises(UnprocessableEntityError, match="more than 2,000"):
        admin.sdk.threads.create(graph_id="chat", supersteps=[step])


def test_a_large_state_is_read_whole_by_every_route(admin):
    sdk = admin.sdk
    thread = sdk.threads.create()["thread_id"]
    text = '"é\n' + "x" * 600_000
    streamed = list(sdk.runs.stream(thread, "text", input={"text": text}))
    assert streamed[-1].data == {"text": text}
    assert list(sdk.runs.join_stream(thread, streamed[0].data["run_id"])) == streamed
    events = sdk.runs.stream(None, "text", input={"text": text}, stream_mode="events")
    logged = list(events)
    assert logged[-1].data["data"]["output"] == {"text": text}
    assert admin.events("GET", f"/runs/{logged[0].data['run_id']}/stream")[-1][1] == logged[-1].data
    for turn in range(4):
        assert sdk.runs.wait(thread, "text", input={"turn": turn}) == {"text": text, "turn": turn}
    history = sdk.threads.get_history(thread, limit=14)
    assert [state["metadata"]["step"] for state in history] == list(range(13, -1, -1))
    assert {state["values"]["text"] for state in history} == {text}
    ids = [thread, sdk.threads.copy(thread)["thread_id"]]
    found = sdk.threads.search(ids=ids, extract={"text": "values.text"})
    assert [(each["values"]["text"], each["extracted"]["text"]) for each in found] == [
        (text, text)
    ] * 2


def test_a_stored_agents_conversation_has_the_limit_too(admin, model):
    model.otherwise("Noted.")
    admin.save("pal", type="context")
    conversation = admin.say("pal", LONG)["conversation_id"]
    refusal = admin.post(
        admin.tasks("pal"), json={"message": LONG, "conversation_id": conversation}
    )
    assert (refusal.status_code, "takes input up to" in refusal.text) == (409, True)
