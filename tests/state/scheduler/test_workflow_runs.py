"""Running a workflow: order, data flow, failures, budgets and cancelling."""

import random

from support.api import Org, data_of, ok, spoken
from support.studio import human, statuses, step
from support.waiting import eventually


def test_steps_run_in_order_as_the_user_and_pass_their_outputs_on(studio):
    last = step("c", "c", "b", input="{{ steps.a.output }}+{{ steps.b.output }}")
    task = studio.run(step("a"), step("b", "b", "a"), last)
    assert (task["status"], task["content"]) == ("completed", "c(a(go)+b(a(go)))")
    assert (task["artifact"]["kind"], task["artifact"]["content"]) == (
        "deliverable",
        task["content"],
    )
    assert [each["output"] for each in task["steps"]][:2] == ["a(go)", "b(a(go))"]
    assert {call.json["user"] for call in studio.service.calls} == {"requester"}


def test_an_api_agent_reads_the_inputs_and_the_steps_upstream_and_its_approval_covers_them(studio):
    text = "{{ message }}|{{ inputs.day }}|{{ steps.a.output }}|{{ steps.b.output }}"
    http = {"connection": "service", "method": "POST", "path": "/post", "body": {"text": text}}
    studio.admin.save("post", type="api", http=http, approval={})
    inputs = [{"name": "day", "default": "today"}, {"name": "unread", "default": "private"}]
    task = studio.run(
        step("b"), step("a", input="x"), step("post", "post", "a"), inputs=inputs, max_parallel=1
    )
    [approval] = studio.approver.inbox()
    read = {"inputs": {"day": "today"}, "steps": {"a": {"output": "a(x)"}}}
    assert approval["action"]["context"] == read
    assert approval["preview"]["body"] == {"text": "a(x)|today|a(x)|"}
    studio.decide(task, "edit", args={"message": "edited"})
    alone = studio.requester.say("post", "alone")
    ok(studio.approver.decide(alone["approvals"][0]))
    studio.requester.outcome("post", alone)
    assert studio.sent("post") == ["edited|today|a(x)|", "alone|||"]


def test_an_api_agent_that_reads_all_steps_gets_only_those_upstream(studio):
    body = {"text": "{{ join(',', keys(steps)) }}"}
    http = {"connection": "service", "method": "POST", "path": "/post", "body": body}
    studio.admin.save("post", type="api", http=http)
    chain = step("a"), step("aside", "a"), step("b", "b", "a"), step("post", "post", "b")
    studio.run(*chain, max_parallel=1)
    assert studio.sent("post") == ["a,b"]


def test_any_graph_runs_each_step_once_and_after_all_that_it_needs(studio):
    chance = random.Random(6)
    needs = {f"s{n}": [f"s{m}" for m in range(n) if chance.random() < 0.2] for n in range(25)}
    steps = [step(name, "a", *needed, input=name) for name, needed in needs.items()]
    chance.shuffle(steps)
    assert studio.run(*steps, max_parallel=3)["status"] == "completed"
    order = studio.sent("a")
    assert sorted(order) == sorted(needs)
    assert all(order.index(need) < order.index(name) for name in needs for need in needs[name])


def test_parallel_steps_keep_to_the_cap(studio):
    slow = studio.hold("a")
    task = studio.run(*(step(f"s{n}", "a") for n in range(5)), max_parallel=2, wait=False)
    eventually(lambda: len(studio.sent("a")) == 2)
    assert list(statuses(studio.task(task)).values()) == ["running"] * 2 + ["pending"] * 3
    slow.set()
    assert (studio.settled(task)["status"], len(studio.sent("a"))) == ("completed", 5)


def test_neither_a_slow_step_nor_a_waiting_person_holds_up_the_others(studio):
    slow = studio.hold("a")
    task = studio.run(step("a"), human("h"), step("b"), step("c", "c", "b"), wait=False)
    task = studio.until(task, a="running", h="waiting", c="completed")
    assert task["status"] == "input_required"
    ok(studio.approver.decide(task["approvals"][0]))
    assert studio.until(task, h="completed")["status"] == "running"
    assert studio.requester.inbox() == studio.admin.inbox() == []
    slow.set()
    assert studio.settled(task)["status"] == "completed"


def test_a_condition_reads_the_data_of_a_step_and_the_branches_join(studio):
    studio.script["a"] = ['{"total": 7}']
    task = studio.run(
        step("a"),
        step("big", "b", "a", when="steps.a.data.total > `5`"),
        step("small", "b", "a", when="steps.a.data.total <= `5`"),
        step("join", "c", "big", "small", input="{{ steps.small.status }}"),
        output="Result: {{ steps.join.output }}",
    )
    assert (task["content"], len(studio.sent("b"))) == ("Result: c(skipped)", 1)


