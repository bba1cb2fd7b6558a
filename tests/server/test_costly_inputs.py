"""Small inputs that once took minutes or gigabytes, on a server that is capped in both."""

import gzip
import json
import uuid
import zlib

import pytest
from support.api import Org, ok
from support.mcp_service import STREAM, serve
from support.spaces import socket_of
from support.stored import rewrite_stored
from support.studio import step
from websockets import ConnectionClosed

WORDS = r"^(\w+\s?)*$"
NAME = "Northwind International Trading Company Ltd"
DOUBLED = "message" + "|[@,@]" * 30
TOO_MUCH = "takes more than 100,000 steps"
MANY_KEYS = dict.fromkeys(map(str, range(10_001)), 1)
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def org(capped):
    return Org(capped)


def with_pattern(pattern):
    return {"type": "object", "properties": {"name": {"type": "string", "pattern": pattern}}}


def taking(schema):
    return [{"name": "customer", "type": "data", "data_schema": schema}]


def test_a_pattern_that_would_backtrack_is_answered(studio):
    ok(studio.put(step("a"), inputs=taking(with_pattern(WORDS))))
    refusal = studio.build(inputs={"customer": {"name": f"{NAME}."}})
    assert (refusal.status_code, "does not match" in refusal.text) == (422, True)
    assert ok(studio.build(inputs={"customer": {"name": NAME}}))["status"] == "completed"


def test_a_pattern_in_the_syntax_of_json_schema_holds(studio):
    ok(studio.put(step("a"), inputs=taking(with_pattern(r"^(?!-)(?<name>\p{L}+)[\w-.]*$"))))
    assert "does not match" in studio.build(inputs={"customer": {"name": "1a"}}).text
    assert ok(studio.build(inputs={"customer": {"name": "Zoë-1"}}))["status"] == "completed"


def test_a_models_arguments_meet_such_a_pattern_too(desk, model):
    desk.agent(None, http={"parameters": with_pattern(WORDS)})
    model.say([("refunds", {"name": f"{NAME}."})], [("refunds", {"name": NAME})])
    assert desk.requester.say("refunds", "Refund Northwind")["status"] == "completed"
    assert "does not match" in model.requests[-1]["messages"][-1]["content"]


def test_a_look_around_is_refused_at_saving_and_one_that_was_stored_lets_nothing_through(
    desk, model, capped
):
    http = {"connection": "billing", "parameters": with_pattern("(?<!x)root")}
    refusal = desk.admin.put("/api/agents/refunds", json={"type": "api", "http": http})
    assert "http.parameters: the pattern '(?<!x)root' has a look-around" in refusal.text
    desk.agent(None, http={"parameters": with_pattern("placeholder")})
    rewrite_stored(capped, "agent_versions", desk.admin.org, "placeholder", "(?<!x)root")
    assert ok(desk.admin.get("/api/agents/refunds"))["http"]["parameters"] == http["parameters"]
    model.otherwise([("refunds", {"name": "root"})])
    task = desk.admin.say("refunds", "Refund root")
    assert (task["status"], desk.service.calls) == ("failed", [])
    assert "has a look-around" in task["error"]


def test_an_mcp_tools_look_around_is_left_to_its_server_and_its_other_patterns_hold(
    admin, service, model
):
    schema = with_pattern(WORDS)
    schema["properties"]["email"] = {"type": "string", "pattern": r"^\S+(?<!\.)@\S+$"}
    calls = serve(service, lambda call: result_of(call, b"Paid"), schema)
    payer(admin, service)
    model.say([("pay", {"name": f"{NAME}."})], [("pay", {"name": NAME, "email": "a@b"})], "Done")
    assert admin.say("payer", "Pay")["status"] == "completed"
    assert [call.json["params"]["arguments"]["name"] for call in calls] == [NAME]


def test_a_users_plan_that_doubles_a_value_thirty_times_fails(studio, model, capped):
    studio.admin.save("boss", type="orchestrator", strategy="project")
    user = studio.requester
    model.say({"steps": [step("a")]})
    where = {"conversation_id": user.say("boss", "Go", mode="plan")["conversation_id"]}
    content = {"steps": [step("a", input=f"{{{{ {DOUBLED} }}}}")]}
    edit = {"mode": "plan", "action": "edit", "payload": {"content": content}}
    ok(user.post(user.tasks("boss"), json=where | edit))
    task = ok(user.post(user.tasks("boss"), json=where | {"mode": "build"}))
    assert (task["status"], TOO_MUCH in task["steps"][0]["error"]) == ("failed", True)
    assert capped.grown_megabytes < 200


