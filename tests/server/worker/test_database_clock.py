"""The database's clock can be set back too, as by a failover."""

from support.api import ok
from support.database import database_of
from support.studio import step
from support.waiting import eventually


def test_a_paused_task_goes_on_to_its_end_after_the_clock_was_set_back(server, admin, service):
    admin.connect("bank", service.url)
    call = {"connection": "bank", "method": "POST", "path": "/payments"}
    admin.save("pay", type="api", http=call, approval={})
    task = admin.say("pay", "Pay")
    with database_of(server) as conn:  # as if the clock had been an hour ahead until now
        conn.execute(
            "UPDATE runs SET created_at = created_at + interval '1 hour' WHERE task_id = %s",
            [task["task_id"]],
        )
    ok(admin.decide(task["approvals"][0]))
    assert admin.outcome("pay", task)["status"] == "completed"


def test_a_workflow_goes_on_if_the_clock_is_set_back_just_as_a_step_has_news(server, studio):
    studio.agents("gated", approval={})
    with database_of(server) as conn:  # as if each time had been read while the clock was ahead
        conn.execute(
            """CREATE FUNCTION an_hour_ahead() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN NEW.due_at := NEW.due_at + interval '1 hour'; RETURN NEW; END $$;
            CREATE TRIGGER ahead BEFORE UPDATE OF due_at ON steps
                FOR EACH ROW EXECUTE FUNCTION an_hour_ahead()"""
        )
        try:
            task = studio.run(step("first", "gated"), step("second", "b", "first"), wait=False)
            studio.until(task, first="waiting")
            ok(studio.org.admin.decide(eventually(studio.org.admin.inbox)[0]["id"]))
            studio.until(task, second="completed")
        finally:
            conn.execute("DROP FUNCTION an_hour_ahead CASCADE")


def fire_early(server, kind, subject):
    """Fire a timer, as if its time had come and the clock were then set back."""
    query = """UPDATE procrastinate_jobs SET scheduled_at = now()
        WHERE task_name = %s AND args ->> 'id' = %s"""
    with database_of(server) as conn:
        eventually(lambda: conn.execute(query, [kind, subject]).rowcount)


def test_a_steps_timeout_and_back_off_end_if_the_clock_is_set_back_as_they_fire(server, studio):
    studio.agents("slow", method="GET")
    studio.hold("slow")
    timed = step("slow", timeout_seconds=3600, retries=1, backoff_seconds=3600)
    task = studio.run(timed, wait=False)
    for status in ("running", "pending"):
        studio.until(task, slow=status)
        eventually(lambda: studio.service.calls)
        fire_early(server, "step", task["task_id"])
    studio.until(task, slow="running")


def test_an_approval_expires_if_the_clock_is_set_back_as_its_deadline_fires(server, desk):
    desk.agent({"timeout_seconds": 3600}, "payer")
    [approval] = desk.requester.say("payer", "Pay")["approvals"]
    fire_early(server, "deadline", approval)
    eventually(lambda: desk.admin.inbox("expired"))