def test_nested_workflows_take_inputs_and_their_pauses_show_in_the_outermost_task(studio):
    inner = step("a", input="{{ inputs.n }}"), human("h", "a")
    ok(studio.put(*inner, slug="inner", inputs=[{"name": "n", "required": True}]))
    part = [{"id": "deep", "workflow": "inner", "inputs": {"n": "<{{ message }}>"}}]
    task = studio.run(
        step("b"), {"id": "part", "needs": ["b"], "steps": part}, step("c", "c", "part")
    )
    assert (task["status"], statuses(task)["part"]) == ("input_required", "waiting")
    assert studio.decide(task)["content"] == "c(a(<b(go)>))"


def test_a_task_keeps_the_agents_and_workflows_that_it_began_with(studio):
    ok(studio.put(step("b"), slug="inner"))
    task = studio.run(
        human("h"), step("a", "a", "h"), {"id": "n", "workflow": "inner", "needs": ["a"]}
    )
    studio.agents("a", approval={})
    for path in ("workflows/inner", "workflows/flow"):
        ok(studio.admin.delete(f"/api/{path}"))
    assert studio.decide(task)["content"] == "b(a(go))"


def test_a_declined_call_is_retried_under_the_same_idempotency_key(studio):
    studio.script["a"] = [409, 429]
    task = studio.run(step("a", retries=2, backoff_seconds=0.1))
    assert task["content"] == "a(go)"
    assert len({call.headers["Idempotency-Key"] for call in studio.service.calls}) == 1
    assert (len(studio.sent("a")), studio.details(task)["steps"][0]["failures"]) == (3, 2)


def test_a_back_off_holds_the_retry_back(studio):
    studio.script["a"] = [409]
    task = studio.run(step("a", retries=1, backoff_seconds=3600), step("b"), wait=False)
    eventually(lambda: studio.task(task)["steps"][0]["error"])
    assert studio.until(task, a="pending", b="completed")["status"] == "running"
    assert (ok(studio.act(task, "cancel"))["status"], len(studio.sent("a"))) == ("cancelled", 1)


def test_a_retry_after_a_timeout_asks_before_it_repeats_a_call(studio):
    slow = studio.hold("a")
    task = studio.run(step("a", timeout_seconds=2, retries=1, backoff_seconds=0))
    [approval] = studio.requester.inbox()
    assert (approval["kind"], task["approvals"]) == ("outcome", [approval["id"]])
    assert (task["steps"][0]["error"], len(studio.sent("a"))) == ("It took longer than 2 s.", 1)
    slow.set()
    assert studio.decide(task, "respond", studio.requester, message="ok")["content"] == "ok"


def test_a_failed_workflow_resumes_from_the_failed_step(studio):
    studio.script["b"] = [409]
    part = {"id": "part", "needs": ["a"], "steps": [step("first", "a"), step("b", "b", "first")]}
    task = studio.run(step("a"), human("h"), part, step("c", "c", "part", "h", input="end"))
    assert (task["status"], studio.approver.inbox()) == ("failed", [])
    assert "The step part failed: The step b failed" in task["error"]
    assert list(statuses(task).values()) == ["completed", "cancelled", "failed", "pending"]
    task = studio.decide(ok(studio.act(task, "resume")))
    assert (task["content"], [len(studio.sent(name)) for name in "abc"]) == ("c(end)", [2, 2, 1])
    assert studio.act(task, "resume").status_code == 409


def test_an_input_that_has_grown_too_long_fails_its_step(studio):
    studio.script["a"] = ["x" * 10_000]
    task = studio.run(step("a"), step("b", "b", "a", input="{{ steps.a.output }}" * 501))
    assert ("longer than 5000000" in task["error"], studio.sent("b")) == (True, [])


def test_a_failure_can_be_skipped(studio):
    studio.script["a"] = [400]
    task = studio.run(step("a", on_error="skip"), step("b", "b", "a", input="{{steps.a.error}}"))
    assert statuses(task) == {"a": "skipped", "b": "completed"}
    assert task["content"] == f"b({task['steps'][0]['error']})"


def test_a_failure_can_ask_the_user_to_retry_to_stop_or_for_an_output(studio):
    studio.script["a"], user = [409, 409, 409], studio.requester
    task = studio.decide(studio.run(step("a", on_error="ask"), step("b", "b", "a")), by=user)
    assert (task["status"], len(studio.sent("a"))) == ("input_required", 2)
    assert studio.decide(task, "reject", user)["status"] == "failed"
    task = ok(studio.act(task, "resume"))
    assert studio.decide(task, "respond", user, message="by hand")["content"] == "b(by hand)"