def test_a_condition_that_would_take_seconds_fails_its_step(studio):
    task = studio.run(step("a", when=f"length({DOUBLED} | {'[]' * 30}) > `0`"))
    assert (task["status"], TOO_MUCH in task["steps"][0]["error"]) == ("failed", True)
    assert studio.service.calls == []


def test_a_response_that_doubles_a_value_fails_a_read(desk):
    desk.agent(None, http={"method": "GET", "response": "result" + "|[@,@]" * 40})
    task = desk.admin.say("refunds", "Look")
    assert (task["status"], "too large to read" in task["error"]) == ("failed", True)


def test_a_response_picks_from_a_reply_of_millions_of_values_outside_the_server(desk, capped):
    http = {"method": "GET", "max_response_bytes": 20_000_000}
    body = '{"total": "Сорок", "rows": [' + "{}," * 3_000_000 + "{}]}"
    desk.service.handler = lambda call: (200, body.encode())
    desk.agent(None, http=http | {"response": "total"})
    assert desk.admin.say("refunds", "Look")["content"] == "Сорок"
    assert capped.grown_megabytes < 150
    desk.service.handler = lambda call: (200, {"rows": "x" * 1_100_000})
    desk.agent(None, http=http | {"response": "rows" + "|[@,@]" * 40})
    assert "too large to read" in desk.admin.say("refunds", "Look")["error"]


def test_no_more_of_a_reply_is_kept_than_a_request_could_hold(desk):
    desk.service.handler = lambda call: (200, b'{"text": "%s"}' % (b"x" * 10_000_001))
    http = {"method": "GET", "max_response_bytes": 20_000_000}
    for picks, advice in [
        ({"response": None}, "with http.response"),
        ({"response": "text"}, "10,000,000 bytes"),
    ]:
        desk.agent(None, http=http | picks)
        task = desk.admin.say("refunds", "Look")
        assert (task["status"], advice in task["error"]) == ("failed", True)


def test_patches_do_not_grow_metadata_past_what_one_request_could_send(admin):
    admin.save("talker", type="context")
    full = {"metadata": dict.fromkeys(map(str, range(9990)), 1)}
    thread = ok(admin.post("/threads", json=full))
    assistant = ok(admin.post("/assistants", json=full | {"graph_id": "talker"}))
    timing = {"assistant_id": "talker", "schedule": "0 0 1 1 *"}
    cron = ok(admin.post("/runs/crons", json=full | timing))
    for path in [
        f"/threads/{thread['thread_id']}",
        f"/assistants/{assistant['assistant_id']}",
        f"/runs/crons/{cron['cron_id']}",
    ]:
        refusal = admin.patch(path, json={"metadata": dict.fromkeys("abcdefghijk", 1)})
        assert (refusal.status_code, "more than 10,000 keys" in refusal.text) == (422, True)
        metadata = ok(admin.patch(path, json={"metadata": {"0": 2}}))["metadata"]
        assert (metadata["0"], "a" in metadata) == (2, False)


def test_a_frame_is_held_to_the_limits_of_a_body(admin):
    with socket_of(admin) as socket:
        socket.connection.send('{"type": "ping", "a": [' + "0," * 250_000 + "0]}")
        assert "250,000 values" in socket.next("error")["detail"]
        with pytest.raises(ConnectionClosed):
            socket.connection.send("x" * 10_000_001)
            socket.connection.recv(30)


def test_a_long_key_over_a_long_list_is_searched_for(admin):
    metadata = {"k" * 500_000: [0] * 240_000}  # its paths would be 120 GB together
    assert ok(admin.post("/threads/search", json={"metadata": metadata})) == []


@pytest.mark.parametrize("path", ["/threads/search", "/mcp", "/a2a/{org}/echo"])
def test_a_body_of_millions_of_values_is_refused_unparsed(admin, capped, path):
    body = '{"metadata": {"a": [' + "{}," * 3_000_000 + "{}]}}"
    refusal = admin.post(path.format(org=admin.org), content=body)
    assert (refusal.status_code, ",000 values" in refusal.text) == (422, True)
    assert capped.grown_megabytes < 150


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/threads/search", {"ids": ["x"] * 5000}, "5,000 faults"),
        ("/store/items/search", {"filter": {"a": dict.fromkeys(map(str, range(101)), 1)}}, "100"),
        ("/runs/crons", {"assistant_id": "echo", "schedule": "1," * 300 + "1 * * * *"}, "500"),
        ("/runs/batch", [{"A" * 1_000_000: 1}], "assistant_id"),
        ("/threads", {"metadata": MANY_KEYS}, "metadata: has more than 10,000 keys"),
        ("/runs/wait", {"assistant_id": "echo", "context": MANY_KEYS}, "10,000 keys"),
        ("/runs/wait", MANY_KEYS, "10,000 fields"),
        ("/runs/wait", {"input": dict.fromkeys(range(50_001), 1)}, "50,000 different keys"),
    ],
    ids=[
        "faults",
        "a filter",
        "a schedule",
        "a name",
        "metadata",
        "a context",
        "fields",
        "different keys",
    ],
)
def test_a_request_whose_parts_each_cost_much_gets_a_short_refusal(admin, path, body, cause):
    refusal = admin.post(path, json=body)
    assert (refusal.status_code, cause in refusal.text, len(refusal.text) < 500) == (
        422,
        True,
        True,
    )