def test_one_budget_and_one_total_cover_the_whole_project(studio, model):
    studio.admin.save("boss", type="orchestrator", budget={"tokens": 1000})
    studio.admin.save("writer", type="context")
    model.say("word " * 600, "word " * 600, "whole", "end")
    part = {"id": "part", "needs": ["one"], "steps": [step("two", "writer", input="on")]}
    task = studio.run(step("one", "writer"), part, step("three", "writer", "part", input="on"))
    [approval] = studio.approver.inbox()
    assert (approval["kind"], statuses(task)["part"]) == ("budget", "waiting")
    task = studio.decide(task)
    usage = task["metadata"]["usage"]
    assert usage["calls"] == 4
    assert 900 < usage["output_tokens"] < 1200  # the second reply ended with the budget
    assert [each["output"] for each in task["steps"]][1:] == ["whole", "end"]
    assert [each["usage"]["calls"] for each in studio.details(task)["steps"]] == [1, 2, 1]


def test_an_answer_that_is_cut_short_fails_its_step_and_reaches_no_later_one(studio, model):
    studio.admin.save("writer", type="context", model={"name": "openai:scripted", "max_tokens": 20})
    model.say("word " * 600, "word " * 600, "brief")
    task = studio.run(step("one", "writer", retries=1, backoff_seconds=0), step("b", "b", "one"))
    assert (task["status"], studio.sent("b")) == ("failed", [])
    assert "cut short" in task["error"]
    assert ok(studio.act(task, "resume"))["content"] == "b(brief)"


def test_the_stream_tells_of_each_step_and_ends_with_the_task(studio):
    ok(studio.put(step("a"), step("b", "b", "a")))
    events = studio.requester.say_streamed("boss", "go", mode="build", payload={"workflow": "flow"})
    told = [f"{each['id']} {each['status']}" for each in data_of(events, "step") if "id" in each]
    assert told == ["a running", "a completed", "b running", "b completed"]
    assert spoken(events) == data_of(events, "done")[0]["content"] == "b(a(go))"


def test_executions_are_listed_and_each_step_has_its_conversation(studio, server):
    done = studio.run(step("a"))
    paused = studio.run(step("a"), human("h", "a"))

    def listed(user, **query):
        return ok(user.get("/api/executions", params=query))["items"]

    assert [e["task_id"] for e in listed(studio.admin)] == [paused["task_id"], done["task_id"]]
    [waiting] = listed(studio.requester, status="input_required", workflow="flow")
    assert (waiting["current_steps"], waiting["version"]) == (["h"], 2)
    first, second = studio.details(paused)["steps"]
    assert (second["needs"], second["approvals"]) == (["a"], paused["approvals"])
    assert first["started_at"] <= first["ended_at"]
    thread = studio.requester.sdk.threads.get(first["conversation_id"])
    assert [each["content"] for each in thread["values"]["messages"]] == ["go", "a(go)"]
    assert len(studio.requester.sdk.threads.search()) == 2
    for outsider in (studio.approver, Org(server).admin):
        assert listed(outsider) == []
        assert outsider.get(f"/api/executions/{done['task_id']}").status_code == 404


def nested_and_busy(studio):
    studio.hold("a")
    task = studio.run({"id": "part", "steps": [step("a"), human("h")]}, wait=False)
    eventually(lambda: studio.sent("a") and studio.approver.inbox())
    return task, studio.details(studio.details(task)["steps"][0])["steps"][0]


def test_cancelling_reaches_nested_steps(studio):
    task, working = nested_and_busy(studio)
    assert ok(studio.act(task, "cancel"))["status"] == "cancelled"
    assert studio.approver.inbox() == []
    assert studio.requester.outcome("a", working)["status"] == "cancelled"
    again = ok(studio.build(conversation_id=task["conversation_id"], wait=False))
    assert ok(studio.act(again, "cancel"))["status"] == "cancelled"


def test_deleting_the_conversation_takes_its_steps_with_it(studio):
    task, working = nested_and_busy(studio)
    step_thread = f"/threads/{working['conversation_id']}"
    assert studio.requester.delete(step_thread).status_code == 409
    studio.requester.sdk.threads.delete(task["conversation_id"])
    assert (studio.requester.get(step_thread).status_code, studio.approver.inbox()) == (404, [])
    assert ok(studio.admin.get("/api/executions"))["items"] == []


def test_a_langgraph_client_follows_a_sleeping_run_to_its_end(studio):
    slow, sdk = studio.hold("a"), studio.requester.sdk
    task = studio.run(step("a"), step("b", "b", "a"), wait=False)
    eventually(lambda: studio.sent("a"))
    assert sdk.threads.get(task["conversation_id"])["status"] == "busy"
    slow.set()
    values = sdk.runs.join(task["conversation_id"], task["task_id"])
    assert [each["content"] for each in values["messages"]] == ["go", "b(a(go))"]