@pytest.mark.parametrize(("count", "is_read"), [(200_000, True), (250_000, False)])
def test_an_external_agents_reply_of_too_many_values_is_not_read(admin, service, count, is_read):
    task = {"task_id": uuid.uuid4().hex, "status": "completed", "content": "Hello"}
    task |= {"approvals": [], "data": [0] * count}
    done = f"event: done\ndata: {json.dumps(task)}\n\n".encode()
    service.handler = lambda call: (200, task) if call.method == "POST" else (200, done, STREAM)
    admin.connect("far", service.url)
    admin.save("remote", type="external", remote={"connection": "far", "protocol": "tasks"})
    assert (admin.say("remote", "Hi")["content"] == "Hello") == is_read


def result_of(call, text):
    envelope = {"jsonrpc": "2.0", "id": call.json["id"], "result": {"content": "here"}}
    content = b'[{"type": "text", "text": "' + text + b'"}]'
    return 200, json.dumps(envelope).encode().replace(b'"here"', content)


def payer(admin, service):
    admin.connect("till", service.url, kind="mcp")
    source = {"connection": "till", "tools": ["pay"], "read_only": ["pay"]}
    admin.save("payer", type="tool", mcp=[source])


def packed_with_200_megabytes(body):
    """Return the body gzipped, with that much text in place of the word FILL."""
    before, after = body.split(b"FILL")
    megabyte = zlib.compress(b"x" * 2**20, wbits=31)
    return gzip.compress(before) + megabyte * 200 + gzip.compress(after)


@pytest.mark.parametrize("as_event", [False, True], ids=["whole", "streamed"])
def test_a_gzipped_mcp_result_of_200_megabytes_is_refused(admin, service, model, capped, as_event):
    def answer(call):
        _, body = result_of(call, b"FILL")
        body = b"data: " + body + b"\n\n" if as_event else body
        return 200, packed_with_200_megabytes(body), GZIP | (STREAM if as_event else {})

    serve(service, answer)
    payer(admin, service)
    model.say([("pay", {})], "It failed")
    admin.say("payer", "Pay")
    told = model.requests[-1]["messages"][-1]["content"]
    assert ("broke off" in told, "xxx" in told) == (True, False)
    assert capped.grown_megabytes < 150


def test_a_reply_with_hundreds_of_calls_runs_none(desk, model):
    desk.agent(None, http={"parameters": with_pattern(WORDS)})
    model.otherwise([("refunds", {"name": NAME})] * 501)
    task = desk.admin.say("refunds", "Refund them all")
    assert (task["status"], "more than 500 tool calls" in task["error"]) == ("failed", True)
    assert desk.service.calls == []


def test_a_models_gzipped_reply_of_200_megabytes_is_refused(admin, service, capped):
    event = b'data: {"choices": [{"index": 0, "delta": {"content": "FILL"}}]}\n\n'
    service.handler = lambda call: (200, packed_with_200_megabytes(event), GZIP | STREAM)
    admin.connect("own", f"{service.url}/v1", kind="model")
    admin.save("talker", type="context", model="own:big")
    task = admin.say("talker", "Hello")
    assert (task["status"], "larger than 20,000,000 bytes" in task["error"]) == ("failed", True)
    assert capped.grown_megabytes < 150


def test_one_chunk_of_a_model_is_cut_to_a_whole_replys_length_and_has_few_values(admin, service):
    def answer_with(delta):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
        service.handler = lambda call: (200, f"data: {json.dumps(chunk)}\n\n".encode(), STREAM)
        return admin.say("talker", "Hello")

    admin.connect("own", f"{service.url}/v1", kind="model")
    admin.save("talker", type="context", model="own:big")
    task = answer_with({"content": "x" * 600_000})
    assert (len(task["content"]), task["incomplete"]) == (512_000, "length")
    assert "100,000 values" in answer_with({"content": "Hi", "more": [0] * 100_000})["error"]
